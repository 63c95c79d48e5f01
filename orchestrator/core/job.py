"""What was asked for (`Job`, `Recipe`) and how far it has come (`Task`). A plain job is a sweep of one task."""

from collections.abc import Callable, Sequence
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from orchestrator.core.profile import Profile
from orchestrator.core.resources import Resources
from orchestrator.core.states import Cause, State, Word

SHARD = 1000


class Packing(Struct, frozen=True):
    allocations: int
    lanes: int | None = None
    time_s: int | None = None


class Recipe(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """All that like jobs have in common."""

    profile: Profile
    site: str  # jobs with the same site share queries and limits
    environment: str  # a digest of the Environment
    umask: int
    resources: Resources
    shell: bool = False
    setup: tuple[str, ...] = ()
    container: str | None = None
    launcher: tuple[str, ...] = ()
    signal: tuple[str, int] | None = None  # its name, and the seconds before the time limit
    retries: int = 0
    retry_on: tuple[str, ...] = ()
    memory_ladder: tuple[int, ...] = ()  # the steps above `resources`
    time_ladder: tuple[int, ...] = ()
    max_running: int | None = None
    packing: Packing | None = None
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    portal: bool = False
    runs_lanes: bool = False

    def resources_for(self, task: Task) -> Resources:
        resources = self.resources
        if task.memory_step:
            field = "memory_per_cpu_mib" if resources.memory_per_cpu_mib else "memory_mib"
            resources = replace(resources, **{field: self.memory_ladder[task.memory_step - 1]})
        if task.time_step:
            resources = replace(resources, time_s=self.time_ladder[task.time_step - 1])
        return resources


class Environment(Struct, frozen=True):
    inherited: dict[str, str]
    given: dict[str, str]  # by --env: these win over all else


class Job(Struct, frozen=True, omit_defaults=True, kw_only=True, gc=False):
    id: int
    name: str
    command: tuple[str, ...]
    cwd: str
    workspace: str
    created_at: float
    after: tuple[str, ...] = ()
    after_any: tuple[str, ...] = ()
    after_each: tuple[str, ...] = ()
    creates: str | None = None
    spans: tuple[tuple[int, int, int], ...] = ()  # a sweep's indices, as ranges; a task's position counts along them
    columns: tuple[str, ...] = ()
    row_blocks: tuple[int, ...] = ()  # where each block begins in the file of rows
    submitter: str | None = None  # the startJob process, which alone makes a portal job's first attempt
    serves: int | None = None  # of an allocation: the packed sweep that it works for
    lanes_directory: str | None = None

    @property
    def is_sweep(self) -> bool:
        return bool(self.spans)

    @property
    def size(self) -> int:
        return sum(len(range(*span)) for span in self.spans) or 1

    def index(self, position: int) -> int:
        for start, stop, step in self.spans:
            index = start + position * step
            if index < stop:
                return index
            position -= len(range(start, stop, step))
        return 0

    def position(self, index: int) -> int | None:
        before = 0
        for span in self.spans:
            indices = range(*span)
            if index in indices:
                return before + indices.index(index)
            before += len(indices)
        return None

    def task_id(self, position: int) -> str:
        return f"{self.id}.{self.index(position)}" if self.spans else str(self.id)

    def task_workspace(self, position: int) -> str:
        return f"{self.workspace}/{position // SHARD}/{self.index(position)}" if self.spans else self.workspace


class Travel(StrEnum):
    """How an attempt reaches its node."""

    ALONE = "alone"
    ARRAY = "array"
    PACKED = "packed"


class Answer(StrEnum):
    """What is known of a submission that brought no native id."""

    REFUSED = "refused"
    DEFERRED = "deferred"
    UNKNOWN = "unknown"
    NOT_FOUND = "not_found"
    TWIN = "twin"  # the native id is the claim's own word: it is watched, but never cancelled


class Attempt(Struct, frozen=True, omit_defaults=True, kw_only=True, gc=False):
    attempt: int = 1
    native_id: str | None = None
    node: str | None = None
    cause: Cause | None = None
    reason: str = ""
    exit_code: int | None = None
    submitted_at: float | None = None
    started_at: float | None = None
    ended_at: float | None = None
    cpu_s: float | None = None
    peak_mib: int | None = None


class Task(Attempt, frozen=True, omit_defaults=True, kw_only=True, gc=False):
    """The current attempt. It does not know its position, so neighbours in a sweep can share one record."""

    state: State = State.WAITING
    recipe: int = 0  # which of the job's recipes: `orch retry` can add one
    memory_step: int = 0
    time_step: int = 0
    retries_used: int = 0
    mishaps: int = 0  # preemptions and node failures
    past: tuple[Attempt, ...] = ()
    not_before: float | None = None

    token: str | None = None
    travel: Travel = Travel.ALONE
    launch_directory: str | None = None  # holds the claim, if the workspace does not
    first_slot: int = 0  # a task's slot in its launch is its position plus this
    element_id: tuple[str, int, str] | None = None  # an element's native id: before, number of slot 0, after
    host: str | None = None  # where we placed it, on back ends without a scheduler
    submitter: str | None = None  # the process that is talking to the scheduler
    answer: Answer | None = None
    last_word: Word | None = None
    gone_at: float | None = None  # since when we have waited for late markers

    cancel: bool = False
    lingering: bool = False  # it can no longer run, but the scheduler may still list it

    @property
    def is_written_off(self) -> bool:
        """Its claim may have been voided, so only the claim can now say that it was submitted."""
        return self.state is State.SUBMITTING and self.answer in (Answer.NOT_FOUND, Answer.REFUSED, Answer.DEFERRED)

    def native_id_at(self, position: int) -> str | None:
        if self.element_id is None:
            return self.native_id
        before, first, after = self.element_id
        return f"{before}{first + position + self.first_slot}{after}"


FRESH = Task()


class Member(Struct, frozen=True):
    """Neighbouring tasks of one job in a launch."""

    job: Job
    first: int
    stop: int
    task: Task
    row: Callable[[int], Sequence[str]]


def run_mark(token: str) -> str:
    """The variable that every process of a launch inherits, by which strays are found."""
    return f"ORCH_RUN_{token.rpartition('-')[2]}"
