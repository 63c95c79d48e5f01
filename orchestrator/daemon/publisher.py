"""Turning journal entries into numbered events, each exactly once, wherever the daemon is killed.

An event's `revision` is its place in its job's journal. The highest revision in the log therefore says how much of a
journal is out, and `events/cursors` is only a short cut to that.
"""

import heapq
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import pairwise
from operator import attrgetter

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from orchestrator.core.clock import rfc3339
from orchestrator.core.job import Job
from orchestrator.core.states import FINAL, State
from orchestrator.core.text import printable
from orchestrator.core.units import MIB
from orchestrator.engine import tracker
from orchestrator.engine.board import Board
from orchestrator.store import events
from orchestrator.store.config import DaemonSettings
from orchestrator.store.events import Event, EventReader
from orchestrator.store.journal import Change, Entry
from orchestrator.store.ledger import LINGERING_CODES, Ledger
from orchestrator.system import files

MOST_EVENTS_AN_ENTRY = 50_000  # more tasks that change alike give one event between them
_REVISIONS_A_BYTE = 2**17
_EVENTS_A_WRITE = 400
_WRITES_A_STEP = 20  # a backlog of changes sets the peak of memory
_CHECKPOINT_BYTES = 2**18
_encoder = msgspec.json.Encoder()


class _Cursors(Struct):
    seq: int = 0
    revisions: dict[int, int] = {}


class Publisher:
    def __init__(self, board: Board, settings: DaemonSettings) -> None:
        self.board = board
        self.settings = settings
        self.changed: set[int] = set()  # jobs with news for clients; whoever tells them clears it
        self.listeners: list[Callable[[list[Event]], None]] = []
        self._pending: dict[int, list[Change]] = {}  # an empty deque would take ten times the memory
        self._unsettled: set[int] = set()
        self._recover()
        board.listeners.append(self._observe)
        board.read_listeners.append(self._welcome)

    @property
    def is_behind(self) -> bool:
        return bool(self._pending or self._unsettled)

    def _welcome(self, job_id: int) -> None:
        """A job with no entry yet has its first event to give, and one that was postponed may be due to settle."""
        if job_id not in self.board.jobs or job_id not in self._pending:  # a job not in hand is read from its start
            self._pending[job_id] = []

    def _observe(self, ledger: Ledger, change: Change) -> None:
        job_id = ledger.job.id
        if change.entry.settled:
            # It stays pending, as a crash may have left its journal in `active/`.
            self._pending[job_id] = []
            self._revisions[job_id] = max(change.offset * _REVISIONS_A_BYTE, self._revisions.get(job_id, 0))
            return
        self.changed.add(job_id)
        pending = self._pending.setdefault(job_id, [])
        if (change.offset + 1) * _REVISIONS_A_BYTE > self._revisions.get(job_id, -1):
            pending.append(change)

    def _recover(self) -> None:
        home = self.board.home
        try:
            with open(f"{home.path}/events/cursors", "rb") as file:
                saved = msgspec.json.decode(file.read(), type=_Cursors)
        except FileNotFoundError, ValueError:
            saved = _Cursors()
        self._revisions, self._saved_seq = saved.revisions, saved.seq
        for event, _ in EventReader(home, saved.seq).read():
            job_id = int(event.id.partition(".")[0])
            self._revisions[job_id] = max(event.revision, self._revisions.get(job_id, 0))
        active = set(home.active_ids())
        self._revisions = {job_id: revision for job_id, revision in self._revisions.items() if job_id in active}
        self.seq = max(saved.seq, events.last_seq(home))
        self._segment = events.segment_path(home, (events.segments(home) or [self.seq + 1])[-1])
        with suppress(FileNotFoundError), open(self._segment, "r+b") as file:
            start = file.seek(max(0, file.seek(0, os.SEEK_END) - 2**16))
            file.truncate(start + file.read().rfind(b"\n") + 1)  # a line that was cut short
        self._intact = True

    def publish(self) -> None:
        """Writes events, and settles the jobs that have no more to give."""
        if not self._intact:
            self._recover()
        for _ in range(_WRITES_A_STEP):
            if self._pending:
                self._publish_batch()

    def _publish_batch(self) -> None:
        batch: list[Event] = []
        done: list[tuple[int, int]] = []
        starts = []
        for job_id, changes in self._pending.items():
            starts.append(len(batch))
            ledger, taken = self.board.jobs.get(job_id), 0
            if ledger:
                batch += self._new(ledger, [None] if job_id not in self._revisions else [], len(batch))
                for change in changes:
                    batch += self._new(ledger, [change], len(batch))
                    taken += 1
                    if len(batch) >= _EVENTS_A_WRITE:
                        break
            done.append((job_id, taken if ledger else len(changes)))
            if len(batch) >= _EVENTS_A_WRITE:
                break
        if len(starts) > 1:
            # By time, so that a job's start follows the end that it waited for. Each job keeps its own order.
            by_job = (batch[start:stop] for start, stop in pairwise([*starts, len(batch)]))
            merged = heapq.merge(*by_job, key=attrgetter("timestamp"))
            batch = [replace(event, seq=seq) for seq, event in enumerate(merged, self.seq + 1)]
        self._write(batch)
        for job_id, taken in done:
            changes = self._pending.pop(job_id)
            if taken < len(changes):
                del changes[:taken]
                self._pending[job_id] = changes
            else:
                self._unsettled.add(job_id)

    def _new(self, ledger: Ledger, changes: list[Change | None], ahead: int) -> list[Event]:
        out = self._revisions.get(ledger.job.id, -1)
        made: list[Event] = []
        for change in changes:
            for revision, fields in enumerate(
                _describe(ledger, change), (change.offset if change else 0) * _REVISIONS_A_BYTE
            ):
                if revision > out:
                    made.append(Event(self.seq + ahead + len(made) + 1, *fields, revision))
        return made

    def _write(self, batch: list[Event]) -> None:
        if not batch:
            return
        self._intact = False
        descriptor = os.open(self._segment, os.O_WRONLY | os.O_APPEND | os.O_CREAT, files.PRIVATE_FILE)
        try:
            files.write_all(descriptor, _encoder.encode_lines(batch))
            size = os.fstat(descriptor).st_size
        finally:
            os.close(descriptor)
        self.seq = batch[-1].seq
        self._revisions.update({int(event.id.partition(".")[0]): event.revision for event in batch})
        self._intact = True
        for listener in self.listeners:
            listener(batch)
        full = size >= self.settings.event_file_size * MIB
        if full or self.seq - self._saved_seq > max(20_000, 2 * len(self._revisions)):
            self.save()
        if full:
            self._rotate()

    def save(self) -> None:
        if self._intact:
            files.replace(
                f"{self.board.home.path}/events/cursors", _encoder.encode(_Cursors(self.seq, self._revisions))
            )
            self._saved_seq = self.seq

    def _rotate(self) -> None:
        home = self.board.home
        files.create(events.segment_path(home, self.seq + 1))
        self._segment = events.segment_path(home, self.seq + 1)
        for start in events.segments(home)[: -self.settings.event_files]:
            files.remove(events.segment_path(home, start))

    def tidy(self) -> None:
        """Moves ended jobs out of `active/`, and saves checkpoints of long journals."""
        board = self.board
        for _ in range(min(len(self._unsettled), 500)):
            job_id = self._unsettled.pop()
            ledger = board.jobs.get(job_id)
            if not ledger or job_id in self._pending:
                continue
            with board.guard(job_id):
                over = ledger.state in FINAL and not any(ledger.spans(LINGERING_CODES))
                size, unsaved = len(ledger.codes), ledger.offset - ledger.checkpointed
                if size > 1 and (unsaved > max(_CHECKPOINT_BYTES, size) or (over and size > 1000)):
                    ledger.save_checkpoint()
                if over and not ledger.job.is_sweep:
                    tracker.mark_if_failed(ledger, 0, ledger.task())
                if over and board.settle(ledger):
                    board.drop(job_id)
                    self._revisions.pop(job_id, None)


Fields = tuple[str, str, str, str, str, str | None, int | None, str | None, int | None, str | None, str, str, int]


def _describe(ledger: Ledger, change: Change | None) -> Iterator[Fields]:
    """An event's fields but for `seq` and `revision`. None stands for the job's creation."""
    job = ledger.job
    kind = "allocation.state" if job.serves else "job.state"
    entry = change.entry if change else Entry(job.created_at)
    timestamp, name = rfc3339(entry.at), printable(job.name)
    backend = ledger.recipes[entry.task.recipe if entry.task else 0].profile.name

    def of_job(state: State, previous: State | None) -> Fields:
        attempt = None if job.is_sweep else 1
        return (
            timestamp,
            _level(state),
            kind,
            str(job.id),
            state,
            previous,
            attempt,
            None,
            None,
            None,
            name,
            backend,
            job.size,
        )

    if not change:
        yield of_job(State.WAITING, None)
        return
    old, new = change.old, entry.task
    if new and (new.state is not old.state):
        previous = old.state
        ended = new.past[-1] if new.attempt > old.attempt else new
        # A short job may start and end between two looks.
        unseen_run = (
            previous in (State.SUBMITTING, State.QUEUED) and new.state is not State.RUNNING and ended.started_at
        )
        for task_id, tasks in _subjects(job, entry):
            if unseen_run:
                yield (
                    timestamp,
                    "info",
                    kind,
                    task_id,
                    State.RUNNING,
                    previous,
                    old.attempt,
                    None,
                    None,
                    None,
                    name,
                    backend,
                    tasks,
                )
            details = new.attempt, new.cause, new.exit_code, new.reason or None
            was = State.RUNNING if unseen_run else previous
            yield timestamp, _level(new.state), kind, task_id, new.state, was, *details, name, backend, tasks
    if job.is_sweep and change.job_is is not change.job_was:
        yield of_job(change.job_is, change.job_was)


def _subjects(job: Job, entry: Entry) -> Iterator[tuple[str, int]]:
    if entry.count > MOST_EVENTS_AN_ENTRY:
        return iter([(f"{job.task_id(entry.first)}-{job.index(entry.first + entry.count - 1)}", entry.count)])
    return ((job.task_id(position), 1) for position in range(entry.first, entry.first + entry.count))


def _level(state: State) -> str:
    return "error" if state is State.FAILED else "info"
