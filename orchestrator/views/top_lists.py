"""The two lists of `orch top`: jobs, and a sweep's tasks. Slow reading is done in slices, between frames."""

import time
from array import array
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from itertools import compress, islice
from typing import Protocol

from msgspec import Struct

from orchestrator.client.references import Target
from orchestrator.core.job import Task
from orchestrator.core.states import FINAL, State
from orchestrator.store import rows
from orchestrator.store.home import Home
from orchestrator.store.journal import DamagedError, NoSuchJobError
from orchestrator.store.ledger import Ledger, codes_of

TABS = {
    "all": tuple(State),
    "running": (State.RUNNING,),
    "pending": (State.WAITING, State.SUBMITTING, State.QUEUED),
    "failed": (State.FAILED,),
    "done": (State.SUCCEEDED,),
    "cancelled": (State.CANCELLED,),
}
MOST_JOBS = 20_000  # older ones are listed only while they are active
_SLICE_S = 0.04
_READ_S = 20e-6
_RATE_WINDOW_S = 300
_SHORTEST_WINDOW_S = 3


class Filter(Struct, frozen=True):
    tab: str = "all"
    text: str = ""

    def finds(self, *fields: object) -> bool:
        haystack = " ".join(str(field) for field in fields if field is not None).casefold()
        return all(word in haystack for word in self.text.casefold().split())


class Listing(Protocol):
    """Rows have keys, which rise down the list, so that the cursor can stay on a row while others come and go."""

    def keys(self, wanted: Filter) -> Sequence[int]: ...

    def target(self, key: int) -> Target: ...

    def tally(self) -> dict[str, int]: ...

    def work(self) -> bool:
        """Reads for a moment. True if more is left."""


def _tally(ledger: Ledger) -> dict[str, int]:
    return {tab: ledger.count(*states) for tab, states in TABS.items()}


class JobList:
    """Newest first: a job's key is minus its id."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self.ledgers: dict[int, Ledger] = {}
        self.damaged: set[int] = set()
        self._tallies: dict[int, dict[str, int]] = {}
        self._total: Counter[str] = Counter()
        self._progress: dict[int, deque[tuple[float, int]]] = {}
        self._unread: set[int] = set()
        self._found: dict[int, bool] = {}
        self._wanted = Filter()
        self._keys: list[int] | None = None

    @property
    def is_loading(self) -> bool:
        return any(job_id not in self.ledgers for job_id in self._unread)

    def note_changed(self, job_ids: Iterable[int]) -> None:
        self._unread.update(job_ids)

    def look_around(self) -> float:
        """Finds what nobody told us of. Returns the seconds that this, and the reading of active jobs, may take."""
        began = time.monotonic()
        active = set(self.home.active_ids())
        present = active.union(islice(self.home.ids_newest_first(), MOST_JOBS))
        unsettled = {job_id for job_id, ledger in self.ledgers.items() if not ledger.settled}
        self._unread |= active | unsettled | (present - self.ledgers.keys() - self.damaged)
        self.damaged &= present
        for job_id in self.ledgers.keys() - present:
            self._drop(job_id)
            self._unread.discard(job_id)
        return time.monotonic() - began + len(active) * _READ_S

    def work(self) -> bool:
        deadline = time.monotonic() + _SLICE_S
        for job_id in sorted(self._unread, reverse=True):
            self.read(job_id)
            if time.monotonic() > deadline:
                break
        return bool(self._unread)

    def read(self, job_id: int) -> None:
        self._unread.discard(job_id)
        try:
            if ledger := self.ledgers.get(job_id):
                offset = ledger.offset
                ledger.refresh()
                if ledger.offset == offset:
                    return
            else:
                ledger = self.ledgers[job_id] = Ledger(self.home, job_id)
        except NoSuchJobError:
            self._drop(job_id)
        except DamagedError:
            self._drop(job_id)
            self.damaged.add(job_id)
        else:
            self._count(ledger)

    def _count(self, ledger: Ledger) -> None:
        job = ledger.job
        if job.serves:
            return  # its sweep stands for it
        self._total.subtract(self._tallies.get(job.id, {}))
        self._tallies[job.id] = _tally(ledger)
        self._total.update(self._tallies[job.id])
        self._found.pop(job.id, None)
        self._keys = None
        if job.is_sweep:
            self._note_progress(self._progress.setdefault(job.id, deque()), ledger.count(State.SUCCEEDED, State.FAILED))

    @staticmethod
    def _note_progress(samples: deque[tuple[float, int]], ended: int) -> None:
        now = time.monotonic()
        if samples and ended < samples[-1][1]:
            samples.clear()  # it was retried
        if not samples or ended > samples[-1][1]:
            samples.append((now, ended))
        while len(samples) > 10 and samples[0][0] < now - _RATE_WINDOW_S:
            samples.popleft()

    def seconds_left(self, ledger: Ledger) -> float | None:
        """At the pace seen of late."""
        samples = self._progress.get(ledger.job.id)
        left = len(ledger.codes) - ledger.count(*FINAL)
        if not samples or len(samples) < 3 or not left:
            return None
        (began, before), (_, ended) = samples[0], samples[-1]
        watched = time.monotonic() - began
        return left * watched / (ended - before) if watched > _SHORTEST_WINDOW_S else None

    def _drop(self, job_id: int) -> None:
        self._total.subtract(self._tallies.pop(job_id, {}))
        for table in (self.ledgers, self._progress, self._found):
            table.pop(job_id, None)
        self._keys = None

    def keys(self, wanted: Filter) -> Sequence[int]:
        if wanted != self._wanted:
            self._wanted, self._found, self._keys = wanted, {}, None
        if self._keys is None:
            in_tab = (job_id for job_id, tally in self._tallies.items() if tally[wanted.tab])
            self._keys = sorted(-job_id for job_id in in_tab if not wanted.text or self._is_found(job_id))
        return self._keys

    def _is_found(self, job_id: int) -> bool:
        if job_id not in self._found:
            ledger = self.ledgers[job_id]
            job = ledger.job
            fate = () if job.is_sweep else _fate(ledger.task(), 0)
            self._found[job_id] = self._wanted.finds(job_id, job.name, ledger.recipe.profile.name, *job.command, *fate)
        return self._found[job_id]

    def target(self, key: int) -> Target:
        return Target(self.ledgers[-key])

    def tally(self) -> dict[str, int]:
        return {tab: self._total[tab] for tab in TABS}


def _fate(task: Task, position: int) -> tuple[object, ...]:
    return task.native_id_at(position), task.node, task.cause, task.reason


class TaskList:
    """A task's key is its position."""

    _BLOCK = 500

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self._wanted = Filter()
        self._keys: Sequence[int] | None = None
        self._offset = 0
        self._found = bytearray()
        self._searched: dict[int, array[int]] = {}  # by block: where its records lay when it was searched

    def keys(self, wanted: Filter) -> Sequence[int]:
        ledger = self.ledger
        if wanted != self._wanted:
            self._wanted, self._keys = wanted, None
            self._found, self._searched = bytearray(len(ledger.codes)), {}
        if self._keys is None or self._offset != ledger.offset:
            self._keys, self._offset = range(len(ledger.codes)), ledger.offset
            if wanted.text:
                self._keys = list(compress(self._keys, self._found))
            elif wanted.tab != "all":
                codes = codes_of(TABS[wanted.tab])
                in_tab = ledger.codes.translate(bytes(code in codes for code in range(256)))
                self._keys = list(compress(self._keys, in_tab))
        return self._keys

    def work(self) -> bool:
        if not self._wanted.text:
            return False
        deadline = time.monotonic() + _SLICE_S
        for first in range(0, len(self.ledger.codes), self._BLOCK):
            where = self.ledger.where[first : first + self._BLOCK]
            if where != self._searched.get(first):
                if time.monotonic() > deadline:
                    return True
                self._search(range(first, first + len(where)))
                self._searched[first], self._keys = where, None
        return False

    def _search(self, positions: range) -> None:
        ledger, wanted = self.ledger, self._wanted
        self._found[positions.start : positions.stop] = bytes(len(positions))
        for position, task in ledger.tasks(at for at in positions if ledger.state_at(at) in TABS[wanted.tab]):
            values = rows.row(ledger.home, ledger.job, position)
            self._found[position] = wanted.finds(ledger.job.task_id(position), *values, *_fate(task, position))

    def target(self, key: int) -> Target:
        return Target(self.ledger, key)

    def tally(self) -> dict[str, int]:
        return _tally(self.ledger)
