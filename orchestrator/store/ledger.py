"""A job's state in memory, kept in step with its journal."""

import os
import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import accumulate, groupby, tee
from sys import intern

from msgspec.structs import replace

from orchestrator.core.job import FRESH, Environment, Job, Recipe, Task
from orchestrator.core.states import FINAL, State
from orchestrator.store import checkpoints
from orchestrator.store.checkpoints import Checkpoint
from orchestrator.store.home import Home
from orchestrator.store.journal import (
    ENVIRONMENT_LINE,
    RECIPE_LINE,
    Allocation,
    Change,
    DamagedError,
    Entry,
    NoSuchJobError,
    decode_entry,
    encode_entry,
    line_at,
    read_header,
    shared_recipe,
)
from orchestrator.system import files

# One byte a task in `Ledger.codes`.
UNTOUCHED = 0
CODE = {state: number for number, state in enumerate(State, 1)}
LINGERING = 8
WAITING_CODES = bytes([UNTOUCHED, CODE[State.WAITING]])
FLYING_CODES = bytes(CODE[state] for state in (State.SUBMITTING, State.QUEUED, State.RUNNING))
LINGERING_CODES = bytes(CODE[state] + LINGERING for state in FINAL)
LONGEST_RUN = 100_000
_PIECE = 10_000
# A daemon may hold 100,000 ledgers, so they share what they can.
_NO_ALLOCATIONS: dict[str, list[Allocation]] = {}


@cache
def _runs_of(codes: bytes) -> re.Pattern[bytes]:
    return re.compile(b"|".join(re.escape(bytes([code])) + b"+" for code in codes))


class Ledger:
    __slots__ = (
        "_counts",
        "_recipe_offsets",
        "_tasks",
        "allocations",
        "array_id",
        "changed_at",
        "checkpointed",
        "codes",
        "home",
        "job",
        "note",
        "observer",
        "offset",
        "recipes",
        "settled",
        "started_at",
        "where",
    )  # fmt: skip

    def __init__(self, home: Home, job_id: int, observer: Callable[[Ledger, Change], None] | None = None) -> None:
        self.home = home
        self.observer = observer
        self.recipes: tuple[Recipe, ...] = ()
        self._recipe_offsets: tuple[int, ...] = ()
        self.allocations = _NO_ALLOCATIONS
        self.note = ""
        self.settled = False
        self.started_at: float | None = None
        self.array_id: str | None = None  # the native id of its first array, which tasks forget as they start
        self.checkpointed = 0
        descriptor = self._open(job_id, os.O_RDONLY)
        try:
            with self._reading(job_id):
                line = line_at(descriptor, 0)
                job = read_header(line, "job", Job)
                command = (*map(intern, job.command[:1]), *job.command[1:])
                self.job = replace(job, name=intern(job.name), cwd=intern(job.cwd), command=command)
                if self.job.id != job_id:
                    raise ValueError(f"it is that of job {self.job.id}")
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

    def tasks(self, positions: Iterable[int]) -> Iterator[tuple[int, Task]]:
        """Like `task` for each, but the journal is opened at most once."""
        with ExitStack() as stack:
            descriptor = None
            for position in positions:
                task = self._tasks[position]
                if task is None and self.where[position]:
                    if descriptor is None:
                        descriptor = stack.enter_context(self._opened())
                    task = self._load_task(descriptor, position)
                yield position, task or FRESH

    def spans(self, codes: bytes, start: int = 0, stop: int | None = None) -> Iterator[tuple[int, int]]:
        """Ranges of positions with one code each, among those that have one of `codes`."""
        stop = len(self.codes) if stop is None else stop
        if stop - start == 1:
            if self.codes[start] in codes:
                yield start, stop
            return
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
            where = self.where[first : end if self.where[first] else first]  # untouched tasks are all alike
            if end - first == 1 or where == where[:1] * len(where):
                yield first, end, self.task(first)
                continue
            lengths, again = tee(len(list(same)) for _, same in groupby(where))
            for length, (position, task) in zip(lengths, self.tasks(accumulate(again, initial=first)), strict=False):
                yield position, position + length, task

    def environment(self, recipe: int) -> Environment:
        with self._opened() as descriptor, self._reading(self.job.id):
            offset = self._recipe_offsets[recipe]
            line = line_at(descriptor, offset + len(line_at(descriptor, offset)) + 1)
            return read_header(line, "environment", Environment)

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
            try:
                os.rename(self.home.active_path(self.job.id), path)
            except FileNotFoundError:  # the shard is new, or the journal is there already
                files.make_private_directory(os.path.dirname(path))
                if os.path.exists(self.home.active_path(self.job.id)):
                    os.rename(self.home.active_path(self.job.id), path)
        return True

    def save_checkpoint(self) -> None:
        """For the lease holder, once the events up to here are out. Spares readers the replay of a long journal."""
        checkpoint = Checkpoint(
            self.offset, list(self._recipe_offsets), self._counts, self.note, self.allocations, self.settled,
            self.started_at, self.changed_at, memoryview(self.codes), memoryview(self.where).cast("B"), self.array_id,
        )  # fmt: skip
        checkpoints.save(self.home, self.job.id, checkpoint)
        self.checkpointed = self.offset

    def _load_checkpoint(self, descriptor: int) -> bool:
        saved = checkpoints.load(self.home, self.job.id)
        if not saved or len(saved.codes) != len(self._tasks) or os.pread(descriptor, 1, saved.offset - 1) != b"\n":
            return False
        self.offset = self.checkpointed = saved.offset
        self._recipe_offsets = tuple(saved.recipes)
        self.recipes = tuple(shared_recipe(line_at(descriptor, offset))[0] for offset in saved.recipes)
        self._counts, self.note, self.allocations = saved.counts, saved.note, saved.allocations
        self.settled, self.started_at, self.changed_at = saved.settled, saved.started_at, saved.changed_at
        self.array_id = saved.array_id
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
            except PermissionError as error:
                raise self._damaged(job_id, error.strerror) from None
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
        return DamagedError(
            f"the journal of job {job_id} is damaged ({problem}): {path}. "
            "Other jobs are not affected. Restore the file, or remove it to forget the job."
        )

    @contextmanager
    def _reading(self, job_id: int) -> Iterator[None]:
        try:
            yield
        except (ValueError, LookupError, TypeError, RecursionError, IsADirectoryError) as error:
            raise self._damaged(job_id, error) from None

    def _load_task(self, descriptor: int, position: int) -> Task:
        with self._reading(self.job.id):
            task = decode_entry(line_at(descriptor, self.where[position])).task or FRESH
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
                    if line.startswith(RECIPE_LINE):
                        if number == len(lines) - 1:  # it counts only together with its environment
                            rest = line + b"\n" + rest
                            break
                        self.recipes += shared_recipe(line)  # adding to an empty tuple makes no new one
                        self._recipe_offsets += (self.offset,)
                    elif not line.startswith(ENVIRONMENT_LINE):
                        self._apply(decode_entry(line))
                    self.offset += len(line) + 1
        return bool(rest)

    def _append(self, descriptor: int, entries: Sequence[Entry | bytes]) -> None:
        if not entries:
            return
        if self.settled and not os.path.exists(self.home.active_path(self.job.id)):
            os.rename(self.home.settled_path(self.job.id), self.home.active_path(self.job.id))
        lines = [entry if isinstance(entry, bytes) else encode_entry(entry) + b"\n" for entry in entries]
        os.lseek(descriptor, self.offset, os.SEEK_SET)
        try:
            files.write_all(descriptor, b"".join(lines))
        except OSError as error:
            error.filename = self.home.active_path(self.job.id)  # says which disk is full
            raise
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
            kept = None if self.job.spans and task.state in FINAL and not task.lingering else task
            if count == 1:
                self.codes[first], self.where[first], self._tasks[first] = code, self.offset, kept
            else:
                # In pieces, as fresh memory for a million costs more than the filling.
                for start in range(first, first + count, _PIECE):
                    size = min(_PIECE, first + count - start)
                    self.codes[start : start + size] = bytes([code]) * size
                    self.where[start : start + size] = array("Q", [self.offset]) * size
                    self._tasks[start : start + size] = [kept] * size
            self.started_at = self.started_at or task.started_at
            if task.element_id and not self.array_id:
                self.array_id = task.native_id
            self.changed_at = entry.at
            if task.state is State.SUBMITTING:
                self.note = ""
        if entry.note is not None:
            self.note = entry.note
        if allocation := entry.allocation:
            self.allocations = self.allocations or {}
            self.allocations.setdefault(allocation.token, []).append(allocation)
            if allocation.job is None:
                del self.allocations[allocation.token]
        if self.observer:
            self.observer(self, Change(self.offset, entry, old, job_was, self.state))


_STATES = (State.WAITING, *State)


def codes_of(states: Iterable[State]) -> bytes:
    codes = [code for state in states for code in (CODE[state], CODE[state] + LINGERING)]
    return bytes([UNTOUCHED, *codes] if CODE[State.WAITING] in codes else codes)
