"""The engine's loop. The daemon runs it for every job; a one-shot command, for its own jobs until all is quiet."""

import math
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from itertools import islice

import anyio

from orchestrator.core.states import FINAL, State
from orchestrator.engine import admission, chores, gates, packs, queries, tracker
from orchestrator.engine.board import Board
from orchestrator.engine.site import Site
from orchestrator.store.home import Home
from orchestrator.system.log import Logger

_READS_A_STEP = 1000
_LOOKS_A_STEP = 1000
_FEW_JOBS = 50
_SURVEY_EFFORT_A_SECOND = 25
_GATHER_S = 1  # tasks that their parents free within this time share an array


class Supervisor:
    def __init__(self, board: Board, *, queries: bool = True, launches: bool = True) -> None:
        self.board = board
        self._queries = queries
        self.launches = launches
        self.wake_by = math.inf  # for `after_step` to set
        self._later_due = math.inf
        self._survey_due = 0.0
        self._survey_line: Iterator[int] = iter(())
        self._swept: set[str] = set()

    async def run(self, after_step: Callable[[], bool | None]) -> None:
        """Ends when `after_step` returns true."""
        board = self.board
        async with anyio.create_task_group() as board.tasks:
            while True:
                board.wakeup = anyio.Event()
                under_way = len(board.launching)
                come_back = self._step()
                in_a_batch = self.wake_by < math.inf and board.now() < self.wake_by
                if len(board.launching) > under_way and len(board.to_plan) < _FEW_JOBS and not in_a_batch:
                    # A free CPU gets its job before the events are written. Those of many jobs would pile up.
                    await anyio.lowlevel.checkpoint()
                    await anyio.lowlevel.checkpoint()
                self.wake_by = math.inf
                if after_step():
                    break
                if self.has_work_in_hand():
                    await anyio.lowlevel.checkpoint()
                else:
                    with anyio.move_on_after(min(come_back, self.wake_by) - board.now()):
                        await board.wakeup.wait()
            board.tasks.cancel_scope.cancel()

    def has_work_in_hand(self) -> bool:
        return bool(self.board.to_read or self.board.marks or self.board.to_plan)

    def is_quiet(self) -> bool:
        """Nothing more will happen until time passes or news comes."""
        return not (self.has_work_in_hand() or self.board.busy)

    def _step(self) -> float:
        board, now = self.board, self.board.now()
        for job_id in board.due_jobs(now):
            if job_id in board.unread:
                board.to_read.append(job_id)
            board.to_plan.add(job_id)
        self._read()
        times = [self._survey(now), self._release_later_marks(now)]
        self._look()
        self._plan()
        for site in list(board.sites.values()):
            times.append(chores.start(board, site, now))
            # Limits and queries need the whole picture.
            if not board.to_read:
                if self._queries and not board.marks:
                    times.append(queries.start(board, site, now))
                self._discard_spent(site)
                times.append(admission.feed(board, site) if self.launches else None)
        times += [self._release_later_marks(now), board.timers[0][0] if board.timers else None]
        return min((time for time in times if time is not None), default=math.inf)

    def _read(self) -> None:
        board = self.board
        listings: tracker.Listings = {}
        for _ in range(min(len(board.to_read), _READS_A_STEP)):
            job_id = board.to_read.popleft()
            known, postponed = job_id in board.jobs, job_id in board.unread
            board.unread.discard(job_id)
            if known or os.path.exists(board.home.active_path(job_id)):
                with board.guard(job_id):
                    ledger = board.read(job_id)
                    if postponed:
                        board.to_plan.add(job_id)
                    if board.owns(job_id) and (postponed or not known or not ledger.job.is_sweep):
                        tracker.survey(board, ledger, listings)

    def _look(self) -> None:
        board, budget = self.board, _LOOKS_A_STEP
        while board.called_off:
            if ledger := board.jobs.get(board.called_off.pop()):
                with board.guard(ledger.job.id):
                    gates.close(board, ledger)
        for job_id in list(islice(board.marks, budget)):
            depths = board.marks.pop(job_id)
            if len(depths) > budget:
                rest, depths = depths, {}
                for position in list(islice(rest, budget)):
                    depths[position] = rest.pop(position)
                board.marks[job_id] = rest
            if ledger := board.jobs.get(job_id):
                with board.guard(job_id):
                    tracker.look(board, ledger, depths)
            budget -= len(depths)
            if budget <= 0:
                return

    def _plan(self) -> None:
        board = self.board
        changed, board.to_plan = sorted(board.to_plan), set()
        for job_id in changed:
            if not (ledger := board.jobs.get(job_id)) or not board.owns(job_id) or job_id in board.unread:
                continue
            with board.guard(job_id):
                if self.launches:
                    admission.offer(board, ledger)
                if board.only is None and ledger.job.is_sweep and any(recipe.packing for recipe in ledger.recipes):
                    packs.tend(board, ledger)
            for child in board.dependants.get(job_id, ()):
                if ledger.state in FINAL:
                    board.to_plan.add(child)
                elif ledger.job.is_sweep and ledger.count(State.SUCCEEDED, State.FAILED, State.CANCELLED):
                    board.plan_at(board.now() + _GATHER_S, child)

    def _release_later_marks(self, now: float) -> float | None:
        board = self.board
        if now >= self._later_due:
            later, board.later_marks, self._later_due = board.later_marks, {}, math.inf
            for job_id, depths in later.items():
                for position, depth in depths.items():
                    board.mark(job_id, [position], depth)
        if board.later_marks and self._later_due == math.inf:
            self._later_due = now + max(0.1, sum(map(len, board.later_marks.values())) / 500)
        return self._later_due

    def _survey(self, now: float) -> float | None:
        """The slow scan that finds what no doorbell told of."""
        board = self.board
        if board.only is not None or not board.jobs:
            return None
        if now >= self._survey_due:
            effort, job_id = 0.0, None
            listings: tracker.Listings = {}
            while effort < _SURVEY_EFFORT_A_SECOND and (job_id := next(self._survey_line, None)) is not None:
                effort += 0.1
                if ledger := board.jobs.get(job_id):
                    with board.guard(job_id):
                        effort += tracker.survey(board, ledger, listings)
            if job_id is None:
                self._survey_line = iter(list(board.jobs))
            self._survey_due = now + min(max(1, effort / _SURVEY_EFFORT_A_SECOND), 30)
        return self._survey_due

    def _discard_spent(self, site: Site) -> None:
        board = self.board
        if board.only is not None or board.unread:
            return
        if site.work_root not in self._swept:
            self._swept.add(site.work_root)
            with suppress(OSError):  # left by a daemon that was killed
                site.spent_directories.update(
                    f"{site.work_root}/launches/{name}" for name in os.listdir(f"{site.work_root}/launches")
                )
            rounds = {token for ledger in board.jobs.values() for token in ledger.allocations}
            site.spent_directories = {path for path in site.spent_directories if os.path.basename(path) not in rounds}
        while site.spent_directories:
            directory = site.spent_directories.pop()
            in_use = any(directory in other.launch_directories for other in board.sites.values())
            if not in_use and os.path.basename(directory) not in board.launching:
                board.spawn(site.backend.discard, directory)


def act_alone(
    home: Home,
    log: Logger,
    job_ids: Collection[int],
    *,
    launches: bool = False,
    queries: bool = True,
    read_all: bool = False,
) -> Board:
    """Takes these jobs as far as they can go just now, without the daemon."""

    async def run() -> Board:
        board = Board(home, log, only=job_ids)
        board.to_read.extend(home.active_ids() if read_all else job_ids)
        supervisor = Supervisor(board, queries=queries, launches=launches)
        await supervisor.run(supervisor.is_quiet)
        return board

    try:
        return anyio.run(run)
    except BaseExceptionGroup as group:
        raise group.exceptions[0] from None
