"""What a batch scheduler must tell the shared code. A dialect does no I/O: it yields commands and reads replies."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import ClassVar, TypeVar

from msgspec import Struct

from orchestrator.core.errors import OrchError, UsageError, suggest
from orchestrator.core.profile import Profile
from orchestrator.core.resources import Resources
from orchestrator.core.states import Deferred, Outcome, Refused, Unknown, Word
from orchestrator.system.commands import NOT_FOUND, Reply

T = TypeVar("T")


class Call(Struct, frozen=True):
    argv: Sequence[str]
    stdin: str = ""
    env: Mapping[str, str | None] = {}  # None removes a variable
    cwd: str | None = None


Talk = Generator[Call, Reply, T]


class UnreachableError(OrchError):
    """The scheduler gave no usable answer. That says nothing about any job."""


class Request(Struct, frozen=True, kw_only=True):
    """One submission. Paths are as the scheduler sees them."""

    token: str  # unique, and valid as a job name everywhere
    script: str
    log: str  # for the scheduler's own output; an array's element adds `.` and its number
    resources: Resources
    size: int = 1  # more makes an array
    throttle: int | None = None
    bare_environment: bool = False  # none of the submitter's variables may reach the job

    @property
    def directory(self) -> str:
        return self.script.rpartition("/")[0]


class Dialect(ABC):
    """The job file carries the job's environment and enters its directory, so a dialect need see to neither."""

    suffix: ClassVar[str]  # of the job file
    prefix: ClassVar[str]  # of a directive
    program: ClassVar[str]  # on PATH wherever this scheduler is
    own_id: ClassVar[str]  # sh, within double quotes: the job's id, as it finds it on the node
    own_index: ClassVar[str | None] = None  # likewise its number in an array; None if there are no arrays
    first_index: ClassVar[int] = 0
    throttles: ClassVar[bool] = False  # whether an array can be told how many elements may run at once
    expresses: ClassVar[frozenset[str]] = frozenset()  # those of disk, cpu-speed and arch that have a directive
    option_names: ClassVar[tuple[str, ...]] = ()  # what the profile's `options` may hold

    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        for name in profile.options:
            if name not in self.option_names:
                raise OrchError(
                    f"backends.{profile.name}.options: unknown key {name}. {suggest(name, self.option_names)}"
                )

    @abstractmethod
    def resource_directives(self, resources: Resources) -> Iterator[tuple[str, str]]:
        """Pairs of a key from DIRECTIVE_KEYS and a directive. Raises UsageError for what cannot be asked."""

    @abstractmethod
    def job_directives(self, request: Request) -> Iterator[str]:
        """The name, the log and the array."""

    @abstractmethod
    def submit(self, request: Request) -> Talk[Outcome]: ...

    @abstractmethod
    def query(self, tokens: Mapping[str, str]) -> Talk[dict[str, Word]]:
        """Takes native ids (for arrays, of elements) with their tokens. Leaves out those that it does not know."""

    @abstractmethod
    def find(self, token: str) -> Talk[str | None]:
        """The id that `submit` would have given."""

    @abstractmethod
    def cancel(self, native_ids: Sequence[str]) -> Talk[None]:
        """A job that is already gone is no error."""

    def element(self, native_id: str, index: int) -> str:
        """The id of one element of an array."""
        return f"{native_id}[{index}]"

    def explain(self, log: str) -> Word | None:
        """Reads the end of a job's log for the scheduler's notice that it is ending the job.

        The phase is ENDED if the notice means that the job's processes are dead, else RUNNING.
        """
        return None

    def directives(self, resources: Resources, request: Request | None = None) -> list[str]:
        """All of them, without the prefix. Raw ones come last, so that they win."""
        lines = [
            *(self.job_directives(request) if request else ()),
            *(text for key, text in self.resource_directives(resources) if key not in resources.omit),
            *resources.directives,
        ]
        for line in lines:
            if "\n" in line or "\r" in line:
                raise UsageError(f"a directive cannot hold a line break: {line!r}")
        return lines

    def header(self, resources: Resources, request: Request | None = None) -> str:
        return "".join(f"{self.prefix} {line}\n" for line in self.directives(resources, request))


def unaccepted(reply: Reply, *, full: Sequence[str], unsure: Sequence[str], too_large: Sequence[str] = ()) -> Outcome:
    """Sorts a reply that held no job id by the phrases in it. Only a clear complaint counts as a refusal."""
    text = (reply.stderr + reply.stdout).lower()
    if reply.exit_code == NOT_FOUND:
        return Refused(reply.words)
    if any(phrase in text for phrase in too_large):
        return Deferred(reply.words, too_large=True)
    if any(phrase in text for phrase in full):
        return Deferred(reply.words)
    if not reply.exit_code or not text.strip() or any(phrase in text for phrase in unsure):
        return Unknown(reply.words)
    return Refused(reply.words)


def answered(reply: Reply) -> str:
    """The output of a command that must succeed."""
    if reply.exit_code != 0:
        raise UnreachableError(reply.words)
    return reply.stdout


def chunks(items: Sequence[T], size: int = 1000) -> Iterator[Sequence[T]]:
    """Keeps a command line below the system's limit."""
    return (items[start : start + size] for start in range(0, len(items), size))
