"""`orch report`: one HTML file, with no script and nothing that it fetches."""

import time
from collections.abc import Iterator, Sequence
from importlib.resources import files
from xml.etree.ElementTree import Element

from orchestrator import __version__
from orchestrator.client.records import record
from orchestrator.client.references import Target
from orchestrator.core.states import FINAL, Cause, State
from orchestrator.views import advice, failures, timeline, usage
from orchestrator.views import report_plots as plots
from orchestrator.views.explanation import command_line
from orchestrator.views.markup import Child, document, table, tag
from orchestrator.views.report_data import MOST_DOTS, RECORDS, Group, Survey, with_values
from orchestrator.views.wording import clipped, counted, duration, size

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_MOST_MESSAGES = 8
_MOST_NODES = 8
_STDERR_LINES = 15
_LONGEST_TEXT = 400
_MIB_STEPS = (1, 2, 5, 10, 20, 50, 128, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768, 65536)


def render(targets: Sequence[Target], now: float, note: str = "") -> str:
    """`targets` are oldest first. `note` says what they leave out."""
    survey = Survey(targets, now)
    title = survey.groups[0].label if len(targets) == 1 else counted(len(targets), "job")
    if survey.is_sampled:
        note += f" Where a sweep has over {RECORDS:,} tasks in one state, plots and figures are from a sample of those."
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{title}: Orch report"),
        tag("style", files("orchestrator.views").joinpath("report.css").read_text(encoding="utf-8")),
    )
    body = tag(
        "main",
        _summary(survey, title, note),
        _jobs(survey) if len(targets) > 1 else None,
        _failures(survey),
        _timeline(survey),
        _usage(survey),
        _waits_and_nodes(survey),
        tag("footer", f"Written by Orch {__version__} at {_moment(now)}."),
    )
    return document(tag("html", head, tag("body", body), lang="en"))


def _short(text: str, width: int = _LONGEST_TEXT) -> str:
    return clipped(text[: 2 * width], width)


def _moment(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(at))


def _figure(value: float | None, show: plots.Show) -> Child:
    return tag("span.unknown", "unknown") if value is None else show(value)


def _hours(seconds: float) -> str:
    return f"{seconds / 3600:,.0f}h" if seconds >= 86400 else duration(seconds)


def _key(*entries: tuple[str, str]) -> Element:
    return tag("p.key", *(tag("span", tag(f"i.{style}"), text) for style, text in entries))


def _summary(survey: Survey, title: str, note: str) -> Element:
    counts, total = survey.counts, survey.counts.total()
    is_over = total == sum(counts[state] for state in FINAL)
    held, [first, *others] = survey.cpu_held_s, [each for group in survey.groups for each in group.targets]
    cards: list[tuple[str, Child, str]] = [
        ("Tasks", f"{total:,}", f"{round(survey.retried):,} retried"),
        ("Failed", f"{counts[State.FAILED]:,}", f"{counts[State.FAILED] / total:.1%} of the tasks"),
        ("Elapsed", duration(survey.ended - survey.began), "since submission" if is_over else "so far"),
        ("Run time", _hours(survey.run_s), f"{_hours(survey.wasted_s)} in failed attempts"),
        (
            "CPU time, where known" if held and survey.lacks_cpu_times else "CPU time",
            _figure(survey.cpu_used_s if held else None, _hours),
            f"{survey.cpu_used_s / held:.0%} of what was held" if held else "",
        ),
    ]
    alone = None if others else record(first)
    return tag(
        "header",
        tag("h1", title, tag(f"span.pill.{alone.state}", alone.state) if alone else None),
        tag("p.quiet", f"Submitted {_moment(survey.began)}{f' to {alone.backend}' if alone else ''}. {note}"),
        tag("pre", _short(command_line(first), 2000)) if alone else None,
        tag("p", _short(alone.reason)) if alone and alone.reason and not is_over else None,
        tag(
            "div.cards",
            *(tag("div", tag("span", name), tag("b", value), tag("span", more)) for name, value, more in cards),
        ),
        plots.state_bar(counts),
        _key(*((state, f"{counts[state]:,} {state}") for state in plots.BAR_ORDER if counts[state])),
        id="summary",
    )


def _suggestion(used: usage.Usage | None) -> Element | None:
    words = [word for pair in used.suggestion.items() for word in pair] if used else []
    return tag("code", " ".join(words)) if words else None


def _jobs(survey: Survey) -> Element:
    def row(group: Group) -> list[Child]:
        used, failed = group.used, group.counts[State.FAILED]
        return [
            group.ids,
            _short(group.name, 40),
            plots.state_bar(group.counts),
            f"{group.counts.total():,}",
            tag("b.bad", f"{failed:,}") if failed else "0",
            _figure(used.run_s.median, duration) if used else None,
            _figure(used.memory_mib.highest, size) if used else None,
            _suggestion(used),
        ]

    heads = ("ID", "Name", "Progress", "#Tasks", "#Failed", "#Median run", "#Peak memory", "Suggested request")
    return tag("section", tag("h2", "Jobs"), table(heads, map(row, survey.groups)), id="jobs")


def _failures(survey: Survey) -> Element | None:
    cards = [
        _failure(group, failed, cause) for group in survey.groups if (failed := group.failed) for cause in failed.groups
    ]
    return tag("section", tag("h2", "Failures"), *cards, id="failures") if cards else None


def _step(group: Group, failed: failures.Failures, cause: failures.Group, example: Target) -> advice.Step | None:
    """The retry for this cause. Tasks that failed for want of another job point to that job."""
    if cause.cause is Cause.DEPENDENCY:
        return next(iter(advice.next_steps(example)), None)
    whole = Target(example.ledger) if group.targets[0].is_sweep and not group.is_mixed else example
    steps = advice.next_steps(whole, failures.Failures(failed.total, failed.records_read, [cause]))
    return next((step for step in steps if step.command.startswith("orch retry")), None)


def _failure(group: Group, failed: failures.Failures, cause: failures.Group) -> Element:
    example, share = group.failed_tasks[cause.messages[0].example], cause.count / cause.logs_read
    task = example.task
    messages = (
        (
            f"{'~' * (share > 1)}{round(each.count * share):,}",
            tag("samp", each.label),
            with_values(group.failed_tasks[each.example]),
        )
        for each in cause.messages[:_MOST_MESSAGES]
    )
    facts = [f"Exit code {failures.listed(cause.exit_codes)}." if cause.exit_codes else ""]
    facts += [f"On {failures.listed(cause.nodes)}." if cause.nodes else ""]
    facts += [f"{counted(rest, 'rarer message')} not shown."] if (rest := len(cause.messages[_MOST_MESSAGES:])) else []
    facts += [f"~ is from the stderr of {cause.logs_read} tasks." if share > 1 else ""]
    stderr = failures.stderr_tail(example.ledger, example.position or 0, task) if task.started_at else []
    step = _step(group, failed, cause, example)
    is_one = cause.count == 1
    tasks = f"{'' if failed.exact else 'about '}{counted(cause.count, 'task')} of " * (group.counts.total() > 1)
    tail = tag("pre", "\n".join(map(_short, stderr[-_STDERR_LINES:])))
    heads = ("#Tasks", "Last words on stderr" if task.started_at else "Reason", "For example")
    return tag(
        "article",
        tag("h3", tag("span.pill.failed", cause.cause), tasks + group.label),
        tag("p", f"{example.id}: " * bool(tasks), _short(task.reason)) if is_one or task.started_at else None,
        None if is_one else table(heads, messages),
        tag("p.quiet", " ".join(facts).strip()),
        tag("details", tag("summary", f"End of stderr of {example.id}"), tail, open="" if is_one else None)
        if stderr
        else None,
        tag("p", f"{step.purpose}: ", tag("code", step.command)) if step else None,
    )


def _timeline(survey: Survey) -> Element:
    outcomes = {span.outcome for lane in survey.lanes for span in lane.spans} | {State.WAITING, State.QUEUED}
    meanings: dict[State, str] = {}
    if any(lane.size > 1 for lane in survey.lanes):
        meanings = {State.RUNNING: "running: the stronger, the more", State.FAILED: "an attempt failed"}
    key = [(state, meanings.get(state, state)) for state in State if state in {*outcomes, *meanings}]
    events = None
    if survey.counts.total() == 1:
        [target] = survey.groups[0].targets
        events = table(("Time", "Event"), timeline.rows(target.ledger, target.position or 0, survey.now))
    plot = tag("div.scrolls.wide", plots.timeline(survey))
    return tag("section", tag("h2", "Timeline"), plot, _key(*key), events, id="timeline")


def _waits_and_nodes(survey: Survey) -> Element | None:
    if len(survey.dots) < 2:
        return None
    if len(survey.dots) > MOST_DOTS:
        key = _key(("running", "attempts: the stronger, the more"), ("failed", "most of them failed"))
    else:
        key = _key(*((state, state) for state in plots.BAR_ORDER if any(dot.outcome is state for dot in survey.dots)))
    waits = tag("section", tag("h2", "Queue wait against run time"), plots.wait_against_run(survey), key, id="waits")
    return tag("div.pair", waits, _nodes(survey))


def _nodes(survey: Survey) -> Element:
    tallies = [
        (node, survey.on_nodes[node, False] + survey.on_nodes[node, True], survey.on_nodes[node, True])
        for node in sorted({node for node, _ in survey.on_nodes})
    ]
    tallies.sort(key=lambda tally: (-tally[2], -tally[1]))
    lines = (
        (_short(node, 40), f"{attempts:,}", f"{failed:,}", f"{failed / attempts:.1%}")
        for node, attempts, failed in tallies[:_MOST_NODES]
    )
    rest = len(tallies[_MOST_NODES:])
    return tag(
        "section",
        tag("h2", "Nodes"),
        table(("Node", "#Attempts", "#Failed", "#Share"), lines),
        tag("p.quiet", f"And {counted(rest, 'more node')}, none with more failures.") if rest else None,
        id="nodes",
    )


def _usage(survey: Survey) -> Element:
    cards = [_request(group, group.used) for group in survey.groups if group.used and group.used.run_s.known]
    unknown = tag("p.unknown", "Unknown: no task has run to its end yet.")
    return tag("section", tag("h2", "Used against asked"), *(cards or [unknown]), id="usage")


def _request(group: Group, used: usage.Usage) -> Element:
    suggestion = _suggestion(used)
    slowest = (
        (
            with_values(target),
            each.task.state,
            each.task.node or "unknown",
            _figure(each.run_s, duration),
            _figure(each.peak_mib, size),
        )
        for target, each in group.slowest
    )
    heads = ("Task", "State", "Node", "#Run time", "#Peak memory")
    return tag(
        "article",
        tag(
            "h3",
            group.label,
            tag("span.aside", "Suggested request ", suggestion) if suggestion is not None else None,
        ),
        tag("div.panels", *_panels(group, used)),
        tag("details", tag("summary", "Slowest tasks"), table(heads, slowest)) if len(group.slowest) > 1 else None,
    )


def _panels(group: Group, used: usage.Usage) -> Iterator[Element]:
    panels: list[tuple[str, str, usage.Measure, plots.Show, Sequence[float]]] = [
        ("Peak memory", "memory", used.memory_mib, size, _MIB_STEPS),
        ("Run time", "time", used.run_s, duration, plots.TIME_STEPS),
        ("Busy CPUs", "cpus", used.busy_cpus, lambda cpus: f"{round(cpus, 2):g}", (0.25, 0.5, 1)),
    ]
    for title, name, measure, show, steps in panels:
        asked = f"asked {show(measure.asked)}" if measure.asked else "no request"
        plot: Element | None
        if measure.highest is None or measure.median is None:
            plot, facts = tag("p.unknown.blank", "unknown"), asked
        elif measure.known == 1:
            plot = plots.gauge(title, group.histograms[name], measure.highest, show, steps) if measure.asked else None
            facts = f"used {show(measure.highest)}, {asked}"
        else:
            plot = plots.spread(title, group.histograms[name], show, steps)
            facts = f"median {show(measure.median)}, highest {show(measure.highest)}, {asked}"
        missing = used.run_s.known - measure.known
        caption = tag("figcaption", tag("b", title), tag("span", facts))
        gap = tag("p.unknown", f"unknown for {counted(missing, 'task')}") if measure.known and missing > 0 else None
        yield tag("figure", caption, plot, gap)
