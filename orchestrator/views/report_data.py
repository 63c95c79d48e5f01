"""The figures behind `orch report`. Each task is read once and added to bins, so the page does not grow with them."""

import heapq
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate

from msgspec import Struct, field

from orchestrator.client.references import Target
from orchestrator.core.job import Attempt, Task
from orchestrator.core.states import FINAL, State
from orchestrator.core.text import printable
from orchestrator.store import rows
from orchestrator.views import failures, sampling, usage
from orchestrator.views.wording import clipped, counted

COLUMNS = 200
CELLS_A_DECADE = 10
SHORTEST_S = 0.01  # on a logarithmic axis
MOST_DOTS = 400
RECORDS = 100_000  # of each state in each sweep; more are sampled
_MOST_GROUPS = 30
_MOST_LANES = 64
_LANES_OF_MANY = 24
_HISTOGRAM_BINS = 40
_SLOWEST = 5


class Load:
    """How many tasks there were, on average, in each of COLUMNS equal parts of the time."""

    def __init__(self, began: float, ended: float) -> None:
        self._began, self._scale = began, COLUMNS / (ended - began)
        self._steps = [0.0] * (COLUMNS + 2)

    def add(self, began: float, ended: float, weight: float) -> None:
        if ended > began:
            self._step(began, weight)
            self._step(ended, -weight)

    def _step(self, at: float, weight: float) -> None:
        x = self.x(at)
        column = int(x)
        later = weight * (x - column)
        self._steps[column] += weight - later
        self._steps[column + 1] += later

    def x(self, at: float) -> float:
        x = (at - self._began) * self._scale
        return 0 if x < 0 else COLUMNS if x > COLUMNS else x  # a node's clock may be off

    def means(self) -> list[float]:
        return [mean if mean > 1e-6 else 0 for mean in accumulate(self._steps[:COLUMNS])]


class Span(Struct, frozen=True, gc=False):
    """One attempt in time. What still goes on ends now."""

    task_id: str
    attempt: int
    outcome: State
    submitted_at: float
    started_at: float | None
    ended_at: float


class Lane(Struct):
    """A row of the timeline: one task with its attempts, or the load of many."""

    label: str
    size: int
    queued: Load
    running: Load
    held_from: float = math.inf  # by us, before any scheduler had the task
    held_until: float = 0
    spans: list[Span] = []
    failures: set[int] = set()  # the columns in which an attempt failed


class Histogram(Struct, frozen=True):
    top: float
    asked: list[float]
    fine: list[float]
    failed: list[float]


class Group(Struct, kw_only=True):
    """A sweep, or plain jobs with like names: what shares a request."""

    name: str
    targets: list[Target]
    counts: Counter[State] = field(default_factory=Counter)
    used: usage.Usage | None = None
    histograms: dict[str, Histogram] = {}
    slowest: list[tuple[Target, usage.Reading]] = []
    failed: failures.Failures | None = None
    failed_tasks: list[Target] = []  # the examples in `failed` count along these
    is_mixed: bool = False

    @property
    def ids(self) -> str:
        first, *rest = self.targets
        return counted(len(self.targets), "job") if rest else first.id

    @property
    def label(self) -> str:
        first, *rest = self.targets
        kind = "" if rest else "sweep " if first.is_sweep else "job " if first.position is None else "task "
        return f"{clipped(printable(self.name), 60)} ({kind}{self.ids})"


def _groups(targets: Sequence[Target]) -> list[Group]:
    alike: dict[object, list[Target]] = {}
    for target in targets:
        name = re.sub(r"\d+", "*", target.ledger.job.name)
        alike.setdefault(target.id if target.is_sweep else (name,), []).append(target)
    groups = []
    for key, members in alike.items():
        names = {each.ledger.job.name for each in members}
        groups.append(Group(name=key[0] if len(names) > 1 and isinstance(key, tuple) else min(names), targets=members))
    if len(groups) > _MOST_GROUPS:
        older, groups = groups[: 1 - _MOST_GROUPS], groups[1 - _MOST_GROUPS :]
        rest = [target for group in older for target in group.targets]
        groups.insert(0, Group(name="earlier jobs", targets=rest, is_mixed=True))
    for group in groups:
        for target in group.targets:
            group.counts.update({each: target.count(each) for each in State} if target.is_sweep else [target.state])
    return groups


def _tasks(group: Group) -> Iterator[tuple[int, Target, Task, float]]:
    """Each comes with its rank in the group, and the number of tasks for which it stands."""
    before = 0
    for target in group.targets:
        ledger = target.ledger
        if not target.is_sweep:
            yield before, target, target.task, 1
        for state in State if target.is_sweep else ():
            weight = max(1, ledger.count(state) / RECORDS)
            for position, task in sampling.tasks(ledger, [state], RECORDS):
                yield before + position, Target(ledger, position), task, weight
        before += len(range(*target.bounds))


def _task_at(group: Group, rank: int) -> Target:
    for target in group.targets:
        if rank < (size := len(range(*target.bounds))):
            break
        rank -= size
    return Target(target.ledger, rank) if target.is_sweep else target


def with_values(target: Target) -> str:
    """A task's id, and the start of its row."""
    values = rows.row(target.ledger.home, target.ledger.job, target.position or 0)
    return clipped(printable(" ".join([target.id, *values])[:200]), 70)


def round_step(least: float, steps: Sequence[float] = ()) -> float:
    """The first of `steps` that is large enough, or else their last times 1, 2 or 5 and a power of ten."""
    if fitting := [step for step in steps if step >= least]:
        return fitting[0]
    unit = steps[-1] if steps else 1
    power = 10.0 ** math.floor(math.log10(least / unit))
    return next(unit * power * factor for factor in (1, 2, 5, 10) if unit * power * factor >= least)


def cell(seconds: float) -> int:
    return math.floor(math.log10(max(seconds, SHORTEST_S)) * CELLS_A_DECADE)


class Survey:
    """`targets` are oldest first."""

    def __init__(self, targets: Sequence[Target], now: float) -> None:
        self.now = now
        self.groups = _groups(targets)
        self.counts: Counter[State] = sum((group.counts for group in self.groups), Counter())
        self.began = min(target.ledger.job.created_at for target in targets)
        self.ended = max(self.began + 0.1, *map(self._end_of, targets))
        self.lanes: list[Lane] = []
        self.dots: list[Span] = []  # one more than MOST_DOTS, if there are too many
        self.cells: Counter[tuple[int, int, bool]] = Counter()  # by wait, run time and whether it failed
        self.on_nodes: Counter[tuple[str, bool]] = Counter()  # attempts that ended, and whether they failed
        self.cpu_used_s = self.cpu_held_s = self.run_s = self.wasted_s = self.retried = 0.0
        self.is_sampled = self.lacks_cpu_times = False
        for group in self.groups:
            self._read(group)

    def _end_of(self, target: Target) -> float:
        if target.state not in FINAL:
            return self.now
        own = None if target.is_sweep else target.task.ended_at
        return own or target.ledger.changed_at

    def _lanes_for(self, group: Group) -> list[Lane]:
        """All but the last are of one size."""
        size, step = group.counts.total(), 1
        if self.counts.total() > _MOST_LANES and size > 1:
            share = _LANES_OF_MANY // sum(each.counts.total() > 1 for each in self.groups)
            step = int(round_step(max(1, size / share))) if share > 1 else size
        lanes = []
        for first in range(0, size, step):
            last = min(size, first + step) - 1
            task = _task_at(group, first)
            label = f"{task.id} to {_task_at(group, last).id}" if last > first else with_values(task)
            if step >= size:
                label = group.label
            elif not first and len(self.groups) > 1:
                label = f"{clipped(group.name, max(8, 26 - len(label)))}: {label}"
            lanes.append(Lane(label, last - first + 1, Load(self.began, self.ended), Load(self.began, self.ended)))
        return lanes

    def _read(self, group: Group) -> None:
        lanes = self._lanes_for(group)
        self.lanes += lanes
        ran: list[tuple[Target, usage.Reading]] = []
        weights: list[float] = []
        failed: list[tuple[int, Task]] = []
        read = 0
        for rank, target, task, weight in _tasks(group):
            reading = usage.reading(target.ledger, task)
            self.is_sampled |= weight > 1
            self.retried += weight * bool(task.past)
            lane, first = lanes[rank // lanes[0].size], task.past[0] if task.past else task
            lane.held_from = min(lane.held_from, target.ledger.job.created_at)
            lane.held_until = max(lane.held_until, first.submitted_at or first.started_at or first.ended_at or self.now)
            for attempt in (*task.past, task):
                self._add(lane, target, attempt, weight)
            read += task.state in FINAL
            if task.state in FINAL and task.started_at:
                ran.append((target, reading))
                weights.append(weight)
                if reading.cpu_s is not None and reading.run_s:
                    self.cpu_used_s += weight * reading.cpu_s
                    self.cpu_held_s += weight * reading.run_s * reading.asked.cpus_per_node
                self.lacks_cpu_times |= reading.cpu_s is None
            if task.state is State.FAILED:
                failed.append((len(failed), task))
                group.failed_tasks.append(target)

        def message(number: int, task: Task) -> str:
            return failures.message(group.failed_tasks[number].ledger, group.failed_tasks[number].position or 0, task)

        group.failed = failures.of_tasks(failed, group.counts[State.FAILED], message, failures.LOGS_A_CAUSE)
        if not group.is_mixed:
            readings, ended = [reading for _, reading in ran], sum(group.counts[state] for state in FINAL)
            group.used = usage.of_readings(readings, group.targets[-1].ledger.recipe, ended=ended, read=read)
            group.histograms = _histograms(readings, weights)
            group.slowest = heapq.nlargest(_SLOWEST, ran, key=lambda pair: pair[1].run_s or 0)

    def _add(self, lane: Lane, target: Target, attempt: Attempt, weight: float) -> None:
        if not (submitted := attempt.submitted_at or attempt.started_at or attempt.ended_at):
            return
        outcome = attempt.state if isinstance(attempt, Task) else State.FAILED if attempt.cause else State.CANCELLED
        started, has_failed = attempt.started_at, outcome is State.FAILED
        ended = attempt.ended_at or ((started or submitted) if outcome in FINAL else self.now)
        is_dot = bool(started) and outcome in FINAL
        lane.queued.add(submitted, started or ended, weight)
        if has_failed:
            lane.failures.add(min(COLUMNS - 1, int(lane.running.x(ended))))
        if started:
            lane.running.add(started, ended, weight)
            self.run_s += weight * max(0, ended - started)
            self.wasted_s += weight * max(0, ended - started) * has_failed
            if is_dot:
                self.cells[cell(started - submitted), cell(ended - started), has_failed] += round(weight)
                self.on_nodes[attempt.node or "unknown", has_failed] += round(weight)
        is_dot &= len(self.dots) <= MOST_DOTS
        if is_dot or lane.size == 1:
            span = Span(target.id, attempt.attempt, outcome, submitted, started, ended)
            self.dots += [span] * is_dot
            lane.spans += [span] * (lane.size == 1)


def _histograms(ran: Sequence[usage.Reading], weights: Sequence[float]) -> dict[str, Histogram]:
    requests = {each.asked for each in ran}
    figures: dict[str, tuple[list[float | None], set[int | None]]] = {
        "memory": ([each.peak_mib for each in ran], {each.node_memory_mib for each in requests}),
        "time": ([each.run_s for each in ran], {each.time_s for each in requests}),
        "cpus": (list(map(usage.busy_cpus, ran)), {each.cpus_per_node for each in requests}),
    }
    histograms = {}
    for name, (values, amounts) in figures.items():
        asked = sorted(float(amount) for amount in amounts if amount)
        top = 1.05 * max([*asked, *filter(None, values)], default=1)
        histogram = histograms[name] = Histogram(top, asked, [0] * _HISTOGRAM_BINS, [0] * _HISTOGRAM_BINS)
        for value, each, weight in zip(values, ran, weights, strict=True):
            if value is not None:
                bins = histogram.failed if each.task.state is State.FAILED else histogram.fine
                bins[int(value / top * _HISTOGRAM_BINS)] += weight
    return histograms
