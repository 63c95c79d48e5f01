"""Finding the job that a user means: by id, `ID.INDEX`, name or `last`."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator

from msgspec import Struct

from orchestrator.core.errors import UsageError, closest
from orchestrator.core.job import Job, Task
from orchestrator.core.states import State
from orchestrator.store.home import Home
from orchestrator.store.journal import DamagedError, NoSuchJobError, line_at, read_header
from orchestrator.store.ledger import Ledger, codes_of

_MOST_HINTS = 1000


class Target(Struct, frozen=True):
    """A whole job, or one task of a sweep."""

    ledger: Ledger
    position: int | None = None

    @property
    def id(self) -> str:
        return str(self.ledger.job.id) if self.position is None else self.ledger.job.task_id(self.position)

    @property
    def is_sweep(self) -> bool:
        return self.position is None and self.ledger.job.is_sweep

    @property
    def state(self) -> State:
        return self.ledger.state if self.position is None else self.ledger.state_at(self.position)

    @property
    def bounds(self) -> tuple[int, int]:
        return (0, len(self.ledger.codes)) if self.position is None else (self.position, self.position + 1)

    @property
    def task(self) -> Task:
        """Not for a sweep as a whole."""
        return self.ledger.task(self.position or 0)

    def count(self, *states: State) -> int:
        """How many of its tasks are in these."""
        return self.ledger.count(*states) if self.is_sweep else int(self.state in states)

    def tasks(self, states: Collection[State] = tuple(State)) -> Iterator[tuple[int, Task]]:
        """Those in `states`, in order, each with its position."""
        for first, stop, task in self.ledger.runs(codes_of(states), *self.bounds):
            for position in range(first, stop):
                yield position, task


def newest_first(home: Home, on_damage: Callable[[DamagedError], None] | None = None) -> Iterator[Ledger]:
    return readable(home, home.ids_newest_first(), on_damage)


def readable(
    home: Home, job_ids: Iterable[int], on_damage: Callable[[DamagedError], None] | None = None
) -> Iterator[Ledger]:
    for job_id in job_ids:
        try:
            yield Ledger(home, job_id)
        except NoSuchJobError:
            continue
        except DamagedError as error:
            if on_damage:
                on_damage(error)


def headers(home: Home, job_ids: Iterable[int]) -> Iterator[Job]:
    """What was asked for, without the replay of each journal. Jobs that cannot be read are left out."""
    for job_id in job_ids:
        # A journal may move from either place to the other meanwhile.
        for locate in (home.settled_path, home.active_path, home.settled_path):
            if (job := _header(locate(job_id))) and job.id == job_id:
                yield job
                break


def _header(path: str) -> Job | None:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError, PermissionError:
        return None
    try:
        return read_header(line_at(descriptor, 0), "job", Job)
    except ValueError, LookupError, TypeError, RecursionError, IsADirectoryError:
        return None
    finally:
        os.close(descriptor)


def resolve(home: Home, reference: str, loaded: dict[int, Ledger] | None = None) -> Target:
    """`loaded` lets the tasks of one sweep share its ledger."""
    loaded = {} if loaded is None else loaded
    found = re.fullmatch(r"(?s)(.*?)(?:\.(\d{1,18}))?", reference.strip())
    assert found
    stem, index = found[1], found[2]
    if not stem:
        raise UsageError("the job's id is empty. Did the command that should have printed it fail?")
    if re.fullmatch(r"[0-9]{1,18}", stem):
        ledger = loaded.get(int(stem)) or Ledger(home, int(stem))
    else:
        ledger = _by_name(home, reference.strip(), stem)
        index = None if ledger.job.name == reference.strip() else index
    ledger = loaded.setdefault(ledger.job.id, ledger)
    if index is None:
        return Target(ledger)
    if (position := ledger.job.position(int(index))) is None:
        raise NoSuchJobError(f"job {ledger.job.id} has no task {index}.")
    return Target(ledger, position)


def _by_name(home: Home, whole: str, stem: str) -> Ledger:
    names = {"last"}
    for job in headers(home, home.ids_newest_first()):
        if not job.serves and (stem == "last" or job.name == whole or (job.name == stem and job.is_sweep)):
            return Ledger(home, job.id)
        if len(names) < _MOST_HINTS:
            names.add(job.name)
    hint = closest(stem, names - {stem})
    raise NoSuchJobError(
        f"there is no job {whole!r}. " + (f"Did you mean {hint!r}?" if hint else "`orch ls` lists the jobs.")
    )
