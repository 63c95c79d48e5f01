"""How an attempt ended, in a cause and a sentence, and whether another follows."""

from signal import Signals

from msgspec.structs import replace

from orchestrator.core.evidence import End, Why
from orchestrator.core.job import Attempt, Recipe, Task, Travel
from orchestrator.core.states import Cause, Phase, State, Word
from orchestrator.core.units import show_mib, show_seconds

MISHAP_BUDGET = 5
LONGEST_BACK_OFF_S = 300
_MISHAPS = (Cause.PREEMPTED, Cause.NODE_FAILURE)
_CAUSES = {
    Why.TIMEOUT: Cause.TIMEOUT,
    Why.OUT_OF_MEMORY: Cause.OUT_OF_MEMORY,
    Why.MISSING_OUTPUT: Cause.MISSING_OUTPUT,
    Why.UNFIT: Cause.REJECTED,
    Why.REQUEUED: Cause.PREEMPTED,
}


def from_end(task: Task, recipe: Recipe, end: End, word: Word | None, now: float) -> Task:
    """The verdict on an attempt whose job file recorded its end."""
    ended_at = max(end.at or now, task.started_at or 0)
    task = replace(task, exit_code=end.code, cpu_s=end.cpu_s, peak_mib=end.peak_mib)
    if word and word.cause is Cause.NODE_FAILURE and end.why is Why.EXIT and end.code <= 128:
        word = None  # a node that fails after the job's last act has not cut it short
    cut_short = word is not None and (word.cause is not None or word.cancelled)
    checkpointed = end.warned and Cause.TIMEOUT in recipe.retry_on
    if end.code == 0 and not checkpointed and not cut_short:
        return _final(task, State.SUCCEEDED, None, "", ended_at)
    if end.code == 0 and cut_short:
        task = replace(task, exit_code=137 if word and word.cause is Cause.OUT_OF_MEMORY else 143)
    cause = _CAUSES.get(end.why) or (word.cause if word else None)
    if task.cancel or (word and word.cancelled and not cause):
        return cancelled(task, ended_at)
    if checkpointed:
        cause = Cause.TIMEOUT
    elif cause is None and end.why is Why.STOPPED and task.travel is Travel.PACKED:
        cause = Cause.PREEMPTED
    cause = cause or (Cause.SIGNAL if 128 < end.code <= 192 else Cause.EXIT)
    reason = "The node does not meet the job's constraints; its stderr says which." if end.why is Why.UNFIT else ""
    return _fail_or_retry(task, recipe, cause, reason or _sentence(task, recipe, cause, word), ended_at, now)


def from_silence(task: Task, recipe: Recipe, word: Word, log_tail: str, now: float) -> Task:
    """The verdict on an attempt that is over and recorded no end. It is never success."""
    task = replace(task, exit_code=word.exit_code or _presumed_code(task, word))
    if task.cancel or (word.cancelled and not word.cause):
        return cancelled(task, now)
    killed = task.started_at and 128 < (word.exit_code or 0) <= 192
    cause = word.cause or (Cause.REJECTED if word.phase is Phase.STUCK else Cause.SIGNAL if killed else Cause.LOST)
    reason = _sentence(task, recipe, cause, word)
    if log_tail and cause in (Cause.LOST, Cause.REJECTED):
        reason += f" Its log ends: {log_tail}"
    return _fail_or_retry(task, recipe, cause, reason, now, now)


def _presumed_code(task: Task, word: Word) -> int | None:
    """squeue, for one, gives no exit codes. The cause then tells how a command that had started was ended."""
    if not task.started_at:
        return None
    if word.cause is Cause.OUT_OF_MEMORY:
        return 137
    return 143 if task.cancel or word.cancelled or word.cause in (Cause.TIMEOUT, Cause.PREEMPTED) else 255


def failed(task: Task, cause: Cause, reason: str, at: float) -> Task:
    return _final(task, State.FAILED, cause, reason, at)


def vanished(task: Task, now: float) -> Task:
    return replace(failed(task, Cause.LOST, "Its workspace is gone, so its fate cannot be known.", now), lingering=True)


def cancelled(task: Task, at: float) -> Task:
    reason = (
        "Cancelled on request."
        if task.cancel or task.state is State.WAITING
        else "Removed from the scheduler by someone else, or by a node that could not launch it. Try `orch retry`."
    )
    return _final(task, State.CANCELLED, None, reason, at)


def skipped(task: Task, now: float) -> Task:
    return replace(_final(task, State.SUCCEEDED, None, "Skipped: an earlier task made its output.", now), exit_code=0)


def back_to_waiting(task: Task, reason: str) -> Task:
    """The same attempt, which never reached a node."""
    return Task(
        attempt=task.attempt,
        recipe=task.recipe,
        memory_step=task.memory_step,
        time_step=task.time_step,
        retries_used=task.retries_used,
        mishaps=task.mishaps,
        past=task.past,
        reason=reason,
    )


def revived(task: Task, position: int, recipe: int | None) -> Task:
    """For `orch retry`: a failed or cancelled task with its budgets made whole, and perhaps a new recipe."""
    waiting = _next_attempt(task, position, "") if task.token else back_to_waiting(task, "")
    waiting = replace(waiting, retries_used=0, mishaps=0)
    return waiting if recipe is None else replace(waiting, recipe=recipe, memory_step=0, time_step=0)


def _final(task: Task, state: State, cause: Cause | None, reason: str, at: float) -> Task:
    return replace(
        task,
        state=state,
        cause=cause,
        reason=reason,
        ended_at=at,
        submitter=None,
        last_word=None,
        gone_at=None,
        not_before=None,
    )


def _next_attempt(task: Task, position: int | None, reason: str) -> Task:
    summary = Attempt(**{name: getattr(task, name) for name in Attempt.__struct_fields__})
    if position is not None:
        summary = replace(summary, native_id=task.native_id_at(position))
    return replace(back_to_waiting(task, reason), attempt=task.attempt + 1, past=(*task.past, summary))


def _fail_or_retry(task: Task, recipe: Recipe, cause: Cause, reason: str, ended_at: float, now: float) -> Task:
    task = failed(task, cause, reason, ended_at)
    # A portal takes the first end markers for the job's end. An allocation is replaced, not retried.
    if recipe.portal or recipe.runs_lanes or cause is Cause.REJECTED:
        return task
    used = task.retries_used
    wanted = not recipe.retry_on or cause in recipe.retry_on or f"exit:{task.exit_code}" in recipe.retry_on
    delay = min(3.0 ** min(used, 9), LONGEST_BACK_OFF_S)
    if cause is Cause.OUT_OF_MEMORY and task.memory_step < len(recipe.memory_ladder):
        changes, delay = {"memory_step": task.memory_step + 1, "retries_used": used + 1}, 1
    elif cause is Cause.TIMEOUT and task.time_step < len(recipe.time_ladder):
        changes, delay = {"time_step": task.time_step + 1, "retries_used": used + 1}, 1
    elif cause in _MISHAPS and task.mishaps < MISHAP_BUDGET:
        changes, delay = {"mishaps": task.mishaps + 1}, 3.0**task.mishaps
    elif wanted and used < recipe.retries:
        # Running into the time limit is progress, not a fault to back away from.
        changes, delay = {"retries_used": used + 1}, 1 if cause is Cause.TIMEOUT else delay
    else:
        return task
    why = f"Attempt {task.attempt} failed ({cause}); the next follows after {show_seconds(delay)}."
    return replace(_next_attempt(task, None, why), not_before=now + delay, **changes)


def _sentence(task: Task, recipe: Recipe, cause: Cause, word: Word | None) -> str:
    asked = recipe.resources_for(task)
    code = task.exit_code or 0
    said = f" The scheduler says: {word.reason.rstrip('.')}." if word and word.reason else ""
    match cause:
        case Cause.EXIT:
            hint = {126: " It is not executable.", 127: " That usually means a program was not found on the node."}
            return f"The command exited with code {code}.{hint.get(code, '')} Its stderr may say why."
        case Cause.SIGNAL:
            return f"The command was killed by {_signal_name(code - 128)}.{said}"
        case Cause.TIMEOUT:
            limit = f" of {show_seconds(asked.time_s)}" if asked.time_s else ""
            return f"It reached its time limit{limit}. Try a longer --time."
        case Cause.OUT_OF_MEMORY:
            limit = f" (it had {show_mib(asked.node_memory_mib)})" if asked.node_memory_mib else ""
            return f"It ran out of memory{limit}. Try a larger --mem."
        case Cause.NODE_FAILURE:
            return f"Its node{f' {task.node}' if task.node else ''} failed.{said} Try it again."
        case Cause.PREEMPTED:
            return f"It was preempted.{said} Try it again."
        case Cause.MISSING_OUTPUT:
            return "The command succeeded, but a file that --creates or --output names is missing."
        case Cause.REJECTED:
            return f"It cannot start.{said}"
    if task.started_at:
        return f"It is gone, and recorded no end: it was killed outright, or its disk was full.{said}"
    return f"It is gone, and never reported a start. Check that nodes can write to its workspace (orch doctor).{said}"


def _signal_name(number: int) -> str:
    return Signals(number).name if number in list(Signals) else f"signal {number}"
