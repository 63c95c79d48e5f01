"""What the parts of the engine share: the jobs in hand, and what is to be looked at."""

import heapq
import math
import time
import traceback
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import anyio
from anyio.abc import TaskGroup

from orchestrator.backends.base import Backend
from orchestrator.backends.registry import open_backend
from orchestrator.core.errors import OrchError
from orchestrator.core.job import Task
from orchestrator.core.profile import Profile
from orchestrator.core.states import IN_FLIGHT, State, Word
from orchestrator.engine.job_logs import JobLogs
from orchestrator.engine.site import Site
from orchestrator.store.home import Home
from orchestrator.store.journal import Change, DamagedError, Edit, Entry, NoSuchJobError, entries_for
from orchestrator.store.ledger import FLYING_CODES, Ledger
from orchestrator.store.receipts import Receipts
from orchestrator.system.log import Logger

# How deep a look goes. Anything above WITH_END counts the tries left to see an end that a doorbell has announced.
CLAIM_ONLY, WITH_END, END_ANNOUNCED = 0, 1, 40
Marks = dict[int, dict[int, int]]
OpenBackend = Callable[[Profile, Mapping[str, str], str], Backend]
_RETRY_S = 2
_MOST_CONSULTED = 2000
_CONSULTED_S = 60


class Board:
    def __init__(
        self, home: Home, log: Logger, only: Collection[int] | None, opener: OpenBackend = open_backend
    ) -> None:
        """With `only`, this is a one-shot command: it acts on those jobs alone, and an error ends it."""
        self.home = home
        self.log = log
        self.only = only
        self.jobs: dict[int, Ledger] = {}
        self.sites: dict[str, Site] = {}
        self.receipts = Receipts(home)
        self.job_logs = JobLogs()  # the daemon writes them with its events
        self.listeners: list[Callable[[Ledger, Change], None]] = []
        self.read_listeners: list[Callable[[int], None]] = []
        self.site_listeners: list[Callable[[Site], None]] = []
        self.to_read: deque[int] = deque()  # jobs whose journals may hold news
        self.unread: set[int] = set()  # journals that could not be read just now
        self.damaged: set[int] = set()
        self.written: set[int] = set()  # by a one-shot command, which must tell the daemon
        self.to_plan: set[int] = set()
        self.called_off: set[int] = set()  # sweeps of which many tasks have just been cancelled
        self.marks: Marks = {}
        self.later_marks: Marks = {}
        # Our tokens under way, with the looks that wait for them.
        self.launching: dict[str, list[tuple[int, int, int]]] = {}
        self.dependants: dict[int, set[int]] = {}
        self.folding: Counter[int] = Counter()  # batches under way, by job
        self.folders = anyio.CapacityLimiter(6)
        # By the token of a packed sweep's round:
        self.given_up: dict[str, Word] = {}
        self.ended_allocations: dict[str, int] = {}
        self.closing: set[str] = set()

        self.timers: list[tuple[float, int]] = []
        self.busy = 0
        self.tasks: TaskGroup
        self.wakeup = anyio.Event()
        self._opener = opener
        self._observer = self._observe  # bound once for all ledgers
        self._consulted: dict[int, Ledger] = {}
        self._consulted_until = 0.0
        self._planned: dict[int, float] = {}
        self._epoch = time.time() - anyio.current_time()
        self._patience_s = 0.005 if only is None else 30

    def now(self) -> float:
        """Like the wall clock, except that it never jumps."""
        return self._epoch + anyio.current_time()

    def wake(self) -> None:
        self.wakeup.set()

    def owns(self, job_id: int) -> bool:
        return self.only is None or job_id in self.only

    def spawn(self, work: Callable[..., Awaitable[None]], *arguments: Any) -> None:
        async def counted() -> None:
            try:
                await work(*arguments)
            finally:
                self.busy -= 1
                self.wake()

        self.busy += 1
        self.tasks.start_soon(counted)

    def mark(self, job_id: int, positions: Iterable[int], depth: int, *, later: bool = False) -> None:
        if self.owns(job_id):
            marks = (self.later_marks if later else self.marks).setdefault(job_id, {})
            for position in positions:
                if marks.get(position, -1) < depth:
                    marks[position] = depth

    def plan_at(self, when: float, job_id: int) -> None:
        if when < self._planned.get(job_id, math.inf):
            self._planned[job_id] = when
            heapq.heappush(self.timers, (when, job_id))

    def due_jobs(self, now: float) -> Iterator[int]:
        while self.timers and self.timers[0][0] <= now:
            when, job_id = heapq.heappop(self.timers)
            if self._planned.get(job_id) == when:
                del self._planned[job_id]
                yield job_id

    def read(self, job_id: int) -> Ledger:
        """Takes a job in hand, or catches up with it."""
        for listener in self.read_listeners:
            listener(job_id)
        if ledger := self.jobs.get(job_id):
            ledger.refresh()
            return ledger
        ledger = Ledger(self.home, job_id, self._observer)
        for _, _, task in ledger.runs(FLYING_CODES):
            self.site(ledger, task)  # whatever can fail comes before the counting
        self.jobs[job_id] = ledger
        self._consulted.pop(job_id, None)
        for first, stop, task in ledger.runs(FLYING_CODES):
            self.site(ledger, task).account(ledger, task, stop - first)
            if task.cancel and stop - first > 1:
                self.called_off.add(job_id)
        self.to_plan.add(job_id)
        return ledger

    def ledger(self, job_id: int) -> Ledger:
        """Any job, settled ones too, without taking it in hand."""
        if ledger := self.jobs.get(job_id):
            return ledger
        if not (ledger := self._consulted.get(job_id)):
            if len(self._consulted) >= _MOST_CONSULTED:
                self._consulted.clear()
            ledger = self._consulted[job_id] = Ledger(self.home, job_id)
        return ledger

    def drop(self, job_id: int) -> None:
        if ledger := self.jobs.pop(job_id, None):
            ledger.observer = None
            for site in self.sites.values():
                site.forget(job_id)
        self.to_plan.update(self.dependants.pop(job_id, ()))
        if self.now() >= self._consulted_until:
            self._consulted.clear()  # a few of them may be sweeps of a million tasks
            self._consulted_until = self.now() + _CONSULTED_S

    def site(self, ledger: Ledger, task: Task) -> Site:
        recipe = ledger.recipes[task.recipe]
        if not (site := self.sites.get(recipe.site)):
            environment = ledger.environment(task.recipe).inherited
            backend = self._opener(recipe.profile, environment, f"{self.home.path}/sites/{recipe.site}")
            site = self.sites[recipe.site] = Site(recipe.site, backend, self.home.work_root(recipe.profile))
            for listener in self.site_listeners:
                listener(site)
        return site

    def guard(self, job_id: int) -> _Guard:
        """Keeps one job's trouble from the others. The job is read and looked at again shortly."""
        return _Guard(self, job_id)

    def absorbs(self, job_id: int, error: BaseException) -> bool:
        if self.only is not None and job_id in self.only:
            return False
        if isinstance(error, NoSuchJobError | DamagedError):
            if isinstance(error, DamagedError) and job_id not in self.damaged:
                self.damaged.add(job_id)
                self.log.error("job.damaged", id=str(job_id), error=str(error))
            self.drop(job_id)
        elif isinstance(error, OSError | OrchError):
            if job_id not in self.unread:
                self.log.warning("job.postponed", id=str(job_id), error=str(error))
            self.unread.add(job_id)
            self.plan_at(self.now() + _RETRY_S, job_id)
        elif isinstance(error, LookupError | ValueError | TypeError | AttributeError | ArithmeticError):
            # A bug, or damage that still reads as a record. It would end daemon after daemon, and so stop every job.
            self.damaged.add(job_id)
            self.log.error("job.crashed", id=str(job_id), error="".join(traceback.format_exception(error)))
            self.drop(job_id)
        else:
            return False
        return True

    def commit(self, ledger: Ledger, edits: Sequence[Edit], extra: Sequence[Entry] = ()) -> bool:
        """False, with nothing written, if another process has changed the job since we read it."""
        offset = ledger.offset
        with ledger.writing(self._patience_s) as append:
            if ledger.offset != offset:
                self.to_plan.add(ledger.job.id)
                return False
            now = self.now()
            append([*entries_for(edits, now), *extra])
        for edit in edits:
            self.job_logs.add(ledger, edit, now)
        if self.only is not None:
            self.written.add(ledger.job.id)
            self.job_logs.write()
        return True

    def update(
        self, job_id: int, ranges: Sequence[tuple[int, int]], codes: bytes, change: Callable[[int, Task], Task]
    ) -> None:
        """Applies `change` to the records as they are now, given each run's first position."""
        with self.guard(job_id):
            while ledger := self.jobs.get(job_id):
                runs = [run for start, stop in ranges for run in ledger.runs(codes, start, stop)]
                edits = [
                    Edit(first, stop, old, new) for first, stop, old in runs if (new := change(first, old)) is not old
                ]
                if not edits or self.commit(ledger, edits):
                    return

    def note(self, ledger: Ledger, text: str) -> None:
        if ledger.note != text:
            self.commit(ledger, (), [Entry(self.now(), note=text)])

    def settle(self, ledger: Ledger) -> bool:
        return ledger.settle(self.now(), self._patience_s)

    def _observe(self, ledger: Ledger, change: Change) -> None:
        for listener in self.listeners:
            listener(ledger, change)
        job_id, entry = ledger.job.id, change.entry
        if job_id not in self.jobs:
            return
        if entry.task or entry.allocation:
            self.to_plan.add(job_id)
        if not (new := entry.task):
            return
        if change.old.state in IN_FLIGHT:
            self.site(ledger, change.old).account(ledger, change.old, -entry.count)
        if new.state in IN_FLIGHT:
            self.site(ledger, new).account(ledger, new, entry.count)
        foreign_submission = new.state is State.SUBMITTING and new.token not in self.launching
        called_off = new.cancel and new.state in IN_FLIGHT and not change.old.cancel
        if called_off and entry.count > 1:
            self.called_off.add(job_id)
        if called_off or new.lingering or foreign_submission:
            self.mark(job_id, range(entry.first, entry.first + entry.count), WITH_END)


class _Guard:
    """A class, as each job meets dozens of guards and a generator costs three times as much."""

    __slots__ = ("_board", "_job_id")

    def __init__(self, board: Board, job_id: int) -> None:
        self._board = board
        self._job_id = job_id

    def __enter__(self) -> None:
        return None

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        return error is not None and self._board.absorbs(self._job_id, error)
