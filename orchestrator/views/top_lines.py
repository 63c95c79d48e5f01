"""Single lines of `orch top`. They are built from pieces and never parsed, so no text can pass for markup."""

from collections.abc import Iterable, Mapping, Sequence

from rich.console import Console
from rich.text import Text

from orchestrator.client.records import Record, record
from orchestrator.client.references import Target
from orchestrator.core.states import FINAL, State
from orchestrator.core.text import printable
from orchestrator.store import rows
from orchestrator.store.ledger import Ledger
from orchestrator.views.top_lists import TABS
from orchestrator.views.wording import size

# The terminal's own colours, which suit its background.
_COLOURS = {
    State.WAITING: "dim",
    State.SUBMITTING: "yellow",
    State.QUEUED: "yellow",
    State.RUNNING: "cyan",
    State.SUCCEEDED: "green",
    State.FAILED: "red",
    State.CANCELLED: "magenta",
}
# Each part of a bar has a shape of its own, for those who see no colour.
_BAR = {"done": "■", "failed": "x", "cancelled": "-", "running": "▸", "pending": "·"}
_STATE_WIDTH = max(map(len, State))
_TIME_WIDTH = 6


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style=style, no_wrap=True, end="")


def fitted(text: Text, width: int) -> Text:
    text.truncate(max(1, width), overflow="ellipsis", pad=True)
    return text


def apart(left: Text, right: Text, width: int) -> Text:
    return Text.assemble(fitted(left, width - right.cell_len - 1), " ", right)


def rule(title: str, width: int) -> Text:
    line = Text.assemble(("── ", "dim"), plain(title, "bold"), " ")
    return line.append("─" * (width - line.cell_len), "dim")


def wrapped(lines: Iterable[Text], width: int) -> list[Text]:
    """Later parts of a line keep its indent."""
    console, parts = Console(), []
    for line in lines:
        indent = min(3, len(line) - len(line.plain.lstrip()))
        wrapped = line[indent:].wrap(console, max(2, width - indent), no_wrap=False, overflow="fold")
        parts += [Text.assemble(" " * indent, part) for part in wrapped]
    return parts


def hints(keys: Mapping[str, str], width: int) -> Text:
    """Where they do not all fit, the first ones go."""
    parts = [Text.assemble((f" {key} ", "bold"), plain(f"{action} ", "dim")) for key, action in keys.items()]
    while len(parts) > 1 and sum(part.cell_len for part in parts) > width + 1:
        del parts[0]
    return Text.assemble(*parts)


def tabs(tally: Mapping[str, int], chosen: str, width: int) -> Text:
    for show in ("{:,}".format, _thousands):
        line = Text()
        for tab, count in tally.items():
            colour = _COLOURS[TABS[tab][-1]] if count and tab != "all" else "" if count else "dim"
            line.append(f" {tab} {show(count)} ", "reverse bold" if tab == chosen else colour)
        if line.cell_len <= width:
            break
    return line


def _thousands(count: int) -> str:
    return f"{count // 1000}k" if count >= 10_000 else str(count)


def brief(seconds: float) -> str:
    """Past a minute it changes once a minute, which spares a slow line the redrawing."""
    minutes = int(max(0, seconds)) // 60
    if not minutes:
        return f"{int(max(0, seconds))}s"
    hours, days = minutes // 60, minutes // 1440
    return f"{days}d{hours % 24:02}h" if days else f"{hours}h{minutes % 60:02}m" if hours else f"{minutes}m"


def bar(ledger: Ledger, width: int) -> Text:
    """A state with any task in it gets a cell: one failure in a million shows."""
    counts = {tab: ledger.count(*TABS[tab]) for tab in _BAR}
    cells = {tab: max(1, count * width // len(ledger.codes)) for tab, count in counts.items() if count}
    cells[max(cells, key=counts.__getitem__)] += width - sum(cells.values())
    return Text.assemble(*((_BAR[tab] * many, _COLOURS[TABS[tab][0]]) for tab, many in cells.items()))


def progress(ledger: Ledger, width: int, seconds_left: float | None) -> Text:
    line = bar(ledger, max(len(_BAR), min(30, width // 3)))
    line.append(f" {ledger.count(*FINAL):,}/{len(ledger.codes):,}")
    extras = [plain(f" {failed:,} failed", "red")] if (failed := ledger.count(State.FAILED)) else []
    if seconds_left is not None:
        extras.append(plain(f" {brief(seconds_left)} left", "dim"))
    for extra in extras:
        if line.cell_len + extra.cell_len <= width:
            line.append(extra)
    return line


def _fate(result: Record) -> Text:
    """In a few words: the pane below has the whole sentence."""
    again = f"attempt {result.attempt}" if result.attempt > 1 else None
    place = result.node and f"on {result.node}"
    if result.state == State.FAILED:
        cause = f"exit {result.exit_code}" if result.cause == "exit" else result.cause
        return Text.assemble(plain(cause or "", "red"), " ", plain(", ".join(filter(None, (place, again)))))
    peak = f"peak {size(result.peak_memory_mib)}" if result.peak_memory_mib else None
    words = place, again, peak if result.state in FINAL else result.reason
    return plain(", ".join(filter(None, words)), "" if result.state == State.RUNNING else "dim")


def _elapsed(target: Target, now: float) -> Text:
    """The run time, or dimmed the wait so far."""
    ledger = target.ledger
    if target.is_sweep:
        started, ended = ledger.started_at, ledger.changed_at
    else:
        task = target.task
        started, ended = task.started_at, task.ended_at or now
    if target.state in FINAL:
        return plain(brief(ended - started) if started else "")
    return plain(brief(now - started)) if started else plain(brief(now - ledger.job.created_at), "dim")


class Table:
    """Columns for jobs, or for the tasks of `sweep`."""

    def __init__(self, width: int, longest_id: int, sweep: Ledger | None) -> None:
        self._sweep = sweep
        self._id = max(2, longest_id)
        room = width - self._id - _STATE_WIDTH - _TIME_WIDTH - 7
        self._name = (
            0 if sweep and not sweep.job.columns else min(40, room * (2 if sweep else 1) // (5 if sweep else 4))
        )
        self._fate = room - self._name

    def _join(self, cells: Sequence[Text], *, chosen: bool = False) -> Text:
        identity, name, state, fate, elapsed = cells
        identity.align("right", self._id)
        elapsed.align("right", _TIME_WIDTH)
        head = Text.assemble(" ", identity, "  ", fitted(name, self._name) if self._name else "")
        if chosen:
            head.stylize("reverse bold")
        return Text(" ").join((head, fitted(state, _STATE_WIDTH), fitted(fate, self._fate), elapsed))

    def heading(self) -> Text:
        name = " ".join(self._sweep.job.columns).upper() if self._sweep else "NAME"
        words = "ID", name, "STATE", "NOTE" if self._sweep else "PROGRESS", "TIME"
        return self._join([plain(word, "dim") for word in words])

    def row(self, target: Target, now: float, seconds_left: float | None, *, chosen: bool) -> Text:
        ledger, state = target.ledger, target.state
        values = rows.row(ledger.home, ledger.job, target.position or 0) if self._sweep else [ledger.job.name]
        fate = progress(ledger, self._fate, seconds_left) if target.is_sweep else _fate(record(target))
        cells = plain(target.id), plain(" ".join(values)[:200]), plain(state, _COLOURS[state]), fate
        return self._join([*cells, _elapsed(target, now)], chosen=chosen)
