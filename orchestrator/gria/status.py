"""How a workspace's job stands."""

from contextlib import suppress
from typing import Any

from orchestrator.client import portals
from orchestrator.client.link import Link
from orchestrator.client.records import Record, record
from orchestrator.client.references import Target
from orchestrator.core.clock import rfc3339
from orchestrator.core.errors import OrchError
from orchestrator.core.states import Cause, State
from orchestrator.core.text import printable
from orchestrator.gria import lock
from orchestrator.store import markers
from orchestrator.system import files
lazy from orchestrator.engine.tracker import mark_if_failed


def catch_up(link: Link, target: Target) -> None:
    ledger = target.ledger
    if not ledger.settled:
        link.sync_alone_if_need_be([ledger.job.id])
        ledger.refresh()
    if target.state in (State.FAILED, State.CANCELLED):
        # Whoever gave the verdict may have died before the markers were written.
        mark_if_failed(ledger, target.position or 0, ledger.task(target.position or 0))


def leave_to_daemon(link: Link, target: Target) -> None:
    """It writes the end markers of a job that dies, for callers who read only files."""
    if not target.ledger.settled:
        with suppress(OSError, OrchError):
            link.nudge([target.ledger.job.id])


def written_at(workspace: str, *names: str) -> str | None:
    found = next(filter(None, (files.read_regular(f"{workspace}/{name}", 0) for name in names)), None)
    return rfc3339(found[1]) if found else None


def fields(workspace: str, target: Target | None) -> dict[str, Any]:
    """The job's record. For a job that we have none of, as much of one as the markers give."""
    submitting = lock.is_held(workspace)
    known = target and record(target)
    # The record of a refused job is out of date while startJob tries again.
    if known and not (submitting and known.cause == Cause.REJECTED and not known.native_id):
        return known.as_dict()
    native_id = portals.stated_native_id(workspace)
    started_at = written_at(workspace, markers.STARTED)
    if not (submitting or native_id or started_at):
        raise OrchError(f"no job was started in {workspace}.")
    end = None if submitting else markers.read_exit_marker(workspace)
    state = State.SUBMITTING if submitting else State.RUNNING if started_at else State.QUEUED
    return dict.fromkeys(name for name in Record.__struct_fields__ if name != "counts") | {
        "native_id": native_id and printable(native_id),
        "workspace": workspace,
        "attempt": 1,
        "state": (state if not end else State.FAILED if end.code else State.SUCCEEDED).value,
        "cause": Cause.EXIT.value if end and end.code else None,
        "reason": None if submitting else "Orch has no record of this job. Only its markers were read.",
        "exit_code": end and end.code,
        "submitted_at": written_at(workspace, markers.SUBMITTED),
        "started_at": started_at,
        "ended_at": end and written_at(workspace, markers.ENDED, markers.EXIT_CODE),
    }
