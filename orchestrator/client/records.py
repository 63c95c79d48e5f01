"""A job or task as programs see it."""

import json
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Struct

from orchestrator.client.references import Target
from orchestrator.core.clock import rfc3339
from orchestrator.core.job import Task, Travel
from orchestrator.core.states import FINAL, State
from orchestrator.store.journal import DamagedError, NoSuchJobError
from orchestrator.store.ledger import Ledger

_submitted_at = lru_cache(maxsize=1)(rfc3339)  # a sweep's tasks share it


class Record(Struct, frozen=True, kw_only=True, gc=False):
    """docs/commands.md describes the fields."""

    id: str
    name: str
    backend: str
    native_id: str | None
    workspace: str
    attempt: int
    state: str
    cause: str | None
    reason: str | None
    exit_code: int | None
    submitted_at: str
    started_at: str | None
    ended_at: str | None
    node: str | None = None
    cpu_seconds: float | None = None
    peak_memory_mib: int | None = None
    counts: dict[str, int] | None = None

    def as_dict(self) -> dict[str, Any]:
        fields = msgspec.structs.asdict(self)
        if self.counts is None:
            del fields["counts"]
        return fields

    def as_json(self) -> str:
        """In ASCII, so that no text can steer a terminal. msgspec is the quicker, but escapes nothing beyond it."""
        fields = self.as_dict()
        with suppress(UnicodeError):
            return msgspec.json.format(msgspec.json.encode(fields), indent=0).decode("ascii")
        return json.dumps(fields)


def record(target: Target) -> Record:
    if target.is_sweep:
        return _of_sweep(target.ledger)
    return of_task(target.ledger, target.position or 0, target.task)


def task_records(target: Target, states: Collection[State] = tuple(State)) -> Iterator[Record]:
    return (of_task(target.ledger, position, task) for position, task in target.tasks(states))


def _moment(moment: float | None) -> str | None:
    return None if moment is None else rfc3339(moment)


def reason_of(ledger: Ledger, task: Task) -> str | None:
    if task.state in FINAL:
        return task.reason or None
    if task.cancel:
        return "It is being cancelled."
    if task.state is State.WAITING:
        # Once the pause between attempts is over, the job's note says what still holds the task.
        pausing = task.not_before and task.not_before > time.time()
        reasons = (task.reason, ledger.note) if pausing else (ledger.note, task.reason)
        return next(filter(None, reasons), "It waits for the daemon to take it up.")
    if task.state is State.QUEUED and task.travel is Travel.PACKED:
        return "It waits for a free lane."
    if task.state is State.QUEUED:
        said = f": {task.reason.rstrip('.')}" if task.reason else ""
        return f"It waits in the queue of {ledger.recipes[task.recipe].profile.name}{said}."
    return task.reason or None


def of_task(ledger: Ledger, position: int, task: Task) -> Record:
    job, backend = ledger.job, ledger.recipes[task.recipe].profile.name
    return Record(
        id=job.task_id(position),
        name=job.name,
        backend=backend,
        native_id=task.native_id_at(position),
        workspace=job.task_workspace(position),
        attempt=task.attempt,
        state=str(task.state),
        cause=task.cause and str(task.cause),
        reason=reason_of(ledger, task),
        exit_code=task.exit_code,
        submitted_at=_submitted_at(job.created_at),
        # The node's clock dates these two.
        started_at=_moment(task.started_at and max(task.started_at, job.created_at)),
        ended_at=_moment(task.ended_at and max(task.ended_at, job.created_at)),
        node=task.node,
        cpu_seconds=task.cpu_s,
        peak_memory_mib=task.peak_mib,
    )


def allocations(ledger: Ledger) -> Iterator[Ledger]:
    """Those of a packed sweep's current round."""
    for entries in ledger.allocations.values():
        for entry in entries:
            with suppress(NoSuchJobError, DamagedError):
                if entry.job:
                    yield Ledger(ledger.home, entry.job)


def was_skipped(ledger: Ledger) -> bool:
    """As a whole, by `--creates`."""
    return bool(ledger.job.creates) and ledger.state is State.SUCCEEDED and not ledger.started_at


def _of_sweep(ledger: Ledger) -> Record:
    job, state = ledger.job, ledger.state

    def example(*states: State) -> Record | None:
        return next(task_records(Target(ledger), states), None) if ledger.count(*states) else None

    failure = example(State.FAILED)
    reason = None
    if state is State.FAILED and failure:
        reason = f"{ledger.count(State.FAILED):,} of {job.size:,} tasks failed."
        reason += f" The first, {failure.id}: {failure.reason}"
    elif was_skipped(ledger):
        reason = "All its tasks were skipped: earlier tasks made their outputs."
    elif state is State.CANCELLED:
        reason = f"{ledger.count(State.CANCELLED):,} of {job.size:,} tasks were cancelled."
    elif state is State.QUEUED and (allocation := next(allocations(ledger), None)):
        reason = f"Allocation {allocation.job.id}: {record(Target(allocation)).reason or 'It is starting.'}"
    elif waiting := example(State.QUEUED) if state is State.QUEUED else example(State.WAITING):
        reason = waiting.reason
    ended = state in FINAL
    return Record(
        id=str(job.id),
        name=job.name,
        backend=ledger.recipe.profile.name,
        native_id=ledger.array_id,
        workspace=job.workspace,
        attempt=1,
        state=state.value,
        cause=failure.cause if failure and ended else None,
        reason=reason,
        exit_code=0 if state is State.SUCCEEDED else failure.exit_code if failure and ended else None,
        submitted_at=rfc3339(job.created_at),
        started_at=_moment(ledger.started_at and max(ledger.started_at, job.created_at)),
        ended_at=_moment(ledger.changed_at if ended else None),
        counts={each.value: count for each in State if (count := ledger.count(each))},
    )
