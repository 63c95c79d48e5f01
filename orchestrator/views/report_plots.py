"""The report's plots, as SVG. Colours come from classes, so that the style sheet can follow light and dark."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from xml.etree.ElementTree import Element

from orchestrator.core.states import State
from orchestrator.views.markup import Child, number, tag
from orchestrator.views.report_data import (
    CELLS_A_DECADE,
    COLUMNS,
    MOST_DOTS,
    SHORTEST_S,
    Histogram,
    Lane,
    Span,
    Survey,
    round_step,
)
from orchestrator.views.wording import clipped, counted, duration

_WIDTH = 1000
_LEFT, _RIGHT = 190, 985  # the time axis, which the load and the lanes share
_COLUMN = (_RIGHT - _LEFT) / COLUMNS
_LOAD_HEIGHT = 96
_LANE = 14
_SHADES = 4
TIME_STEPS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400)
_LOG_TICKS = {
    0.01: "≤10ms",
    0.1: "0.1s",
    1: "1s",
    10: "10s",
    60: "1m",
    600: "10m",
    3600: "1h",
    21600: "6h",
    86400: "1d",
}
BAR_ORDER = (
    State.SUCCEEDED,
    State.FAILED,
    State.CANCELLED,
    State.RUNNING,
    State.QUEUED,
    State.SUBMITTING,
    State.WAITING,
)
Show = Callable[[float], str]


def _svg(name: str, width: float, height: float, *children: Child) -> Element:
    return tag("svg", *children, viewBox=f"0 0 {width} {number(height)}", role="img", aria_label=name)


def _rect(style: str, x: float, y: float, width: float, height: float, tip: str | None = None) -> Element:
    return tag(f"rect.{style}", tag("title", tip) if tip else None, x=x, y=y, width=width, height=height)


def _line(style: str, x1: float, y1: float, x2: float, y2: float) -> Element:
    return tag(f"line.{style}", x1=x1, y1=y1, x2=x2, y2=y2)


def state_bar(counts: Mapping[State, int]) -> Element:
    parts = (
        tag(f"span.{state}", style=f"flex:{counts[state]}", title=f"{counts[state]:,} {state}")
        for state in BAR_ORDER
        if counts.get(state)
    )
    return tag("div.bar", *parts)


def timeline(survey: Survey) -> Element:
    def x(at: float) -> float:
        return _LEFT + survey.lanes[0].running.x(at) * _COLUMN

    parts: list[Element] = []
    y = 24.0
    for state in (State.RUNNING, State.QUEUED) if survey.counts.total() > 1 else ():
        loads = (lane.running if state is State.RUNNING else lane.queued for lane in survey.lanes)
        height = _LOAD_HEIGHT if state is State.RUNNING else _LOAD_HEIGHT / 2
        parts += _load(
            state, [sum(column) for column in zip(*(load.means() for load in loads), strict=True)], y, height
        )
        y += height + 18
    for lane in survey.lanes:
        parts.append(tag("text.end", clipped(lane.label, 28), tag("title", lane.label), x=_LEFT - 8, y=y + _LANE - 4))
        parts.append(_rect("waiting", x(lane.held_from), y + 6.5, max(0, x(lane.held_until) - x(lane.held_from)), 1))
        parts += _attempts(lane.spans, x, y) if lane.size == 1 else _shaded(lane, y)
        y += _LANE
    grid = []
    for at, label in _moments(survey.began, survey.ended):
        grid += [_line("grid", x(at), 18, x(at), y + 2), tag("text.middle", label, x=min(x(at), _WIDTH - 28), y=11)]
    return _svg("Tasks over time", _WIDTH, y + 6, *grid, *parts)


def _moments(began: float, ended: float) -> Iterator[tuple[float, str]]:
    step = round_step(max(1, (ended - began) / 8), TIME_STEPS)
    form = "%b %d" if step >= 86400 else "%a %H:%M" if ended - began > 86400 else "%H:%M" if step >= 60 else "%H:%M:%S"
    offset = time.localtime(began).tm_gmtoff
    ticks = range(math.ceil((began + offset) / step), math.floor((ended + offset) / step) + 1)
    for at in [tick * step - offset for tick in ticks] or [began]:
        yield at, time.strftime(form, time.localtime(at))


def _load(state: State, means: Sequence[float], y: float, height: float) -> list[Element]:
    step = round_step(max(1, max(means) / 4))
    top, floor = step * max(1, math.ceil(max(means) / step - 1e-6)), y + height
    outline = "".join(
        f"V{number(floor - mean / top * height)}H{number(_LEFT + (column + 1) * _COLUMN)}"
        for column, mean in enumerate(means)
    )
    return [
        _line("grid", _LEFT, y, _RIGHT, y),
        tag(f"path.area.{state}", d=f"M{_LEFT} {number(floor)}{outline}V{number(floor)}z"),
        _line("axis", _LEFT, floor, _RIGHT, floor),
        tag("text.end", f"{top:,.0f}", x=_LEFT - 8, y=y + 4),
        tag("text.end", "0", x=_LEFT - 8, y=floor + 4),
        tag("text.end.strong", f"tasks {state}", x=_LEFT - 8, y=y + height / 2 + 4),
    ]


def _told(span: Span) -> str:
    text = f"{span.task_id}, attempt {span.attempt}: {span.outcome}"
    text += f", queued {duration((span.started_at or span.ended_at) - span.submitted_at)}"
    return text + (f", ran {duration(span.ended_at - span.started_at)}" if span.started_at else "")


def _attempts(spans: Sequence[Span], x: Callable[[float], float], y: float) -> Iterator[Element]:
    for span in spans[-20:]:
        queued, started, ended = x(span.submitted_at), x(span.started_at or span.ended_at), x(span.ended_at)
        yield _rect("queued", queued, y + 5, max(0, started - queued), 4, _told(span))
        if span.started_at or span.outcome is State.FAILED:
            yield _rect(span.outcome, started, y + 2, max(2, ended - started), _LANE - 4, _told(span))


def _strips(columns: Sequence[int], y: float, height: float) -> dict[int, str]:
    """An outline for each level but 0."""
    outlines: dict[int, str] = {}
    first = 0
    for level, same in groupby(columns):
        count = len(list(same))
        if level:
            left, right = number(_LEFT + first * _COLUMN), number(_LEFT + (first + count) * _COLUMN)
            outlines[level] = outlines.get(level, "") + f"M{left} {number(y)}H{right}v{height}H{left}z"
        first += count
    return outlines


def _shaded(lane: Lane, y: float) -> Iterator[Element]:
    running = lane.running.means()
    most = max(running) or 1
    for outline in _strips([bool(mean) for mean in lane.queued.means()], y + 5, 4).values():
        yield tag("path.queued", d=outline)
    for level, outline in _strips([math.ceil(mean / most * _SHADES) for mean in running], y + 2, _LANE - 4).items():
        yield tag("path.running", d=outline, opacity=0.2 + 0.2 * level)
    for outline in _strips([column in lane.failures for column in range(COLUMNS)], y + _LANE - 6, 4).values():
        yield tag("path.failed", d=outline)


def wait_against_run(survey: Survey) -> Element:
    width, height, left, floor = 560, 340, 62, 300

    def scale(cells: Sequence[int], start: float, end: float) -> tuple[Callable[[float], float], dict[float, str]]:
        low, high = min(cells) - 2, max(cells) + 3
        spare = max(0, 2 * CELLS_A_DECADE - (high - low)) / 2
        lowest, highest = (low - spare) / CELLS_A_DECADE, (high + spare) / CELLS_A_DECADE

        def place(seconds: float) -> float:
            return start + (end - start) * (math.log10(max(seconds, SHORTEST_S)) - lowest) / (highest - lowest)

        return place, {place(at): text for at, text in _LOG_TICKS.items() if lowest <= math.log10(at) <= highest}

    x, across = scale([run for _, run, _ in survey.cells], left, width - 16)
    y, up = scale([wait for wait, _, _ in survey.cells], floor, 8)
    parts = [
        _line("axis", left, floor, width - 16, floor),
        tag("text.middle.strong", "run time", x=(left + width) / 2, y=height - 5),
        tag("text.middle.strong", "queue wait", transform=f"translate(11 {floor / 2}) rotate(-90)"),
    ]
    for at, text in across.items():
        parts += [_line("grid", at, 8, at, floor), tag("text.middle", text, x=at, y=floor + 16)]
    for at, text in up.items():
        parts += [_line("grid", left, at, width - 16, at), tag("text.end", text, x=left - 6, y=at + 4)]
    if len(survey.dots) > MOST_DOTS:
        parts += _cells(survey.cells, x, y)
    else:
        for span in sorted(survey.dots, key=lambda span: span.outcome is State.FAILED):
            started = span.started_at or span.ended_at
            spot = {"cx": x(span.ended_at - started), "cy": y(started - span.submitted_at)}
            parts.append(tag(f"circle.dot.{span.outcome}", tag("title", _told(span)), r=4, **spot))
    return _svg("Queue wait against run time", width, height, *parts)


def _cells(
    cells: Counter[tuple[int, int, bool]], x: Callable[[float], float], y: Callable[[float], float]
) -> Iterator[Element]:
    """The shade grows with the logarithm of the count. A cell is red if most of its attempts failed."""
    totals: Counter[tuple[int, int]] = Counter()
    for (wait, run, _), count in cells.items():
        totals[wait, run] += count
    most = math.log(max(totals.values()) + 1)
    for (wait, run), count in totals.items():
        (low, high), (short, long) = ([10 ** (edge / CELLS_A_DECADE) for edge in (at, at + 1)] for at in (wait, run))
        failed = cells[wait, run, True]
        tip = counted(count, "attempt") + (f", {failed:,} failed" if failed else "")
        style = "failed" if 2 * failed > count else "running"
        rect = _rect(style, x(short), y(high), x(long) - x(short), y(low) - y(high), tip)
        rect.set("opacity", f"{0.15 + 0.85 * math.log(count + 1) / most:.2f}")
        yield rect


def _against_request(
    name: str, histogram: Histogram, show: Show, steps: Sequence[float], floor: float, marks: Sequence[Element]
) -> Element:
    def x(value: float) -> float:
        return 10 + 290 * value / histogram.top

    step = round_step(histogram.top / 5, steps)
    parts = [_line("axis", 10, floor, 300, floor)]
    for value in (tick * step for tick in range(int(histogram.top / step) + 1)):
        label = tag("text.middle", show(value) if value else "0", x=x(value), y=floor + 17)
        parts += [_line("axis", x(value), floor, x(value), floor + 4), label]
    parts += marks
    parts += [_line("asked", x(value), 14, x(value), floor) for value in histogram.asked[-8:]]
    if histogram.asked:
        parts.append(tag("text.middle.strong", "asked", x=max(20, x(histogram.asked[-1])), y=10))
    return _svg(name, 316, floor + 22, *parts)


def spread(name: str, histogram: Histogram, show: Show, steps: Sequence[float]) -> Element:
    floor, bins = 104, list(zip(histogram.fine, histogram.failed, strict=True))
    most, width, size = max(map(sum, bins)), 290 / len(bins), histogram.top / len(bins)
    marks = []
    for at, counts in enumerate(bins):
        y = float(floor)
        for style, count in zip(("running", "failed"), counts, strict=True):
            if count:
                height = max(1.5, 84 * count / most)  # one task among thousands still shows
                y -= height
                tip = f"{counted(round(count), 'failed task' if style == 'failed' else 'task')}: "
                marks.append(
                    _rect(
                        style,
                        10 + at * width,
                        y,
                        width - 1,
                        height,
                        f"{tip}{show(at * size)} to {show((at + 1) * size)}",
                    )
                )
    return _against_request(name, histogram, show, steps, floor, marks)


def gauge(name: str, histogram: Histogram, value: float, show: Show, steps: Sequence[float]) -> Element:
    """For one task."""
    bar = _rect("failed" if any(histogram.failed) else "running", 10, 20, max(2, 290 * value / histogram.top), 14)
    return _against_request(name, histogram, show, steps, 40, [bar])
