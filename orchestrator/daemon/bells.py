"""The doorbell: a directory into which job files and commands drop names. A name only means "look now"."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from itertools import islice

import anyio
lazy from watchfiles import awatch

from orchestrator.core.states import State
from orchestrator.daemon.damper import Damper
from orchestrator.engine.board import CLAIM_ONLY, END_ANNOUNCED, WITH_END, Board
from orchestrator.engine.site import Site
from orchestrator.store import markers
from orchestrator.store.journal import Change
from orchestrator.store.ledger import Ledger
from orchestrator.system import files

POLL_S = 0.1
IDLE_POLL_S = 0.5  # while nothing runs
WATCH_BUDGET = 256  # workspaces
_RING = re.compile(r"(\d{1,18})(?:\.(\d{1,9}(?:,\d{1,9})*)\.\d+\.(started|ended))?")
_HOT_S = 5
_CROWD, _MOST_PUT_OFF = 16, 100
# watchfiles wakes once a step, whether or not anything happens. The short step costs about 2% of a core.
_SHORT_STEP_MS, _LONG_STEP_MS = 2, 40
_SHORT_STEPS_FOR_S = 60
_STREAM_A_SECOND = 50


class Bells:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._directories = {f"{board.home.work_root()}/bell"}
        self._stirred_at = board.now() - _HOT_S
        self._heard, self._heard_since = 0, board.now()  # starts and ends
        self._running = False
        self._rethink = anyio.Event()
        board.site_listeners.append(self._add)
        board.listeners.append(self._observe)

    def _add(self, site: Site) -> None:
        self._directories.add(f"{site.work_root}/bell")
        with suppress(OSError):
            files.make_private_directory(f"{site.work_root}/bell")

    def _observe(self, ledger: Ledger, change: Change) -> None:
        task = change.entry.task
        if (
            task
            and task.state is State.QUEUED
            and task.state is not change.old.state
            and ledger.job.id in self._board.jobs
        ):
            self._stir()  # a short job may start and end at any moment

    def _stir(self) -> None:
        if not self._expecting():
            self._rethink.set()
        self._stirred_at = self._board.now()

    def drain(self) -> None:
        board = self._board
        # Among many jobs, a start can wait a moment: a short job then takes one look, not two.
        crowded = any(site.ready or site.flying_total > _CROWD for site in board.sites.values())
        # The more looks are put off, the longer they all wait.
        room = _MOST_PUT_OFF - sum(map(len, islice(board.later_marks.values(), _MOST_PUT_OFF))) if crowded else 0
        for directory in self._directories:
            try:
                names = os.listdir(directory)
            except OSError:
                with suppress(OSError):
                    os.mkdir(directory, files.PRIVATE_DIRECTORY)
                continue
            for name in names:
                with suppress(OSError):
                    os.unlink(f"{directory}/{name}")
                if ring := _RING.fullmatch(name):
                    job_id = int(ring[1])
                    self._heard += name.count(",") + 1
                    # A job that a one-shot command submitted has entries that we have yet to read.
                    if not ring[2] or job_id not in board.jobs or board.jobs[job_id].job.submitter:
                        board.to_read.append(job_id)
                    if ring[3] == "ended":
                        board.mark(job_id, map(int, ring[2].split(",")), END_ANNOUNCED)
                    elif ring[2]:
                        board.mark(job_id, map(int, ring[2].split(",")), CLAIM_ONLY, later=room > 0)
                        room -= 1
            if names:
                self._stir()
                board.wake()

    def ended(self, job_id: int, position: int) -> None:
        self._heard += 1
        self._board.mark(job_id, [position], WITH_END)
        self._board.wake()

    def _expecting(self) -> bool:
        """Whether an end may come at any moment. Ten thousand jobs that only queue are watched more idly."""
        board = self._board
        return self._running or board.now() - self._stirred_at < _HOT_S

    async def poll(self) -> None:
        """Alone enough, as network file systems raise no events."""
        while True:
            await anyio.sleep(POLL_S if self._expecting() else IDLE_POLL_S)
            self.drain()

    def _workspaces(self) -> dict[str, int]:
        """Those of portals' jobs, whose nodes need not see the doorbell. Also learns whether anything runs."""
        self._running = False
        workspaces: dict[str, int] = {}
        for job_id, ledger in self._board.jobs.items():
            self._running = self._running or (ledger.started_at is not None and ledger.count(State.RUNNING) > 0)
            if ledger.job.submitter and len(workspaces) < WATCH_BUDGET and ledger.count(State.QUEUED, State.RUNNING):
                workspaces[ledger.job.workspace] = job_id
        return workspaces

    def _is_streaming(self) -> bool:
        """Since it was last asked. Then listing the doorbell is cheaper than file events, and not much later."""
        heard, since = self._heard, self._heard_since
        self._heard, self._heard_since = 0, self._board.now()
        return heard > _STREAM_A_SECOND * max(1, self._heard_since - since)

    async def watch(self, enabled: Callable[[], bool]) -> None:
        """File events, which only make it quicker."""
        plan, stop = None, anyio.Event()
        async with anyio.create_task_group() as watchers:
            try:
                while True:
                    self._rethink = anyio.Event()
                    workspaces = self._workspaces()
                    step = (
                        _SHORT_STEP_MS if self._board.now() - self._stirred_at < _SHORT_STEPS_FOR_S else _LONG_STEP_MS
                    )
                    useful = (not self._is_streaming() or workspaces) and self._expecting()
                    wanted = (frozenset(self._directories), workspaces, step) if enabled() and useful else None
                    if wanted != plan:
                        stop.set()
                        plan, stop = wanted, anyio.Event()
                        if wanted:
                            watchers.start_soon(self._follow, stop, *wanted)
                    await anyio.sleep(0.25)
                    with anyio.move_on_after(1 + len(self._board.jobs) / 1000):
                        await self._rethink.wait()
            finally:
                stop.set()  # cancellation alone does not reach the thread in which watchfiles waits

    async def _follow(
        self, stop: anyio.Event, directories: frozenset[str], workspaces: dict[str, int], step: int
    ) -> None:
        paths = [path for path in (*directories, *workspaces) if os.path.isdir(path)]
        damper = Damper()
        try:
            async for changes in awatch(
                *paths, watch_filter=None, step=step, debounce=1, stop_event=stop, recursive=False, force_polling=False
            ):
                self.drain()
                for _, path in changes:
                    directory, name = os.path.split(path)
                    if directory in workspaces and name.startswith((".claim.", markers.ENDED)):
                        self._board.mark(workspaces[directory], [0], WITH_END)
                        self._board.wake()
                if not all(change is change.deleted for change, _ in changes):  # as by ourselves
                    await damper.after_news()
        except (OSError, RuntimeError) as error:
            self._board.log.warning("watch.unavailable", error=str(error))
