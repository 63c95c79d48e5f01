"""The life cycle of a task, as one pure function of what is seen now. Calling it again does no harm."""

import re
from enum import Enum, auto

from msgspec.structs import replace

from orchestrator.core import verdicts
from orchestrator.core.evidence import Evidence, Why
from orchestrator.core.job import Answer, Recipe, Task, Travel
from orchestrator.core.states import ABSENT, FINAL, Cause, Phase, State, Word


class Action(Enum):
    FIND = auto()  # ask the scheduler for the token
    VOID = auto()  # try to win the claim
    CANCEL = auto()
    LOOK_AGAIN = auto()


Step = tuple[Task, tuple[Action, ...]]


def advance(task: Task, recipe: Recipe, seen: Evidence, now: float) -> Step:
    if task.state in FINAL:
        return task, (Action.CANCEL,) if task.lingering else ()
    if task.state is State.WAITING:
        return task, ()
    if task.state is State.SUBMITTING:
        return _submitting(task, recipe, seen, now)
    word = _word(task, seen)
    if seen.end:
        return _ended(task, recipe, seen, word, now)
    if task.state is State.RUNNING or (seen.claim and not seen.claim.void):
        return _started(_running(task, seen), recipe, seen, word, now)
    return _unstarted(task, recipe, seen, word, now)


def request_cancel(task: Task, now: float) -> Task:
    if task.state in FINAL:
        return task
    return verdicts.cancelled(task, now) if task.state is State.WAITING else replace(task, cancel=True)


def _submitting(task: Task, recipe: Recipe, seen: Evidence, now: float) -> Step:
    if seen.submitter_alive:
        return task, ()
    claim = seen.claim
    if claim and claim.void:
        return _not_submitted(task, recipe, now), ()
    if seen.vanished:
        return verdicts.vanished(task, now), ()
    unsure = task.answer in (None, Answer.UNKNOWN)
    if claim or seen.end:
        # A search that found nothing may have come before a slow submission arrived, so it is made again.
        adopted = replace(task, state=State.QUEUED, submitter=None, answer=Answer.UNKNOWN, reason="")
        return advance(adopted, recipe, seen, now)
    return task, (Action.FIND,) if unsure and not task.cancel else (Action.VOID,)


def _not_submitted(task: Task, recipe: Recipe, now: float) -> Task:
    if task.cancel:
        return replace(verdicts.cancelled(task, now), lingering=task.answer in (None, Answer.UNKNOWN))
    reason = task.reason or "The process that was submitting it died."
    if task.answer is Answer.REFUSED or (recipe.portal and task.attempt == 1):
        return verdicts.failed(task, Cause.REJECTED, reason, now)
    return verdicts.back_to_waiting(task, reason)


def _word(task: Task, seen: Evidence) -> Word | None:
    """The weightiest thing that the scheduler has said."""
    if seen.notice and seen.notice.phase is Phase.ENDED:
        return seen.notice
    word = ABSENT if task.answer is Answer.NOT_FOUND else seen.word
    # A scheduler forgets its reasons sooner than we do.
    if task.last_word and (word is None or (word.phase is Phase.ENDED and not word.cause)):
        word = task.last_word if word is None else replace(task.last_word, phase=Phase.ENDED)
    if word and seen.notice and not word.cause:
        return replace(seen.notice, phase=word.phase, exit_code=word.exit_code)
    return word


def _running(task: Task, seen: Evidence) -> Task:
    claim = seen.claim
    if task.started_at or not claim or not claim.started_at:
        return task
    native_id = claim.native_id if task.travel is Travel.PACKED else task.native_id
    return replace(
        task, state=State.RUNNING, reason="", started_at=claim.started_at, node=claim.node, native_id=native_id
    )


def _ended(task: Task, recipe: Recipe, seen: Evidence, word: Word | None, now: float) -> Step:
    assert seen.end
    task = _running(task, seen)
    # What became of a lane afterwards says nothing about a task that it saw to its end.
    word = None if task.travel is Travel.PACKED else word or seen.notice
    explained = word and (word.cause or word.cancelled or word.phase is Phase.ENDED)
    if seen.end.why is Why.STOPPED and seen.scheduled and not (explained or task.cancel):
        task = replace(task, gone_at=task.gone_at or now)
        # The scheduler knows why. It may be slow to let the job go, and the next query slow to return.
        if now - (task.gone_at or now) < recipe.profile.status_interval + recipe.profile.command_timeout + seen.grace:
            return task, (Action.LOOK_AGAIN,)
    if task.native_id is None and seen.claim:
        task = replace(task, native_id=seen.claim.native_id)
    return verdicts.from_end(task, recipe, seen.end, word, now), ()


def _started(task: Task, recipe: Recipe, seen: Evidence, word: Word | None, now: float) -> Step:
    if word is None and task.answer is Answer.UNKNOWN:
        return task, (Action.FIND,)
    if word and word.phase is Phase.STUCK:
        return replace(task, last_word=word, reason=word.reason), (Action.CANCEL,)
    if not word or word.phase is not Phase.ENDED:
        return _listed(task, word), (Action.CANCEL,) if task.cancel else ()
    # Whatever ended the copy that lost the claim says nothing of the one that runs.
    if seen.scheduled and (twin := _twin(task, seen)):
        return replace(task, native_id=twin, answer=Answer.TWIN, last_word=None, gone_at=None, reason=""), ()
    task = _gone(task, word, now)
    # No late marker could change these.
    decided = word.cause in (Cause.OUT_OF_MEMORY, Cause.TIMEOUT) or (word.cancelled and task.cancel)
    if not decided and now - (task.gone_at or now) < seen.grace:
        return task, (Action.LOOK_AGAIN,)
    return verdicts.from_silence(task, recipe, word, seen.log_tail, now), ()


def _twin(task: Task, seen: Evidence) -> str | None:
    """A site's wrapper that repeats a submission makes two jobs, and the one that we know of may lose the claim."""
    if task.travel is not Travel.ALONE or task.answer or not seen.claim:
        return None
    ours, winner = (re.match(r"(\d+)(.*)", native_id or "") for native_id in (task.native_id, seen.claim.native_id))
    return winner[1] + ours[2] if ours and winner and ours[1] != winner[1] else None


def _unstarted(task: Task, recipe: Recipe, seen: Evidence, word: Word | None, now: float) -> Step:
    cannot_start = seen.claim is not None or seen.vanished
    if task.cancel:
        if not cannot_start:
            return task, (Action.VOID,)
        return replace(verdicts.cancelled(task, now), lingering=task.travel is not Travel.PACKED), (Action.CANCEL,)
    if not word or word.phase not in (Phase.ENDED, Phase.STUCK):
        if seen.claim and task.last_word:
            word = task.last_word
        else:
            return _listed(task, word), ()
    task = _gone(task, word, now)
    if seen.vanished:
        return verdicts.vanished(task, now), ()
    if cannot_start:
        ended = verdicts.from_silence(task, recipe, word, seen.log_tail, now)
        if word.phase is Phase.STUCK and ended.state in FINAL:
            return replace(ended, lingering=True), (Action.CANCEL,)
        return ended, ()
    if word.phase is Phase.STUCK or word.cause or word.cancelled or now - (task.gone_at or now) >= seen.grace:
        return task, (Action.VOID,)
    return task, (Action.LOOK_AGAIN,)


def _listed(task: Task, word: Word | None) -> Task:
    if word is None:
        return task
    # An older listing must not describe a job that has since started.
    reason = "" if word.phase is Phase.PENDING and task.state is State.RUNNING else word.reason
    if reason == task.reason and task.gone_at is None:
        return task
    return replace(task, reason=reason, gone_at=None, last_word=None)


def _gone(task: Task, word: Word, now: float) -> Task:
    if task.gone_at and task.last_word == word:
        return task
    reason = "The scheduler has let it go. Waiting for its markers to arrive."
    return replace(task, gone_at=task.gone_at or now, last_word=word, reason=reason)
