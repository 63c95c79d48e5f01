"""What a batch scheduler must tell the shared code. A dialect does no I/O: it yields commands and reads replies."""

import re
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from typing import ClassVar

from msgspec import Struct

from orchestrator.core.errors import OrchError, UsageError, suggest
from orchestrator.core.profile import Profile
from orchestrator.core.resources import Resources
from orchestrator.core.states import Deferred, Outcome, Phase, Refused, Unknown, Word
from orchestrator.core.text import quote
from orchestrator.system.commands import NOT_FOUND, Reply

NEEDS_A_PERSON = "(it will not start until a person acts)"
RENAMED = Word(Phase.UNKNOWN, "The job with its id has another name: it was renamed, or the id was given out again.")


class Call(Struct, frozen=True):
    argv: Sequence[str]
    stdin: str = ""
    env: Mapping[str, str | None] = {}  # None removes a variable
    cwd: str | None = None


type Talk[T] = Generator[Call, Reply, T]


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
    own_element_id: ClassVar[str | None] = None  # likewise what `element` gives, where that differs from own_id
    first_index: ClassVar[int] = 0
    ending_signals: ClassVar[tuple[str, ...]] = ()  # those besides TERM and KILL with which it ends a job
    kills_outright: ClassVar[bool] = False  # whether a cancel or the time limit comes as KILL, with no TERM before it
    throttles: ClassVar[bool] = False  # whether an array can be told how many elements may run at once
    expresses: ClassVar[frozenset[str]] = frozenset()  # those of disk, cpu-speed and arch that have a directive
    reserved: ClassVar[str | None] = None  # matches raw directives that would rename a job or reshape its array
    option_names: ClassVar[tuple[str, ...]] = ()  # what the profile's `options` may hold

    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self.remarks: list[str] = []  # see Backend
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
    def listed(self, tokens: Mapping[str, str]) -> Talk[dict[str, Word]]:
        """Takes native ids (for arrays, of elements) with their tokens, and looks in the queue.

        An id that is not there is left out. One whose job lacks the token is left out too, or is RENAMED.
        """

    def history(self, tokens: Mapping[str, str]) -> Talk[dict[str, Word]]:
        """Likewise for jobs that the queue has let go, where a separate and slower record explains their ends."""
        yield from ()
        return {}

    @abstractmethod
    def find(self, token: str) -> Talk[str | None]:
        """The id that `submit` would have given."""

    @abstractmethod
    def remove(self, native_ids: Sequence[str]) -> Talk[None]:
        """A job that is already gone is no error."""

    def query(self, tokens: Mapping[str, str]) -> Talk[dict[str, Word]]:
        words = yield from self.listed(tokens)
        if gone := {native_id: token for native_id, token in tokens.items() if native_id not in words}:
            words |= yield from self.history(gone)
        return words

    def cancel(self, tokens: Mapping[str, str]) -> Talk[None]:
        """Ids are given out again, so only those whose jobs still bear our tokens are removed."""
        words = yield from self.listed(tokens)
        yield from self.remove([i for i, word in words.items() if word.phase is not Phase.ENDED and word != RENAMED])

    def element(self, native_id: str, index: int) -> str:
        """The id of one element of an array."""
        return f"{native_id}[{index}]"

    def element_log(self, log: str, index: int) -> str:
        """Where one element of an array has its log. `index` is as in `element`."""
        return f"{log}.{index}"

    def explain(self, log: str) -> Word | None:
        """Reads the end of a job's log for the scheduler's notice that it is ending the job.

        The phase is ENDED if the notice means that the job's processes are dead, else RUNNING.
        """
        return None

    def directives(self, resources: Resources, request: Request | None = None) -> list[str]:
        """All of them, without the prefix. Raw ones come last, so that they win."""
        for line in resources.directives:
            if self.reserved and re.search(self.reserved, line):
                raise UsageError(f"the directive {line!r} sets what Orch needs to follow the job. Leave it out.")
        lines = [
            *(self.job_directives(request) if request else ()),
            *(text for key, text in self.resource_directives(resources) if key not in resources.omit),
            *resources.directives,
        ]
        for line in lines:
            if "\n" in line or "\r" in line:
                raise UsageError(f"a directive cannot hold a line break: {line!r}")
        return lines

    def launcher(self, request: Request, line: str = "exec {}") -> str:
        """A script that only starts the job file, for schedulers that search all of a script for directives."""
        path = quote(request.script).replace("\n", "\n''")
        return f"#!/bin/sh\n{self.header(request.resources, request)}{line.format(path)}\n"

    def option(self, name: str, default: str = "", choices: Sequence[str] = ()) -> str:
        value = self.profile.options.get(name, default)
        if choices and value.lower() not in choices:
            raise OrchError(f"backends.{self.profile.name}.options.{name} is {value!r}. {suggest(value, choices)}")
        return value.lower() if choices else value

    def inexpressible(self, what: str, remedy: str = "Ask for it with --directive, as your site does.") -> UsageError:
        return UsageError(f"{self.profile.type} has no standard way to ask for {what}. {remedy}")

    def header(self, resources: Resources, request: Request | None = None) -> str:
        return "".join(f"{self.prefix} {line}\n" for line in self.directives(resources, request))


def unaccepted(reply: Reply, *, full: Sequence[str], unsure: Sequence[str], too_large: Sequence[str] = ()) -> Outcome:
    """Sorts a reply that held no job id by the phrases in it. Only a clear complaint counts as a refusal."""
    text = (reply.stderr + reply.stdout).lower()
    if reply.exit_code == NOT_FOUND:
        return Refused(reply.words)
    if not reply.exit_code or not text.strip():
        return Unknown(reply.words)
    if any(phrase in text for phrase in too_large):
        return Deferred(reply.words, too_large=True)
    if any(phrase in text for phrase in full):
        return Deferred(reply.words)
    if any(phrase in text for phrase in unsure):
        return Unknown(reply.words)
    return Refused(reply.words)


def answered(reply: Reply) -> str:
    """The output of a command that must succeed."""
    # A site's wrapper may hide the exit code.
    if reply.exit_code != 0 or (not reply.stdout and re.search("(?i)error:|cannot connect", reply.stderr)):
        raise UnreachableError(reply.words)
    return reply.stdout


def chunks[T](items: Sequence[T], size: int = 1000) -> Iterator[Sequence[T]]:
    """Keeps a command line below the system's limit."""
    return (items[start : start + size] for start in range(0, len(items), size))


def complete(reply: Reply, harmless: str) -> str:
    """The output of a command that may fail only with complaints that match `harmless`, such as a job being gone."""
    complaints = [line for line in (reply.stderr.strip() or reply.stdout).splitlines() if line.strip()]
    if reply.exit_code and complaints and all(re.search(harmless, line) for line in complaints):
        return reply.stdout
    return answered(reply)


def as_user(command: str, env: Mapping[str, str | None] = {}) -> Call:
    """Runs a line of sh in which `$user` is the account's name, wherever the scheduler's clients run."""
    return Call(["sh", "-c", f"user=$(id -un) && exec {command}"], env=env)


def plain(value: str, what: str) -> str:
    """A name that needs no quoting in any scheduler's directives, and cannot pass for a second request."""
    if not re.fullmatch(r"[\w.@/+][\w.@/+-]*", value, re.ASCII):
        raise UsageError(f"{value!r} is not a valid {what}: use letters, digits and . _ - + @ /")
    return value


def spans(native_ids: Iterable[str]) -> list[tuple[str, int, int]]:
    """Joins elements such as `7[1]` or `7.1` into runs: (job, first, last). A plain job gives (job, 0, 0)."""
    found: list[tuple[str, int, int]] = []
    numbers = (re.findall(r"\d+", native_id) for native_id in native_ids)
    for job, index in sorted((job, int(index[0]) if index else 0) for job, *index in numbers):
        first = found.pop()[1] if found and found[-1][::2] == (job, index - 1) else index
        found.append((job, first, index))
    return found


def expand(ranges: str) -> Iterator[int]:
    """The numbers in a list such as `1,3-9:2`."""
    for first, last, step in re.findall(r"(\d+)(?:-(\d+)(?::(\d+))?)?", ranges):
        yield from range(int(first), int(last or first) + 1, int(step or 1))


def tame(path: str, punctuation: str) -> bool:
    """Whether a path holds nothing that a scheduler would expand or choke on.

    A job whose log has any other path goes without one, and the scheduler's history alone explains its end.
    """
    return re.fullmatch(rf"[\w{re.escape('./+@=-' + punctuation)}]+", path, re.ASCII) is not None
