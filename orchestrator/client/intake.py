"""From options to jobs on record. Everything is checked before anything is stored."""

import os
import time
from _blake2 import blake2b  # hashlib would load OpenSSL, for a thirtieth of a submit's time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from orchestrator.client import references
from orchestrator.client.options import RECIPE_KEYS, Options, amend, flag, given_variables
from orchestrator.core import environments
from orchestrator.core.errors import OrchError, UsageError
from orchestrator.core.job import Environment, Job, Recipe
from orchestrator.core.profile import Profile
from orchestrator.core.resources import Resources
from orchestrator.store.config import Config
from orchestrator.store.home import Home
from orchestrator.store.journal import create_journal, header_line
from orchestrator.store.ledger import Ledger
from orchestrator.system import process
from orchestrator.system.entry import describe
lazy from orchestrator.client import sweeps
lazy from orchestrator.store.rows import save_rows

MAX_COMMAND_BYTES = 2**21  # Linux's usual limit on a command line
MAX_NAME = 200
_SWEEP_KEYS = ("array", "each", "table")


class Draft(Struct, frozen=True):
    """A job that has no id yet."""

    job: Job
    recipe: Recipe
    environment: Environment
    lines: bytes  # the recipe and the environment, as the journal holds them
    rows: Sequence[Sequence[str]] = ()


def _digest(data: bytes) -> str:
    return blake2b(data, digest_size=8).hexdigest()


def _umask() -> int:
    """Read without being set, which would disturb other threads."""
    return int(process.read_proc("self", "status").partition(b"Umask:")[2].split()[0], 8)


def placed(recipe: Recipe, profile: Profile, environment: Environment) -> Recipe:
    """`recipe` on a back end."""
    if profile.type == "local":
        profile = replace(profile, hosts=(process.hostname(),))
    locators = [] if profile.type == "local" else [environment.inherited.get(name) for name in environments.LOCATORS]
    return replace(recipe, profile=profile, site=_digest(header_line("site", [profile, locators])))


def with_lines(recipe: Recipe, environment: Environment, environment_line: bytes | None = None) -> tuple[Recipe, bytes]:
    environment_line = environment_line or header_line("environment", environment)
    recipe = replace(recipe, environment=_digest(environment_line))
    return recipe, header_line("recipe", recipe) + environment_line


def caller_recipe(profile: Profile) -> tuple[Recipe, Environment]:
    """A recipe that asks for nothing, with this process's environment and umask."""
    environment = Environment(environments.inheritable(os.environ, leaves_allocation=profile.type != "local"), {})
    blank = Recipe(profile=profile, site="", environment="", umask=_umask(), resources=Resources())
    return placed(blank, profile, environment), environment


class Intake:
    """Drafts jobs. What many of them share is worked out once."""

    def __init__(self, home: Home | None, config: Config) -> None:
        self._home = home
        self._config = config
        self._bases: dict[str | None, tuple[Recipe, Environment, bytes]] = {}
        self._recipes: dict[str, tuple[Recipe, Environment, bytes]] = {}
        self._parents: dict[str, tuple[str, Ledger]] = {}

    def draft(self, given: Mapping[str, Any]) -> Draft:
        options = Options(given)
        recipe, environment, lines = self._recipe(options)
        command = _command(options)
        cwd = os.path.abspath(options.text("cwd") or ".")
        job = Job(
            id=0,
            name=options.text("name") or _default_name(command, shell=recipe.shell),
            command=command,
            cwd=cwd,
            workspace="",
            created_at=0,
            after=tuple(self._parent(reference)[0] for reference in options.listed("after")),
            after_any=tuple(self._parent(reference)[0] for reference in options.listed("after_any")),
            after_each=tuple(self._parent(reference)[0] for reference in options.listed("after_each")),
            creates=options.text("creates"),
        )
        if len(job.name) > MAX_NAME:
            raise UsageError(f"--name is longer than {MAX_NAME} characters.")
        rows: Sequence[Sequence[str]] = ()
        if any(key in options.given for key in _SWEEP_KEYS):
            job, rows = sweeps.expand(job, recipe, options)
            for reference in job.after_each:
                sweeps.require_counterparts(job, rows, self._parent(reference)[1], reference)
        elif needless := [key for key in ("after_each", "pack", "max_running") if key in options.given]:
            raise UsageError(f"{flag(needless[0])} is for sweeps: add --array, --each or --table.")
        if not (os.path.isdir(cwd) or (job.is_sweep and "{" in cwd) or job.after or job.after_any):
            raise UsageError(f"--cwd: {cwd} is not a directory.")
        return Draft(job, recipe, environment, lines, rows)

    def _recipe(self, options: Options) -> tuple[Recipe, Environment, bytes]:
        shell = "shell" in options.given
        key = repr((shell, [item for item in options.given.items() if item[0] in RECIPE_KEYS]))
        if key not in self._recipes:
            name = options.text("backend")
            if name not in self._bases:
                profile = options.parsed("backend", self._config.profile) or self._config.profile()
                recipe, environment = caller_recipe(profile)
                self._bases[name] = recipe, environment, header_line("environment", environment)
            recipe, environment, line = self._bases[name]
            if given := given_variables(options):
                environment, line = replace(environment, given=given), b""
            recipe, lines = with_lines(replace(amend(recipe, options), shell=shell), environment, line)
            self._recipes[key] = recipe, environment, lines
        return self._recipes[key]

    def _parent(self, reference: str) -> tuple[str, Ledger]:
        if reference not in self._parents:
            target = references.resolve(self._home or Home(), reference)
            self._parents[reference] = target.id, target.ledger
            self._parents[target.id] = self._parents[reference]
        return self._parents[reference]


def _command(options: Options) -> tuple[str, ...]:
    if isinstance(options.given.get("command"), str):
        raise UsageError('the command must be a list of arguments, as ["gzip", "x"]. For shell text use `shell`.')
    command, shell = options.texts("command"), options.text("shell")
    if bool(command) == bool(shell):
        raise UsageError(
            "give a command or --shell, not both." if command else "give a command after `--`, or --shell TEXT."
        )
    if shell:
        command = (shell.replace("\r\n", "\n").removesuffix("\r"),)
    elif not command[0] or command[0].startswith("-"):
        raise UsageError(f"{command[0]!r} is not a program. Options go before `--`.")
    if sum(map(len, command)) > MAX_COMMAND_BYTES:
        raise UsageError(f"the command is longer than {MAX_COMMAND_BYTES // 2**20} MiB. Put its input in a file.")
    return command


def _default_name(command: Sequence[str], *, shell: bool) -> str:
    program = next(iter(command[0].split()), "") if shell else command[0]
    return os.path.basename(program)[:60] or "job"


def numbered(home: Home, draft: Draft, job_id: int) -> Job:
    return replace(draft.job, id=job_id, workspace=home.workspace(draft.recipe.profile, job_id), created_at=time.time())


def store(home: Home, drafts: Iterable[Draft]) -> list[int]:
    drafts = list(drafts)
    ids = home.reserve_ids(len(drafts))
    for job_id, draft in zip(ids, drafts, strict=True):
        try:
            # A flush for each of many jobs would double the time, and no crash of a process needs it.
            _store_one(home, draft, job_id, durable=len(drafts) == 1)
        except OSError as error:
            if job_id == ids[0]:
                raise
            kept = f"The first {job_id - ids[0]} jobs ({ids[0]} to {job_id - 1}) are on record and will run"
            raise OrchError(f"{describe(error)}. {kept}; the rest are not.") from None
    return list(ids)


def _store_one(home: Home, draft: Draft, job_id: int, *, durable: bool) -> None:
    job = numbered(home, draft, job_id)
    if draft.rows:
        job = replace(job, row_blocks=save_rows(home, job_id, draft.rows))
    create_journal(home, job, draft.lines, durable=durable)
