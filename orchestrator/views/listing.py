"""The tables of `orch ls`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from orchestrator.client.records import reason_of, was_skipped
from orchestrator.core.job import Task
from orchestrator.core.states import FINAL, Cause, State
from orchestrator.core.text import printable
from orchestrator.store import rows
from orchestrator.store.ledger import Ledger
from orchestrator.views.wording import clipped, duration, padded, size, width_of

Row = dict[str, str]

# To fit a terminal, these columns shrink as far as this, in turn. At 0 a column is left out.
_SHRINKING = (("DETAIL", 34), ("NAME", 20), ("VALUES", 20), ("NODE", 12), ("BACKEND", 10), ("DETAIL", 22),
              ("NAME", 12), ("VALUES", 12), ("BACKEND", 0), ("NODE", 0), ("AGE", 0), ("MEMORY", 0), ("ATTEMPT", 0),
              ("DETAIL", 8), ("DETAIL", 0), ("TIME", 0))  # fmt: skip
_GAP = 2


def job_row(ledger: Ledger, now: float) -> Row:
    job = ledger.job
    if job.is_sweep:
        ended_at = ledger.changed_at if ledger.state in FINAL else None
        recipe, took, detail = ledger.recipe, _took(ledger.started_at, ended_at, now), _sweep_detail(ledger)
    else:
        task = ledger.task()
        recipe, took, detail = (
            ledger.recipes[task.recipe],
            _took(task.started_at, task.ended_at, now),
            _detail(ledger, task),
        )
        if task.state is State.RUNNING and not detail:
            detail = f"on {task.node}"
        if task.attempt > 1 and task.state is not State.WAITING:
            detail = ", ".join(filter(None, (f"attempt {task.attempt}", detail)))
    return {
        "ID": str(job.id),
        "NAME": job.name,
        "STATE": ledger.state,
        "BACKEND": recipe.profile.name,
        "AGE": _age(now - job.created_at),
        "TIME": took,
        "DETAIL": detail,
    }


def task_row(ledger: Ledger, position: int, task: Task, now: float) -> Row:
    return {
        "ID": ledger.job.task_id(position),
        "VALUES": " ".join(rows.row(ledger.home, ledger.job, position)),
        "STATE": task.state,
        "ATTEMPT": str(task.attempt),
        "NODE": task.node or "",
        "TIME": _took(task.started_at, task.ended_at, now),
        "MEMORY": size(task.peak_mib) if task.peak_mib else "",
        "DETAIL": _detail(ledger, task),
    }


def _age(seconds: float) -> str:
    unit, length = next(each for each in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)) if max(1, seconds) >= each[1])
    return f"{max(0, seconds) // length:.0f}{unit}"


def _took(started_at: float | None, ended_at: float | None, now: float) -> str:
    return duration((ended_at or now) - started_at) if started_at else ""


def _detail(ledger: Ledger, task: Task) -> str:
    if task.cause in (Cause.EXIT, Cause.SIGNAL):
        return f"exit code {task.exit_code}" + (" (signal)" if task.cause is Cause.SIGNAL else "")
    return task.cause or _clause(reason_of(ledger, task) or "")


def _clause(sentence: str) -> str:
    text = sentence.removeprefix("It ").removesuffix(".")
    return text[:1].lower() + text[1:]


def _sweep_detail(ledger: Ledger) -> str:
    """What needs attention comes first, as the end may be cut off."""
    if was_skipped(ledger):
        return f"{len(ledger.codes):,} skipped"
    notable = (State.FAILED, State.CANCELLED, State.RUNNING)
    parts = [f"{count:,} {state}" for state in notable if (count := ledger.count(state))]
    parts.append(f"{ledger.count(State.SUCCEEDED):,}/{len(ledger.codes):,} ok")
    if ledger.state is State.WAITING and ledger.note:
        parts.append(_clause(ledger.note))
    return ", ".join(parts)


def by_column(table: Iterable[Row]) -> dict[str, list[str]]:
    """Printable. A column with nothing in it is left out."""
    columns: dict[str, list[str]] = {}
    for row in table:
        for name, text in row.items():
            columns.setdefault(name, []).append(printable(text))
    return {name: cells for name, cells in columns.items() if any(cells)}


def fitted(columns: Mapping[str, Sequence[str]], width: int | None) -> dict[str, Iterator[str]]:
    """Each column's heading and cells, padded."""
    widths = {name: max(len(name), max(map(width_of, cells))) for name, cells in columns.items()}
    for name, least in _SHRINKING if width else ():
        excess = sum(widths.values()) + _GAP * (len(widths) - 1) - (width or 0)
        if excess > 0 and name in widths:
            widths[name] = min(widths[name], max(least, widths[name] - excess))
            if not least:
                del widths[name]
    return {name: _cells(name, columns[name], room) for name, room in widths.items()}


def _cells(name: str, cells: Iterable[str], room: int) -> Iterator[str]:
    yield padded(clipped(name, room), room)
    blank = "" if name == "DETAIL" else "-"
    for cell in cells:
        yield (cell or blank).ljust(room) if cell.isascii() and len(cell) <= room else padded(clipped(cell, room), room)
