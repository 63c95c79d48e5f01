"""The words in which a job's fate is told, by us and by schedulers."""

from enum import StrEnum

from msgspec import Struct


class State(StrEnum):
    WAITING = "waiting"
    SUBMITTING = "submitting"
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


FINAL = frozenset({State.SUCCEEDED, State.FAILED, State.CANCELLED})
IN_FLIGHT = frozenset({State.SUBMITTING, State.QUEUED, State.RUNNING})


class Cause(StrEnum):
    EXIT = "exit"
    SIGNAL = "signal"
    TIMEOUT = "timeout"
    OUT_OF_MEMORY = "out_of_memory"
    NODE_FAILURE = "node_failure"
    PREEMPTED = "preempted"
    REJECTED = "rejected"
    DEPENDENCY = "dependency"
    MISSING_OUTPUT = "missing_output"
    LOST = "lost"


class Phase(StrEnum):
    PENDING = "pending"  # held jobs too, if they may yet be released
    RUNNING = "running"  # suspended and exiting jobs too: their processes may exist
    STUCK = "stuck"  # will never go on by itself: to be removed and failed
    ENDED = "ended"
    UNKNOWN = "unknown"  # its host cannot be reached, which says nothing about the job


class Word(Struct, frozen=True, omit_defaults=True, gc=False):
    """What a scheduler says of one job."""

    phase: Phase
    reason: str = ""  # in its own words; for a running job, only when something is amiss
    cause: Cause | None = None  # only where the scheduler itself ended the job, or never started it
    exit_code: int | None = None  # 128 + n for a signal
    cancelled: bool = False  # somebody removed it


ABSENT = Word(Phase.ENDED)


class Accepted(Struct, frozen=True):
    native_id: str


class Refused(Struct, frozen=True):
    """The scheduler does not have the job, and never will."""

    reason: str


class Deferred(Struct, frozen=True):
    """The scheduler surely does not have the job, but may take it later, or as smaller arrays."""

    reason: str
    too_large: bool = False  # the array is over the site's limit on size


class Unknown(Struct, frozen=True):
    """The scheduler may have the job."""

    reason: str


Outcome = Accepted | Refused | Deferred | Unknown
