"""What can be seen of an attempt from outside."""

from enum import StrEnum

from msgspec import Struct

from orchestrator.core.states import Word


class Claim(Struct, frozen=True, gc=False):
    """The right to run an attempt, which only one party can win."""

    void: bool = False  # we won it, so the attempt can never start
    started_at: float | None = None  # None while the winner has yet to write its line
    native_id: str | None = None  # in the job's own word: shown, never acted on
    node: str | None = None


class Why(StrEnum):
    """The job file's view of an end."""

    EXIT = "exit"
    STOPPED = "stopped"  # the job file itself was told to stop, and does not know by whom
    TIMEOUT = "timeout"
    OUT_OF_MEMORY = "out_of_memory"
    MISSING_OUTPUT = "missing_output"
    UNFIT = "unfit"  # the node fails a constraint
    REQUEUED = "requeued"


class End(Struct, frozen=True, gc=False):
    code: int
    why: Why = Why.EXIT
    warned: bool = False  # the signal before the time limit had been sent
    at: float | None = None
    cpu_s: float | None = None
    peak_mib: int | None = None


class Evidence(Struct, kw_only=True, gc=False):
    """The markers are read after the scheduler's word was had."""

    word: Word | None = None
    notice: Word | None = None  # from the scheduler's lines in the job's log
    claim: Claim | None = None
    end: End | None = None
    log_tail: str = ""
    vanished: bool = False  # the directory that should hold the claim is gone
    submitter_alive: bool = False
    scheduled: bool = False  # a scheduler may have more to say, and files may arrive late
    grace: float = 0
