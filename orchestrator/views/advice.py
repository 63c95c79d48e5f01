"""The commands to try next. They hold only ids and our own words, so they can be pasted into any shell."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec import Struct

from orchestrator.client import references
from orchestrator.client.records import record
from orchestrator.client.references import Target
from orchestrator.core.errors import OrchError
from orchestrator.core.job import Task
from orchestrator.core.states import FINAL, Cause, State
from orchestrator.views import failures, usage

_PURPOSES = {
    Cause.OUT_OF_MEMORY: "Run {} again with more memory",
    Cause.TIMEOUT: "Run {} again with more time",
    Cause.NODE_FAILURE: "Run {} again",
    Cause.PREEMPTED: "Run {} again",
    Cause.REJECTED: "Run {} again, adding what must change, such as --queue or --mem",
}
_MOST_PARENTS = 200


class Step(Struct, frozen=True):
    purpose: str
    command: str


def next_steps(target: Target, failed: failures.Failures | None = None) -> list[Step]:
    """`failed` is a sweep's summary, for callers that have it."""
    if sweep := target.ledger.job.serves:
        return [Step("See the sweep that this allocation works for", f"orch show {sweep}")]
    steps = _for_sweep(target, failed or failures.summarise(target.ledger)) if target.is_sweep else _for_task(target)
    return list({step.command: step for step in steps}.values())


def _for_task(target: Target) -> Iterator[Step]:
    task = target.task
    if task.state is State.FAILED:
        if task.started_at and task.cause in (Cause.EXIT, Cause.SIGNAL, Cause.MISSING_OUTPUT):
            yield Step("Read all its output", f"orch logs {target.id}")
        yield from _after_failure(target, [task], "it", "")
    elif task.state is State.CANCELLED:
        yield Step("Run it again", f"orch retry {target.id}")
    elif task.state is State.SUCCEEDED:
        if task.started_at:
            yield Step("Read its output", f"orch logs {target.id}")
    else:
        yield from _while_waiting(target)
        yield Step("Follow its output", f"orch logs -f {target.id}")


def _for_sweep(target: Target, failed: failures.Failures) -> Iterator[Step]:
    ledger = target.ledger
    if failed.groups:
        example = ledger.job.task_id(failed.groups[0].messages[0].example)
        yield Step("Look at a task with the commonest failure", f"orch show {example}")
    for group in failed.groups:
        yield from _after_failure(target, group.tasks, f"the tasks with cause {group.cause}", f" --cause {group.cause}")
    if target.state not in FINAL:
        yield from _while_waiting(target)
        yield Step("Follow its progress", f"orch wait {target.id}")
    elif ledger.count(State.CANCELLED):
        yield Step("Run again all that did not succeed", f"orch retry {target.id}")


def _while_waiting(target: Target) -> Iterator[Step]:
    if target.state is State.WAITING:
        job = target.ledger.job
        for parent in _parents(target, (*job.after, *job.after_any, *job.after_each)):
            if parent.state not in FINAL:
                yield Step("See the job that it waits for", f"orch show {parent.id}")
                return


def _after_failure(target: Target, tasks: Sequence[Task], whom: str, only: str) -> Iterator[Step]:
    cause, ledger = tasks[0].cause or Cause.LOST, target.ledger
    if cause is Cause.DEPENDENCY and (parent := _origin_of_failure(target)):
        yield Step("See the job that did not succeed. A retry of it revives this one too", f"orch show {parent.id}")
        return
    if cause is Cause.LOST:
        name = ledger.recipes[tasks[0].recipe].profile.name
        yield Step("Check the back end", f"orch doctor -b {shlex.quote(name)}")
    options = "".join(f" {flag} {value}" for flag, value in usage.after_failure(ledger, tasks).items())
    purpose = _PURPOSES.get(cause, "Once the cause is mended, run {} again").format(whom)
    yield Step(purpose, f"orch retry {target.id}{only}{options}")


def _origin_of_failure(target: Target) -> Target | None:
    """A retry of a job in the middle of a chain would only fail again."""
    origin = _spoiled_parent(target)
    for _ in range(_MOST_PARENTS):
        if not (origin and record(origin).cause == Cause.DEPENDENCY and (earlier := _spoiled_parent(origin))):
            break
        origin = earlier
    return origin


def _spoiled_parent(target: Target) -> Target | None:
    job, spoiled = target.ledger.job, (State.FAILED, State.CANCELLED)
    for parent in _parents(target, job.after):
        if parent.state in spoiled:
            return parent
    for parent in _parents(target, job.after_each):
        if target.is_sweep and parent.ledger.count(*spoiled):
            return parent
        if not target.is_sweep and (counterpart := Target(parent.ledger, target.position)).state in spoiled:
            return counterpart
    return None


def _parents(target: Target, ids: Sequence[str]) -> Iterator[Target]:
    for reference in ids[:_MOST_PARENTS]:
        with suppress(OrchError):
            yield references.resolve(target.ledger.home, reference)
