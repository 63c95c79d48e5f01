"""What happened to one task, and when."""

from collections.abc import Iterator

from orchestrator.core.job import Attempt, Task
from orchestrator.core.states import FINAL, State
from orchestrator.store import markers
from orchestrator.store.ledger import Ledger
from orchestrator.system import files
from orchestrator.views.usage import run_seconds
from orchestrator.views.wording import counted, duration, moment, size

_MOST_ATTEMPTS = 10
_APPLICATION = ((markers.APP_STARTED, "the application started"), (markers.APP_ENDED, "the application ended"))


def rows(ledger: Ledger, position: int, now: float) -> list[tuple[str, str]]:
    """A time and an event each."""
    task = ledger.task(position)
    attempts = (*task.past, task)
    events: list[tuple[float | None, str]] = [(ledger.job.created_at, "submitted")]
    if hidden := len(attempts[:-_MOST_ATTEMPTS]):
        events.append((None, f"({counted(hidden, 'earlier attempt')})"))
    for attempt in attempts[hidden:]:
        lead = f"attempt {attempt.attempt}: " if task.past else ""
        events += [(at, lead + text) for at, text in _events(ledger, position, attempt, now)]
    return [(moment(at, now) if at else "", text) for at, text in events]


def _events(ledger: Ledger, position: int, attempt: Attempt, now: float) -> Iterator[tuple[float | None, str]]:
    current = attempt if isinstance(attempt, Task) else None
    native_id = current.native_id_at(position) if current else attempt.native_id
    packed = ledger.recipes[ledger.task(position).recipe].packing
    if attempt.submitted_at and (native_id or attempt.started_at or (current and current.state is State.QUEUED)):
        yield (
            attempt.submitted_at,
            "queued for a lane" if packed else f"queued as {native_id}" if native_id else "queued",
        )
    if attempt.started_at:
        waited = f" after {duration(attempt.started_at - attempt.submitted_at)}" if attempt.submitted_at else ""
        where = (f" on {attempt.node}" if attempt.node else "") + (
            f" in job {native_id}" if packed and native_id else ""
        )
        yield attempt.started_at, f"started{where}{waited}"
        workspace = ledger.job.task_workspace(position)
        for names, text in _APPLICATION:
            found = (files.read_regular(markers.output_path(workspace, attempt.attempt, name), 0) for name in names)
            if marker := next(filter(None, found), None):
                yield marker[1], text
    if current and current.state not in FINAL:
        since = attempt.started_at or attempt.submitted_at or (current.past and current.past[-1].ended_at)
        yield now, f"{current.state} for {duration(now - (since or ledger.job.created_at))} so far"
    else:
        yield attempt.ended_at, _outcome(attempt, current.state if current else None)


def _outcome(attempt: Attempt, state: State | None) -> str:
    text = f"failed ({attempt.cause})" if attempt.cause else str(state or State.CANCELLED)
    if (seconds := run_seconds(attempt)) is not None:
        text += f" after {duration(seconds)}"
    if attempt.exit_code:
        text += f", exit code {attempt.exit_code}"
    return text + (f", peak {size(attempt.peak_mib)}" if attempt.peak_mib and not state else "")
