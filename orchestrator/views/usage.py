"""What a job used against what it asked for, and what to ask for next time. None stands for unknown."""

import math
from array import array
from collections.abc import Iterable, Sequence
from itertools import islice

from msgspec import Struct

from orchestrator.client.references import Target
from orchestrator.core.job import Attempt, Recipe, Task
from orchestrator.core.resources import Resources
from orchestrator.core.states import FINAL, Cause, State
from orchestrator.core.units import ceil_div, show_mib, show_seconds
from orchestrator.store.ledger import Ledger
from orchestrator.views import sampling

_MEMORY_MARGIN = 1.3
_TIME_MARGIN = 1.5
_LEAST_MIB = 128
_MIB_AFTER_A_BLIND_KILL = 4096
_LEAST_SECONDS = 60
_SECONDS_TO_JUDGE_CPUS = 10
_BATCH = 2000


class Reading(Struct, frozen=True, gc=False):
    """One task's last attempt."""

    task: Task
    asked: Resources
    peak_mib: int | None
    cpu_s: float | None
    run_s: float | None


class Measure(Struct, frozen=True):
    asked: float | None  # the most that a task asked for
    known: int  # how many tasks have a figure
    median: float | None
    highest: float | None


class Usage(Struct, frozen=True, kw_only=True):
    ended: int
    read: int  # fewer than `ended` in a large sweep
    memory_mib: Measure
    run_s: Measure
    cpu_s: Measure
    busy_cpus: Measure  # CPU time over run time
    ran_out_of_memory: bool
    suggestion: dict[str, str]  # as {"--mem": "3G"}


def run_seconds(attempt: Attempt) -> float | None:
    return max(0, attempt.ended_at - attempt.started_at) if attempt.started_at and attempt.ended_at else None


def reading(ledger: Ledger, task: Task) -> Reading:
    recipe = ledger.recipes[task.recipe]
    asked = recipe.resources_for(task)
    # The job file counts the CPU time of its own children, which a launcher's processes need not be.
    cpu_s = None if recipe.launcher or asked.node_count > 1 else task.cpu_s
    return Reading(task, asked, task.peak_mib, cpu_s, run_seconds(task))


def measure(target: Target, *, records: int | None = sampling.RECORDS) -> Usage:
    """Of the tasks that have ended, or of a fair sample of them."""
    ledger = target.ledger
    ended = target.count(*FINAL)
    chosen = sampling.tasks(ledger, FINAL, records) if target.is_sweep else target.tasks(FINAL)
    ran = (reading(ledger, task) for _, task in chosen if task.started_at)
    return of_readings(ran, ledger.recipe, ended=ended, read=min(ended, records or ended))


def of_readings(ran: Iterable[Reading], recipe: Recipe, *, ended: int, read: int) -> Usage:
    """Of tasks that started and have ended, which may belong to several like jobs. It keeps only their figures."""
    peaks, runs, cpus, busy = (array("d") for _ in range(4))
    requests: set[Resources] = set()
    neediest: list[Reading] = []
    ran_out, unread = False, iter(ran)
    while batch := list(islice(unread, _BATCH)):
        peaks.extend(each.peak_mib for each in batch if each.peak_mib is not None)
        runs.extend(each.run_s for each in batch if each.run_s is not None)
        cpus.extend(each.cpu_s for each in batch if each.cpu_s is not None)
        busy.extend(figure for figure in map(busy_cpus, batch) if figure is not None)
        requests.update(each.asked for each in batch)
        neediest += (max(batch, key=need) for need in (_memory_need, _time_need, _cpu_need))
        ran_out = ran_out or Cause.OUT_OF_MEMORY in {each.task.cause for each in batch}
    asked = requests or {recipe.resources}
    return Usage(
        ended=ended,
        read=read,
        memory_mib=_measure((each.node_memory_mib for each in asked), peaks),
        run_s=_measure((each.time_s for each in asked), runs),
        cpu_s=_measure((), cpus),
        busy_cpus=_measure((each.cpus_per_node for each in asked), busy),
        ran_out_of_memory=ran_out,
        suggestion=_memory_option(neediest) | _time_options(neediest, recipe) | _cpu_option(neediest),
    )


def after_failure(ledger: Ledger, tasks: Sequence[Task]) -> dict[str, str]:
    """The options with which to retry tasks that failed for one cause."""
    ran = [reading(ledger, task) for task in tasks if task.cause in (Cause.OUT_OF_MEMORY, Cause.TIMEOUT)]
    return _memory_option(ran) | _time_options(ran, ledger.recipes[tasks[0].recipe])


def _measure(asked: Iterable[float | None], used: Iterable[float]) -> Measure:
    known = sorted(used)
    median, highest = (known[len(known) // 2], known[-1]) if known else (None, None)
    return Measure(max(filter(None, asked), default=None), len(known), median, highest)


def busy_cpus(each: Reading) -> float | None:
    # Over less than a second, the clocks' ticks would decide.
    return each.cpu_s / each.run_s if each.cpu_s is not None and each.run_s and each.run_s >= 1 else None


def _memory_need(each: Reading) -> float:
    if each.task.cause is Cause.OUT_OF_MEMORY:
        doubled = 2 * (each.asked.node_memory_mib or each.peak_mib or 0) or _MIB_AFTER_A_BLIND_KILL
        return max(doubled, (each.peak_mib or 0) * _MEMORY_MARGIN)
    if each.task.state is not State.SUCCEEDED:
        return 0
    # An earlier attempt that ran out shows a peak that the samples may have missed.
    if each.task.past and any(past.cause is Cause.OUT_OF_MEMORY for past in each.task.past):
        return each.asked.node_memory_mib or 0
    return (each.peak_mib or 0) * _MEMORY_MARGIN


def _memory_option(ran: Sequence[Reading]) -> dict[str, str]:
    if not (need := max(map(_memory_need, ran), default=0)):
        return {}
    asked, flag = max(ran, key=_memory_need).asked, "--mem"
    if asked.memory_per_cpu_mib:
        need, flag = need / asked.cpus_per_node, "--mem-per-cpu"
    return {flag: show_mib(_rounded_up(need, 1024 if need > 2048 else _LEAST_MIB))}


def _time_need(each: Reading) -> float:
    if each.task.cause is Cause.TIMEOUT:
        return 2 * (each.asked.time_s or each.run_s or _LEAST_SECONDS)
    return (each.run_s or 0) * _TIME_MARGIN if each.task.state is State.SUCCEEDED else 0


def _time_options(ran: Sequence[Reading], recipe: Recipe) -> dict[str, str]:
    if not (need := max(map(_time_need, ran), default=0)):
        return {}
    need += recipe.signal[1] if recipe.signal else 0
    seconds = _rounded_up(need, 3600 if need > 4 * 3600 else 300 if need > 900 else _LEAST_SECONDS)
    options = {"--time": show_seconds(seconds)}
    if recipe.packing and recipe.packing.time_s and recipe.packing.time_s < seconds:
        options["--pack-time"] = show_seconds(2 * seconds)
    return options


def _cpu_need(each: Reading) -> int:
    if each.task.state is not State.SUCCEEDED or (each.run_s or 0) < _SECONDS_TO_JUDGE_CPUS:
        return 0
    return 0 if (busy := busy_cpus(each)) is None else math.ceil(busy - 0.1) or 1


def _cpu_option(ran: Sequence[Reading]) -> dict[str, str]:
    if not (cpus := max(map(_cpu_need, ran), default=0)):
        return {}
    asked = max(ran, key=_cpu_need).asked
    # With --mem-per-cpu, fewer CPUs would mean less memory.
    is_fine = cpus == asked.cpus_per_node or asked.process_count > 1 or asked.memory_per_cpu_mib
    return {} if is_fine else {"--cpus": str(cpus)}


def _rounded_up(amount: float, step: int) -> int:
    return ceil_div(math.ceil(amount), step) * step
