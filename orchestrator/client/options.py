"""The options of a job, the same on the command line, in a job list and in the Python API."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any
lazy import shlex
lazy from signal import Signals

from msgspec.structs import replace

from orchestrator.core import environments
from orchestrator.core.errors import OrchError, UsageError, suggest
from orchestrator.core.job import Packing, Recipe
from orchestrator.core.resources import DIRECTIVE_KEYS, Resources
from orchestrator.core.states import Cause
from orchestrator.core.units import parse_count, parse_mib, parse_time_limit
lazy from orchestrator.inputs.constraints import parse_constraints

# name: (metavar, help). A `*` before the metavar means that the option may be repeated.
RESOURCES = {
    "backend": ("NAME", "a back end of the config, or local, slurm, pbs, torque, sge, condor, lsf"),
    "time": ("TIME", "time limit, as 90m or 01:30:00; 1h,4h climbs after a timeout"),
    "mem": ("SIZE", "memory a node, as 2G; 4G,8G climbs after running out"),
    "mem_per_cpu": ("SIZE", "memory a CPU"),
    "disk": ("SIZE", "scratch disk a node"),
    "cpus": ("N", "CPUs a process"),
    "gpus": ("[TYPE:]N", "GPUs a node"),
    "nodes": ("N", "nodes"),
    "tasks": ("N", "processes in all"),
    "tasks_per_node": ("N", "processes a node"),
    "queue": ("NAME", "queue or partition"),
    "account": ("NAME", "account to charge"),
    "qos": ("NAME", "quality of service"),
    "resource": ("*NAME=VALUE", "a GRIA constraint, as CPUSpeed=2.4GHz"),
    "directive": ("*RAW", "a directive for the scheduler, as it is"),
    "omit": ("*KEY", "leave a directive out, as mem"),
}
RUNNING = {
    "env": ("*NAME=VALUE", "set a variable, over all others"),
    "setup": ("*TEXT", "shell text to run first, as 'module load gcc'"),
    "container": ("IMAGE", "run inside an Apptainer image"),
    "launcher": ("COMMAND", "start the processes with this, as srun or mpirun"),
    "signal": ("NAME@TIME", "warn the command before its time limit, as USR1@5m"),
    "input": ("*PATH", "with remote_root: copy this to the remote workspace"),
    "output": ("*PATH", "with remote_root: copy this back"),
    "retries": ("N", "try again this often after a failure"),
    "retry_on": ("*CAUSES", "only after these, as timeout,exit:85"),
    "max_running": ("N", "tasks of a sweep at once"),
    "pack": ("N", "run a sweep inside N allocations"),
    "lanes": ("M", "tasks at once in each allocation (default 1; locally one a CPU)"),
    "pack_time": ("TIME", "time limit of each allocation"),
}
JOB = {
    "name": ("NAME", "a name to show, and to use in place of the id"),
    "cwd": ("DIR", "where it runs (default: here)"),
    "shell": ("TEXT", "run this text with bash, in place of a command"),
    "after": ("*ID", "wait until this job has succeeded"),
    "after_any": ("*ID", "wait until this job has ended"),
    "after_each": ("*SWEEP", "each task waits until its counterpart has succeeded"),
    "creates": ("PATH", "skip if an earlier task made this; fail if it is not made"),
    "array": ("RANGE", "a task for each {index}, as 0-999 or 1,5-9:2"),
    "each": ("FILE", "a task for each line, as {item}; - reads stdin"),
    "table": ("FILE", "a task for each row, with a {placeholder} for each column"),
}
RECIPE_KEYS = frozenset({*RESOURCES, *RUNNING})
_ALL_KEYS = RECIPE_KEYS | {*JOB, "command"}
_ALIASES = {"directives": "directive", "resources": "resource", "inputs": "input", "outputs": "output"}
_MOST_RETRIES = 10_000


def flag(key: str) -> str:
    return f"--{key.replace('_', '-')}"


class Options:
    """Options by name, as the user gave them. Reading one checks it."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self.given: dict[str, Any] = {}
        for key, value in given.items():
            name = key.strip().lstrip("-").replace("-", "_").lower()
            name = _ALIASES.get(name, name)
            if name not in _ALL_KEYS:
                raise UsageError(f"unknown option {key!r}. {suggest(name, _ALL_KEYS)}")
            if value is not None:
                self.given[name] = value

    def text(self, key: str) -> str | None:
        return _text(key, self.given[key]) if key in self.given else None

    def texts(self, key: str) -> tuple[str, ...]:
        if (value := self.given.get(key)) is None:
            return ()
        if isinstance(value, Mapping):
            return tuple(f"{_text(key, name)}={_text(key, item)}" for name, item in value.items())
        return tuple(_text(key, item) for item in (value if isinstance(value, list | tuple) else [value]))

    def listed(self, key: str) -> tuple[str, ...]:
        """Repeated, or joined by commas."""
        if key not in self.given:
            return ()
        parts = tuple(part.strip() for text in self.texts(key) for part in text.split(","))
        if "" in parts:
            raise UsageError(f"{flag(key)} has an empty value.")
        return parts

    def parsed[T](self, key: str, parse: Callable[[str], T]) -> T | None:
        text = self.text(key)
        return None if text is None else naming(key, parse, text)

    def ladder(self, key: str, parse: Callable[[str], int]) -> tuple[int, ...]:
        steps = tuple(naming(key, parse, part) for part in self.listed(key))
        if list(steps) != sorted(steps):
            raise UsageError(f"{flag(key)}: each step must be at least the one before.")
        return steps


def _text(key: str, value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float | os.PathLike):
        raise UsageError(f"{flag(key)} takes text or a number, not {value!r:.80}.")
    text = os.fsdecode(value) if isinstance(value, os.PathLike) else str(value)
    if "\0" in text or (not text.isascii() and re.search("[\ud800-\udc7f\udd00-\udfff]", text)):
        raise UsageError(f"{flag(key)} holds a NUL or half a character, which no program can be given.")
    return text


def naming[T](key: str, parse: Callable[[str], T], text: str) -> T:
    try:
        return parse(text)
    except OrchError as error:
        raise UsageError(f"{flag(key)}: {error}") from None


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None and value != ()}


def amend(recipe: Recipe, options: Options) -> Recipe:
    """`recipe` with all that `options` sets, except the back end and the environment."""
    times = options.ladder("time", parse_time_limit)
    per_node, per_cpu = options.ladder("mem", parse_mib), options.ladder("mem_per_cpu", parse_mib)
    if per_node and per_cpu:
        raise UsageError("give --mem or --mem-per-cpu, not both.")
    changes = _given(
        setup=options.texts("setup"),
        container=options.parsed("container", lambda image: os.path.abspath(image) if os.path.exists(image) else image),
        launcher=options.parsed("launcher", _parse_launcher),
        signal=options.parsed("signal", _parse_signal),
        inputs=options.texts("input"),
        outputs=options.texts("output"),
        retries=options.parsed("retries", _parse_retries),
        retry_on=tuple(naming("retry_on", _parse_cause, cause) for cause in options.listed("retry_on")),
        max_running=options.parsed("max_running", parse_count),
        packing=_packing(recipe.packing, options),
    )
    resources = _resources(recipe.resources, options)
    if times:
        resources, changes["time_ladder"] = replace(resources, time_s=times[0]), times[1:]
    if memory := per_node or per_cpu:
        first = {"memory_mib": per_node[0] if per_node else None, "memory_per_cpu_mib": per_cpu[0] if per_cpu else None}
        resources, changes["memory_ladder"] = replace(resources, **first), memory[1:]
    if "retry_on" in changes and not recipe.retries:
        changes.setdefault("retries", 1)
    recipe = replace(recipe, resources=resources, **changes)
    _check(recipe)
    return recipe


def _resources(resources: Resources, options: Options) -> Resources:
    if pairs := options.texts("resource"):
        named = parse_constraints(pairs)
        resources = replace(resources, **_given(**{name: getattr(named, name) for name in named.__struct_fields__}))
    for key in options.listed("omit"):
        if key not in DIRECTIVE_KEYS:
            raise UsageError(f"--omit: there is no directive {key!r}. {suggest(key, DIRECTIVE_KEYS)}")
    if gpus := options.text("gpus"):
        kind, _, count = gpus.rpartition(":")
        resources = replace(
            resources,
            gpus=naming("gpus", parse_count, count),
            gpu_type=(kind and naming("gpus", _parse_name, kind)) or None,
        )
    counts = {key: options.parsed(key, parse_count) for key in ("cpus", "nodes", "tasks", "tasks_per_node")}
    names = {key: options.parsed(key, _parse_name) for key in ("queue", "account", "qos")}
    rest = _given(
        disk_mib=options.parsed("disk", parse_mib), directives=options.texts("directive"), omit=options.listed("omit")
    )
    return replace(resources, **_given(**counts, **names), **rest)


def _packing(packing: Packing | None, options: Options) -> Packing | None:
    allocations = options.parsed("pack", parse_count)
    rest = _given(lanes=options.parsed("lanes", parse_count), time_s=options.parsed("pack_time", parse_time_limit))
    if not (allocations or packing):
        if rest:
            raise UsageError("--lanes and --pack-time need --pack.")
        return None
    return replace(packing or Packing(1), **_given(allocations=allocations), **rest)


def _check(recipe: Recipe) -> None:
    resources, packing = recipe.resources, recipe.packing
    if recipe.signal and recipe.signal[1] >= (resources.time_s or 0):
        raise UsageError("--signal needs a --time that is longer than its warning.")
    if resources.tasks and resources.tasks > resources.node_count * resources.processes_per_node:
        raise UsageError("--tasks is more than --nodes times --tasks-per-node.")
    if resources.tasks and resources.tasks < resources.node_count:
        raise UsageError("--tasks is less than --nodes.")
    if any(re.search("[\r\n]", directive) for directive in resources.directives):
        raise UsageError("--directive cannot hold a line break. Repeat the option.")
    if packing and resources.node_count > 1:
        raise UsageError("--pack takes only tasks that fit on one node.")
    if packing and packing.time_s and packing.time_s < (resources.time_s or 0):
        raise UsageError("--pack-time is shorter than one task's --time.")


def given_variables(options: Options) -> dict[str, str]:
    variables = {}
    for pair in options.texts("env"):
        name, equals, value = pair.partition("=")
        if not equals or not environments.is_variable_name(name):
            raise UsageError(
                f"--env takes NAME=VALUE, and {name[:40]!r} is {'no variable name' if equals else 'without a value'}."
            )
        variables[name] = value
    return variables


def _parse_name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.,@/+:-]{0,255}", text):
        raise UsageError(f"{text[:80]!r} is not a name that a scheduler would know.")
    return text


def _parse_retries(text: str) -> int:
    count = 0 if text.strip() == "0" else parse_count(text)
    if count > _MOST_RETRIES:
        raise UsageError(f"the limit is {_MOST_RETRIES}.")
    return count


def _parse_launcher(text: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(text))
    except ValueError as error:
        raise UsageError(f"{error}.") from None


def _parse_signal(text: str) -> tuple[str, int]:
    name, at, lead = text.partition("@")
    name = name.upper().removeprefix("SIG")
    if not at or f"SIG{name}" not in Signals.__members__:
        raise UsageError(f"{text[:80]!r} is not a signal and a time. Write it as USR1@5m.")
    if name in ("KILL", "STOP"):
        raise UsageError(f"no program can handle {name}, so it is no warning. Use one such as USR1.")
    return name, parse_time_limit(lead)


def _parse_cause(text: str) -> str:
    cause = text.lower().replace("-", "_")
    retried = [str(known) for known in Cause if known not in (Cause.REJECTED, Cause.DEPENDENCY)]
    if cause not in retried and not re.fullmatch(r"exit:[1-9]\d{0,2}", cause):
        raise UsageError(f"{text[:80]!r} is not a cause that can be retried. {suggest(cause, [*retried, 'exit:N'])}")
    return cause
