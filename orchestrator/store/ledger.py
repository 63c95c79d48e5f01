"""A job's journal, and its state in memory.

The journal is one file of JSON lines: the job, its recipe, its environment, then entries. It is only ever appended to,
under a lock that is held for an instant, so any process may change any job. It lies in `active/` until the job has
ended and its events are out, then in `settled/`.
"""

import json
import os
import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from itertools import groupby
from typing import TypeVar

import msgspec
from msgspec import Struct

from orchestrator.core.errors import OrchError
from orchestrator.core.job import FRESH, Environment, Job, Recipe, Task
from orchestrator.core.states import FINAL, State
from orchestrator.store.home import Home
from orchestrator.system import files

T = TypeVar("T")

# One byte a task in `Ledger.codes`.
UNTOUCHED = 0
CODE = {state: number for number, state in enumerate(State, 1)}
LINGERING = 8
WAITING_CODES = bytes([UNTOUCHED, CODE[State.WAITING]])
FLYING_CODES = bytes(CODE[state] for state in (State.SUBMITTING, State.QUEUED, State.RUNNING))
LINGERING_CODES = bytes(CODE[state] + LINGERING for state in FINAL)
LONGEST_RUN = 100_000
_RECIPE, _ENVIRONMENT = b'{"recipe":', b'{"environment":'


class NoSuchJobError(OrchError):
    pass


class DamagedError(OrchError):
    pass


class Allocation(Struct, frozen=True, omit_defaults=True):
    """A job that runs lanes for one launch of a packed sweep."""

    token: str
    job: int | None = None  # None closes the launch
    unclaimed: int = 0  # tasks, when it was asked for


class Entry(Struct, frozen=True, omit_defaults=True, gc=False):
    at: float
    task: Task | None = None  # the new record of `count` tasks from position `first`, which all had one record before
    first: int = 0
    count: int = 1
    note: str | None = None  # why tasks that have no reason of their own wait
    allocation: Allocation | None = None
    settled: bool = False  # all events up to here are out


class Edit(Struct, frozen=True, gc=False):
    """A wish to change the record of the tasks from `first` up to `stop`."""

    first: int
    stop: int
    old: Task
    new: Task


class Change(Struct, frozen=True, gc=False):
    """An entry as it was applied."""

    offset: int
    entry: Entry
    old: Task
    job_was: State
    job_is: State


class _Checkpoint(Struct):
    offset: int
    recipes: list[int]
    counts: list[int]
    note: str
    allocations: dict[str, list[Allocation]]
    settled: bool
    started_at: float | None
    changed_at: float
    codes: memoryview
    where: memoryview


_decode_entry = msgspec.json.Decoder(Entry).decode
_encoder = msgspec.json.Encoder()


def header_line(key: str, value: object) -> bytes:
    # The standard library's JSON keeps bytes that are not UTF-8, which arguments and paths may hold.
    return json.dumps({key: msgspec.to_builtins(value)}, separators=(",", ":")).encode() + b"\n"


def _read_header(line: bytes, key: str, kind: type[T]) -> T:
    return msgspec.convert(json.loads(line)[key], kind)


@lru_cache(maxsize=256)
def _shared_recipe(line: bytes) -> Recipe:
    return _read_header(line, "recipe", Recipe)


@cache
def _runs_of(codes: bytes) -> re.Pattern[bytes]:
    return re.compile(b"|".join(re.escape(bytes([code])) + b"+" for code in codes))


class Ledger:
    __slots__ = (
        "_counts", "_recipe_offsets", "_tasks", "allocations", "changed_at", "checkpointed", "codes", "home", "job",
        "note", "observer", "offset", "recipes", "settled", "started_at", "where",
    )  # fmt: skip

    def __init__(self, home: Home, job_id: int, observer: "Callable[[Ledger, Change], None] | None" = None) -> None:
        self.home = home
        self.observer = observer
        self.recipes: tuple[Recipe, ...] = ()
        self._recipe_offsets: tuple[int, ...] = ()
        self.allocations: dict[str, list[Allocation]] = {}
        self.note = ""
        self.settled = False
        self.started_at: float | None = None
        self.checkpointed = 0
        descriptor = self._open(job_id, os.O_RDONLY)
        try:
            line = _line_at(descriptor, 0)
            with self._reading(job_id):
                self.job = _read_header(line, "job", Job)
                size = self.job.size
                self.changed_at = self.job.created_at
                self.offset = len(line) + 1
                self._tasks: list[Task | None] = [None] * size
                if not (size > 1 and self._load_checkpoint(descriptor)):
                    self.codes = bytearray(size)
                    self.where = array("Q", [0]) * size  # the offset of each task's last entry
                    self._counts = [0, size, 0, 0, 0, 0, 0, 0]
            self._catch_up(descriptor)
            if not self.recipes:
                raise self._damaged(job_id, "it ends early")
        finally:
            os.close(descriptor)

    @property
    def recipe(self) -> Recipe:
        return self.recipes[-1]

    @property
    def state(self) -> State:
        """A sweep is running from its first start until all its tasks, and its allocations, have ended."""
        _, waiting, submitting, queued, running, _, failed, cancelled = self._counts
        if not (waiting or submitting or queued or running or self.allocations):
            return State.FAILED if failed else State.CANCELLED if cancelled else State.SUCCEEDED
        if running or (self.job.spans and self.started_at) or not (waiting or submitting or queued):
            return State.RUNNING
        return State.QUEUED if queued else State.SUBMITTING if submitting else State.WAITING

    def count(self, *states: State) -> int:
        return sum(self._counts[CODE[state]] for state in states)

    def state_at(self, position: int) -> State:
        return _STATES[self.codes[position] % LINGERING]

    def task(self, position: int = 0) -> Task:
        task = self._tasks[position]
        if task is None:
            if not self.where[position]:
                return FRESH
            with self._opened() as descriptor:
                task = self._load_task(descriptor, position)
        return task

    def spans(self, codes: bytes, start: int = 0, stop: int | None = None) -> Iterator[tuple[int, int]]:
        """Ranges of positions with one code each, among those that have one of `codes`."""
        stop = len(self.codes) if stop is None else stop
        ahead = dict.fromkeys(codes, -1)  # `find` is many times quicker than a pattern's search
        while True:
            for code, position in list(ahead.items()):
                if position < start:
                    ahead[code] = self.codes.find(code, start, stop)
                    if ahead[code] < 0:
                        del ahead[code]
            if not ahead:
                return
            first = min(ahead.values())
            found = _runs_of(codes).match(self.codes, first, min(stop, first + LONGEST_RUN))
            start = found.end() if found else first + 1
            if found:
                yield first, start

    def runs(self, codes: bytes, start: int = 0, stop: int | None = None) -> Iterator[tuple[int, int, Task]]:
        """Like `spans`, but with one record each."""
        for first, end in self.spans(codes, start, stop):
            where = self.where[first:end]
            if where == where[:1] * len(where):
                yield first, end, self.task(first)
                continue
            for _, same in groupby(where):
                last = first + len(list(same))
                yield first, last, self.task(first)
                first = last

    def environment(self, recipe: int) -> Environment:
        with self._opened() as descriptor, self._reading(self.job.id):
            offset = self._recipe_offsets[recipe]
            line = _line_at(descriptor, offset + len(_line_at(descriptor, offset)) + 1)
            return _read_header(line, "environment", Environment)

    def refresh(self) -> None:
        """Takes in what other processes have appended."""
        with self._opened() as descriptor:
            self._catch_up(descriptor)

    @contextmanager
    def writing(self, patience_s: float = 30) -> Iterator[Callable[[Sequence[Entry | bytes]], None]]:
        """Locks the journal and brings this ledger up to date. Gives a function that appends."""
        descriptor = self._open(self.job.id, os.O_RDWR)
        try:
            files.lock(descriptor, f"job {self.job.id}", patience_s)
            if self._catch_up(descriptor):
                os.ftruncate(descriptor, self.offset)  # the rest of a write that was cut short
            yield lambda entries: self._append(descriptor, entries)
        finally:
            os.close(descriptor)

    def settle(self, now: float, patience_s: float) -> bool:
        """For the lease holder, once the job's events are out. False if the job has changed meanwhile."""
        offset = self.offset
        with self.writing(patience_s) as append:
            if self.offset != offset:
                return False
            if not self.settled:
                append([Entry(now, settled=True)])
            path = self.home.settled_path(self.job.id)
            files.make_private_directory(os.path.dirname(path))
            if os.path.exists(self.home.active_path(self.job.id)):
                os.rename(self.home.active_path(self.job.id), path)
        return True

    def save_checkpoint(self) -> None:
        """For the lease holder, once the events up to here are out. Spares readers the replay of a long journal."""
        checkpoint = _Checkpoint(
            self.offset, list(self._recipe_offsets), self._counts, self.note, self.allocations, self.settled,
            self.started_at, self.changed_at, memoryview(self.codes), memoryview(self.where).cast("B"),
        )  # fmt: skip
        files.replace(checkpoint_path(self.home, self.job.id), msgspec.msgpack.encode(checkpoint), durable=True)
        self.checkpointed = self.offset

    def _load_checkpoint(self, descriptor: int) -> bool:
        try:
            with open(checkpoint_path(self.home, self.job.id), "rb") as file:
                saved = msgspec.msgpack.decode(file.read(), type=_Checkpoint)
        except (FileNotFoundError, msgspec.DecodeError):
            return False
        size = len(self._tasks)
        if (len(saved.codes), len(saved.where)) != (size, 8 * size) or os.pread(
            descriptor, 1, saved.offset - 1
        ) != b"\n":
            return False
        self.offset = self.checkpointed = saved.offset
        self._recipe_offsets = tuple(saved.recipes)
        self.recipes = tuple(_shared_recipe(_line_at(descriptor, offset)) for offset in saved.recipes)
        self._counts, self.note, self.allocations = saved.counts, saved.note, saved.allocations
        self.settled, self.started_at, self.changed_at = saved.settled, saved.started_at, saved.changed_at
        self.codes = bytearray(saved.codes)
        self.where = array("Q")
        self.where.frombytes(saved.where)
        return True

    def _open(self, job_id: int, flags: int) -> int:
        # The third try is for a journal that was revived between the first two.
        for locate in (self.home.active_path, self.home.settled_path, self.home.active_path):
            try:
                return os.open(locate(job_id), flags)
            except FileNotFoundError:
                continue
        raise NoSuchJobError(f"there is no job {job_id}. `orch ls` lists the jobs in {self.home.path}.")

    @contextmanager
    def _opened(self) -> Iterator[int]:
        descriptor = self._open(self.job.id, os.O_RDONLY)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def _damaged(self, job_id: int, problem: object) -> DamagedError:
        places = (self.home.active_path(job_id), self.home.settled_path(job_id))
        path = next(filter(os.path.exists, places), places[0])
        return DamagedError(f"the journal of job {job_id} is damaged ({problem}): {path}. Other jobs are not affected.")

    @contextmanager
    def _reading(self, job_id: int) -> Iterator[None]:
        try:
            yield
        except (ValueError, LookupError, TypeError, msgspec.DecodeError) as error:
            raise self._damaged(job_id, error) from None

    def _load_task(self, descriptor: int, position: int) -> Task:
        with self._reading(self.job.id):
            task = _decode_entry(_line_at(descriptor, self.where[position])).task or FRESH
        if task.state not in FINAL:
            self._tasks[position] = task
        return task

    def _catch_up(self, descriptor: int) -> bool:
        """True if an incomplete line follows."""
        rest = b""
        while data := os.pread(descriptor, 2**18, self.offset + len(rest)):
            *lines, rest = (rest + data).split(b"\n")
            with self._reading(self.job.id):
                for number, line in enumerate(lines):
                    if line.startswith(_RECIPE):
                        if number == len(lines) - 1:  # it counts only together with its environment
                            rest = line + b"\n" + rest
                            break
                        self.recipes += (_shared_recipe(line),)
                        self._recipe_offsets += (self.offset,)
                    elif not line.startswith(_ENVIRONMENT):
                        self._apply(_decode_entry(line))
                    self.offset += len(line) + 1
        return bool(rest)

    def _append(self, descriptor: int, entries: Sequence[Entry | bytes]) -> None:
        if not entries:
            return
        if self.settled and not os.path.exists(self.home.active_path(self.job.id)):
            os.rename(self.home.settled_path(self.job.id), self.home.active_path(self.job.id))
        lines = [entry if isinstance(entry, bytes) else _encoder.encode(entry) + b"\n" for entry in entries]
        os.lseek(descriptor, self.offset, os.SEEK_SET)
        files.write_all(descriptor, b"".join(lines))
        for entry, line in zip(entries, lines, strict=True):
            if isinstance(entry, bytes):
                self._catch_up(descriptor)
                return
            self._apply(entry)
            self.offset += len(line)

    def _apply(self, entry: Entry) -> None:
        job_was = self.state if self.observer else State.WAITING
        old = FRESH
        self.settled = entry.settled
        if task := entry.task:
            first, count = entry.first, entry.count
            if first < 0 or count < 1 or first + count > len(self.codes) or not 0 <= task.recipe < len(self.recipes):
                raise ValueError("an entry names a task or recipe that the job does not have")
            old = self.task(first) if self.observer else FRESH
            self._counts[self.codes[first] % LINGERING or 1] -= count
            self._counts[CODE[task.state]] += count
            code = CODE[task.state] + LINGERING * task.lingering
            # A million ended tasks stay on disk.
            kept = None if self.job.spans and task.state in FINAL else task
            if count == 1:
                self.codes[first], self.where[first], self._tasks[first] = code, self.offset, kept
            else:
                self.codes[first : first + count] = bytes([code]) * count
                self.where[first : first + count] = array("Q", [self.offset]) * count
                self._tasks[first : first + count] = [kept] * count
            self.started_at = self.started_at or task.started_at
            self.changed_at = entry.at
            if task.state is State.SUBMITTING:
                self.note = ""
        if entry.note is not None:
            self.note = entry.note
        if allocation := entry.allocation:
            self.allocations.setdefault(allocation.token, []).append(allocation)
            if allocation.job is None:
                del self.allocations[allocation.token]
        if self.observer:
            self.observer(self, Change(self.offset, entry, old, job_was, self.state))


_STATES = (State.WAITING, *State)


def entries_for(edits: Iterable[Edit], now: float) -> list[Entry]:
    """Joins neighbours that change alike."""
    joined: list[Edit] = []
    for edit in edits:
        last = joined[-1] if joined else None
        if last and last.stop == edit.first and last.new == edit.new and last.old == edit.old:
            joined[-1] = Edit(last.first, edit.stop, edit.old, edit.new)
        else:
            joined.append(edit)
    return [Entry(now, edit.new, edit.first, edit.stop - edit.first) for edit in joined]


def codes_of(states: Iterable[State]) -> bytes:
    codes = [code for state in states for code in (CODE[state], CODE[state] + LINGERING)]
    return bytes([UNTOUCHED, *codes] if CODE[State.WAITING] in codes else codes)


def checkpoint_path(home: Home, job_id: int) -> str:
    return f"{home.path}/sweeps/{job_id}.checkpoint"


def _line_at(descriptor: int, offset: int) -> bytes:
    size = 1024
    while b"\n" not in (data := os.pread(descriptor, size, offset)) and len(data) == size:
        size *= 8
    return data.partition(b"\n")[0]


def create_journal(home: Home, job: Job, recipe_lines: bytes, *, durable: bool = True) -> None:
    """From the moment this returns, the job is never lost. `recipe_lines` comes from `recipe_lines()`."""
    files.replace(home.active_path(job.id), header_line("job", job) + recipe_lines, durable=durable)


def recipe_lines(recipe: Recipe, environment: Environment) -> bytes:
    return header_line("recipe", recipe) + header_line("environment", environment)
