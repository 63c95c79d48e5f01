"""The format of a job's journal.

It is one file of JSON lines: the job, its recipe, its environment, then entries. It is only ever appended to,
under a lock that is held for an instant, so any process may change any job. It lies in `active/` until the job has
ended and its events are out, then in `settled/`.
"""

import json
import os
from collections.abc import Iterable
from functools import lru_cache

import msgspec
from msgspec import Struct

from orchestrator.core.errors import OrchError
from orchestrator.core.job import Environment, Job, Recipe, Task
from orchestrator.core.states import State
from orchestrator.store.home import Home
from orchestrator.system import files

RECIPE_LINE, ENVIRONMENT_LINE = b'{"recipe":', b'{"environment":'


class NoSuchJobError(OrchError):
    pass


class DamagedError(OrchError):
    pass


class Allocation(Struct, frozen=True, omit_defaults=True):
    """A job that runs lanes for one launch of a packed sweep."""

    token: str
    job: int | None = None  # None closes the launch
    unclaimed: int = 0  # tasks, when it was asked for
    recipe: int = 0  # of the round, in the entry that opens it


class Entry(Struct, frozen=True, omit_defaults=True, gc=False):
    at: float
    task: Task | None = None  # the new record of `count` tasks from position `first`, which all had one record before
    first: int = 0
    count: int = 1
    note: str | None = None  # why tasks that have no reason of their own wait
    allocation: Allocation | None = None
    settled: bool = False  # all events up to here are out


class Edit(Struct, frozen=True, gc=False):
    """A wish to change the record of the tasks from `first` up to `stop`."""

    first: int
    stop: int
    old: Task
    new: Task


class Change(Struct, frozen=True, gc=False):
    """An entry as it was applied."""

    offset: int
    entry: Entry
    old: Task
    job_was: State
    job_is: State


decode_entry = msgspec.json.Decoder(Entry).decode
encode_entry = msgspec.json.Encoder().encode


def header_line(key: str, value: object) -> bytes:
    # The standard library's JSON keeps bytes that are not UTF-8, which arguments and paths may hold.
    return json.dumps({key: msgspec.to_builtins(value)}, separators=(",", ":")).encode() + b"\n"


def read_header[T](line: bytes, key: str, kind: type[T]) -> T:
    return msgspec.convert(json.loads(line)[key], kind)


@lru_cache(maxsize=256)
def shared_recipe(line: bytes) -> tuple[Recipe]:
    """Most ledgers have one recipe, so they can share the tuple too."""
    return (read_header(line, "recipe", Recipe),)


def entries_for(edits: Iterable[Edit], now: float) -> list[Entry]:
    """Joins neighbours that change alike."""
    joined: list[Edit] = []
    for edit in edits:
        last = joined[-1] if joined else None
        if last and last.stop == edit.first and last.new == edit.new and last.old == edit.old:
            joined[-1] = Edit(last.first, edit.stop, edit.old, edit.new)
        else:
            joined.append(edit)
    return [Entry(now, edit.new, edit.first, edit.stop - edit.first) for edit in joined]


def line_at(descriptor: int, offset: int) -> bytes:
    size = 1024
    while b"\n" not in (data := os.pread(descriptor, size, offset)) and len(data) == size:
        size *= 8
    return data.partition(b"\n")[0]


def create_journal(home: Home, job: Job, recipe_lines: bytes, *, durable: bool = True) -> None:
    """From the moment this returns, the job is never lost. `recipe_lines` comes from `recipe_lines()`."""
    files.replace(home.active_path(job.id), header_line("job", job) + recipe_lines, durable=durable)


def recipe_lines(recipe: Recipe, environment: Environment) -> bytes:
    return header_line("recipe", recipe) + header_line("environment", environment)
