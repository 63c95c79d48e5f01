"""What `orch show` says of a job, a sweep or a task, as sections of plain, printable lines."""

import shlex
import time
from collections.abc import Callable, Iterator
from itertools import islice

from msgspec import Struct

from orchestrator.client import records
from orchestrator.client.references import Target
from orchestrator.core.states import FINAL, State
from orchestrator.core.text import printable
from orchestrator.store import rows
from orchestrator.store.ledger import Ledger
from orchestrator.views import advice, failures, sampling, timeline, usage
from orchestrator.views.wording import clipped, columns, counted, duration, moment, size

_STDERR_LINES = 10
_LONGEST_LINE = 400
_MOST_LISTED = 5
_STRAGGLER_FACTOR = 3
_STRAGGLER_S = 60


class Section(Struct, frozen=True):
    title: str
    lines: list[str]
    verbatim: bool = False  # commands, paths and log text: breaking these lines would spoil them for pasting


def explain(target: Target, now: float | None = None, *, thorough: bool = False) -> list[Section]:
    """The first section's title is the headline. Without `thorough`, a large sweep is sampled."""
    now = now or time.time()
    record, failed = records.record(target), None
    limit = None if thorough else sampling.RECORDS
    used = usage.measure(target, records=limit)
    headline = f"{'Sweep' if target.is_sweep else 'Job' if target.position is None else 'Task'} {target.id}"
    headline += f" ({clipped(printable(record.name), 40)}): {record.state}"
    sections = [Section(headline, [record.reason] if record.reason else []), _facts(target, record)]
    if target.is_sweep:
        failed = failures.summarise(target.ledger, records=limit, logs=None if thorough else failures.LOGS_A_CAUSE)
        sections += [
            Section("Progress", [*_progress(target.ledger, now), *_skipped(target.ledger, limit)]),
            Section("Not ended", list(_not_ended(target.ledger, used, now))),
            Section("Failures", list(_failures(target.ledger, failed))),
        ]
    else:
        sections += [Section("Timeline", columns(timeline.rows(target.ledger, target.position or 0, now)))]
        sections += _stderr(target)
    steps = [line for step in advice.next_steps(target, failed) for line in (f"{step.purpose}:", f"  {step.command}")]
    sections += [Section("Used against asked", list(_usage(target, used))), Section("Next", steps, True)]
    return [
        Section(each.title, [printable(line) for line in each.lines], each.verbatim)
        for each in sections
        if each.lines or each is sections[0]
    ]


def _filled(target: Target, text: str) -> str:
    return text if target.is_sweep else rows.filled(target.ledger.home, target.ledger.job, target.position or 0, text)


def command_line(target: Target) -> str:
    """A task's arguments have its values filled in. Shell text has not, as it gets them as variables."""
    words = target.ledger.job.command
    return printable(" ".join(words) if target.ledger.recipe.shell else shlex.join(_filled(target, w) for w in words))


def _facts(target: Target, record: records.Record) -> Section:
    ledger, job, position = target.ledger, target.ledger.job, target.position or 0
    values = {} if target.is_sweep or not job.columns else rows.values(ledger.home, job, position)
    facts = {
        "command": command_line(target),
        "values": " ".join(f"{name}={shlex.quote(values[name])}" for name in job.columns if values),
        "directory": _filled(target, job.cwd),
        "back end": record.backend
        + (f", as {record.native_id}" if record.native_id and not ledger.recipe.packing else ""),
        "after": ", ".join((*job.after, *job.after_any, *job.after_each)),
        "creates": _filled(target, job.creates or ""),
    }
    shown = [(name, clipped(printable(text), _LONGEST_LINE)) for name, text in facts.items() if text]
    return Section("Details", columns([*shown, ("workspace", record.workspace)]), True)


def _stderr(target: Target) -> list[Section]:
    task = target.task
    attempt = next((each for each in (task, *reversed(task.past)) if each.started_at), None)
    if not attempt:
        return []
    lines = [
        clipped(line, _LONGEST_LINE) for line in failures.stderr_tail(target.ledger, target.position or 0, attempt)
    ]
    title = "End of stderr" if attempt is task else f"End of stderr, attempt {attempt.attempt}"
    return [Section(title, lines[-_STDERR_LINES:] or (["(empty)"] if attempt.cause else []), True)]


def _progress(ledger: Ledger, now: float) -> Iterator[str]:
    total, ended = len(ledger.codes), ledger.count(*FINAL)
    counts = ", ".join(f"{count:,} {state}" for state in State if (count := ledger.count(state)))
    yield f"{ended:,} of {counted(total, 'task')} ended ({100 * ended // total}%): {counts}"
    times = f"Submitted {moment(ledger.job.created_at, now)}"
    if started := ledger.started_at:
        times += f", started {moment(started, now)}"
    if ledger.state in FINAL:
        times += f", ended {moment(ledger.changed_at, now)}"
        times += f", after {duration(ledger.changed_at - started)}" if started else ""
    elif started and 0 < ended < total:
        times += f"; at this rate, {duration((now - started) * (total - ended) / ended)} left"
    yield times


def _skipped(ledger: Ledger, limit: int | None) -> Iterator[str]:
    if not ledger.job.creates or records.was_skipped(ledger):
        return
    succeeded = ledger.count(State.SUCCEEDED)
    if skipped := sum(not task.started_at for _, task in sampling.tasks(ledger, [State.SUCCEEDED], limit)):
        read = min(succeeded, limit or succeeded)
        count = _amount(skipped * succeeded / read, exact=read == succeeded)
        yield f"{count} skipped, as earlier tasks made their outputs"


def _not_ended(ledger: Ledger, used: usage.Usage, now: float) -> Iterator[str]:
    job = ledger.job
    running = [(task.started_at or now, at) for at, task in sampling.tasks(ledger, [State.RUNNING])]
    usual = used.run_s.median
    for started, position in sorted(running)[:3]:
        line = f"{job.task_id(position)} has run for {duration(now - started)} on {ledger.task(position).node}"
        slow = usual is not None and now - started > max(_STRAGGLER_S, _STRAGGLER_FACTOR * usual)
        yield line + (f": slow, as the median task took {duration(usual or 0)}" if slow else "")
    for state in (State.WAITING, State.SUBMITTING, State.QUEUED):
        chosen = list(sampling.tasks(ledger, [state], sampling.RECORDS // 2))
        reasons = failures.tally((records.reason_of(ledger, task) or "", at) for at, task in chosen)
        for each in reasons[:3]:
            exact = len(reasons) == 1 or len(chosen) == ledger.count(state)
            count = _amount(each.count * ledger.count(state) / len(chosen), exact=exact)
            yield f"{count} {state}, such as {job.task_id(each.example)}. {each.label}".rstrip()
    for allocation in islice((each for each in records.allocations(ledger) if each.state not in FINAL), _MOST_LISTED):
        record = records.record(Target(allocation))
        where = f" on {record.node}" if record.node else ""
        yield f"Allocation {record.id} is {record.state}{where}. {record.reason or ''}".rstrip()


def _failures(ledger: Ledger, failed: failures.Failures) -> Iterator[str]:
    for group in failed.groups:
        codes = f", exit code {failures.listed(group.exit_codes)}" if group.exit_codes else ""
        yield f"{group.cause}: {_amount(group.count, exact=failed.exact)} failed{codes}"
        share = group.count / group.logs_read
        shown, rest = group.messages[:_MOST_LISTED], group.messages[_MOST_LISTED:]
        table = [
            (f"{_amount(each.count * share, exact=share == 1)}x", ledger.job.task_id(each.example), each.label)
            for each in shown
        ]
        yield from (f"  {line}" for line in columns(table))
        if rest:
            yield f"  and {counted(len(rest), 'other message')}"
        if group.nodes:
            yield f"  on {failures.listed(group.nodes)}"
    if any(group.logs_read < group.count for group in failed.groups):
        yield f"~ marks an estimate from a sample. `orch show --all {ledger.job.id}` reads every task."


def _amount(count: float, *, exact: bool) -> str:
    return f"{round(count):,}" if exact else f"~{float(f'{count:.2g}'):,.0f}"


def _usage(target: Target, used: usage.Usage) -> Iterator[str]:
    if not used.run_s.known:
        return

    def row(label: str, measure: usage.Measure, show: Callable[[float], str], unasked: str) -> list[str]:
        figures = (measure.median, measure.highest) if target.is_sweep else (measure.highest,)
        share = f"{measure.highest / measure.asked:.0%}" if measure.asked and measure.highest is not None else ""
        shown = ("unknown" if figure is None else show(figure) for figure in figures)
        return [label, *shown, show(measure.asked) if measure.asked else unasked, share]

    table = [
        ["", *(("median", "highest") if target.is_sweep else ("used",)), "asked", ""],
        row("peak memory", used.memory_mib, size, "not set"),
        row("run time", used.run_s, duration, "not set"),
        row("CPU time", used.cpu_s, duration, ""),
        row("busy CPUs", used.busy_cpus, lambda cpus: f"{round(cpus, 1 if cpus >= 1 else 2):g}", ""),
    ]
    yield from columns(table)
    if 0 < used.memory_mib.known < used.run_s.known:
        yield f"Memory is known for {used.memory_mib.known:,} of {counted(used.run_s.known, 'task')}."
    if used.ran_out_of_memory:
        yield "Memory ran out, so the need may be well above the peak that was seen."
    if used.suggestion:
        yield f"Suggested request: {' '.join(f'{flag} {value}' for flag, value in used.suggestion.items())}"
    if used.read < used.ended:
        yield f"This is from {used.read:,} of {used.ended:,} ended tasks, and others may need more."
        yield f"Before you lower a limit, see `orch show --all {target.id}`."
