"""What the engine needs of a back end."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Protocol

from msgspec import Struct

from orchestrator.backends.dialect import Request
from orchestrator.core.job import Member, Recipe
from orchestrator.core.profile import Profile
from orchestrator.core.resources import Resources
from orchestrator.core.states import Outcome, Word
from orchestrator.store import markers
from orchestrator.system.removal import remove_tree


class Traits(Struct, frozen=True, kw_only=True):
    """How the job file must be written."""

    suffix: str = ".sh"
    own_id: str = ""  # see Dialect
    own_index: str | None = None
    own_element_id: str | None = None
    first_index: int = 0
    ending_signals: tuple[str, ...] = ()
    kills_outright: bool = False
    throttles: bool = False
    expresses: frozenset[str] = frozenset()
    scheduled: bool = False  # a scheduler polices memory and clears up processes
    nearby: bool = False  # jobs run on this very machine: queries are free and files are never late
    presets: dict[str, str] = {}  # variables of the job file that it would otherwise have to find out


class Capacity(Struct, frozen=True):
    """One machine, where we share out CPUs and memory ourselves."""

    cpus: int
    memory_mib: int | None = None


class Staging(Struct, frozen=True):
    """What must cross to and from a place that does not share our file system. All paths are ours."""

    directory: str  # of the launch
    files: Sequence[str]  # the job file, then what it reads
    members: Sequence[Member]
    recipe: Recipe


class Doorbell(Protocol):
    def drain(self) -> None:
        """Reads the doorbell directory now."""

    def ended(self, job_id: int, position: int) -> None:
        """Has a task looked at, as if its job file had rung."""


class Backend(ABC):
    """`query`, `find`, `cancel` and `void` raise UnreachableError when they get no answer."""

    traits = Traits()
    submissions_at_once = 8
    tells_ends = False  # whether it reports each end to the doorbell by itself, just now

    def __init__(self, profile: Profile, environment: Mapping[str, str], scratch: str) -> None:
        self.profile = profile
        self.environment = environment  # for the scheduler's clients: that of the newest job
        self.scratch = scratch  # a private directory for this back end's own files; it may not exist yet
        self.remarks: list[str] = []  # for the daemon's log; they are taken after each query

    @abstractmethod
    async def submit(
        self, request: Request, environment: Mapping[str, str], staging: Staging, host: str | None
    ) -> Outcome:
        """`host` is one of `capacity()`, if that has any."""

    @abstractmethod
    async def query(self, tokens: Mapping[str, str]) -> dict[str, Word]:
        """Takes native ids with their tokens. An id that is left out is surely gone."""

    @abstractmethod
    async def find(self, token: str, host: str | None) -> str | None: ...

    @abstractmethod
    async def cancel(self, tokens: Mapping[str, str]) -> None:
        """Takes native ids with their tokens."""

    def header(self, request: Request) -> str:
        """The job file's directives. Raises UsageError for what this back end can never give."""
        return ""

    def check(self, resources: Resources) -> None:
        """Raises UsageError for what this back end can never give."""
        return

    def element(self, native_id: str, index: int) -> str:
        """The id of an array's element."""
        return f"{native_id}[{index}]"

    def element_log(self, log: str, slot: int) -> str:
        """Where an array's element has the scheduler's log. Slots count from 0."""
        return f"{log}.{slot + self.traits.first_index}"

    def explain(self, log: str) -> Word | None:
        return None

    def capacity(self) -> Mapping[str, Capacity] | None:
        """The hosts that can take jobs just now; None where a scheduler keeps the queue."""
        return None

    def outage(self) -> str:
        """Why hosts are missing from `capacity()`."""
        return ""

    def open_round(self, token: str, staging: Staging) -> None:
        """Tells of a packed sweep's launch. It is never submitted: allocations that name its directory run it."""
        return

    def host_of_round(self, directory: str) -> str | None:
        """The only host that can run a round's allocations, if it matters."""
        return None

    def there(self, path: str) -> str:
        """Where jobs see one of our paths."""
        return path

    async def void(self, claims: Sequence[str], host: str | None) -> None:
        """Tries to win these claims. Afterwards each can be read here, whoever won it."""
        markers.void(claims)

    async def stop(self, claims: Sequence[str], host: str | None) -> None:
        """Asks the job files that hold these claims to end their tasks."""
        markers.request_stop(claims)

    async def discard(self, directory: str) -> None:
        """Removes the files of a launch that is over. A late copy of its job file then finds nothing to claim."""
        # Out of reach first, or a late copy could claim a slot whose claim has just been removed.
        aside = f"{directory.removesuffix('.spent')}.spent"
        with suppress(OSError):
            os.rename(directory, aside)
        await remove_tree(aside)

    async def serve(self, doorbell: Doorbell) -> None:
        """Runs beside the daemon. It may use the doorbell when it knows of news."""
        return
