"""Which job a workspace belongs to. The workspace only hints; the answer comes from ORCH_HOME."""

import hashlib
import os
import re
from contextlib import suppress

from orchestrator.client import references
from orchestrator.client.references import Target
from orchestrator.core.job import Job
from orchestrator.core.states import FINAL
from orchestrator.store import markers
from orchestrator.store.home import Home
from orchestrator.store.journal import NoSuchJobError
from orchestrator.store.ledger import Ledger
from orchestrator.system import files


def _entry(home: Home, workspace: str) -> str:
    digest = hashlib.blake2b(os.fsencode(os.path.realpath(workspace)), digest_size=16)
    return f"{home.path}/portals/{digest.hexdigest()}"


def register(home: Home, workspace: str, job_id: int) -> None:
    markers.write_marker(workspace, markers.JOB_ID, f"{home.id} {job_id}")
    files.replace(_entry(home, workspace), b"%d\n" % job_id)


def _registered_id(home: Home, workspace: str) -> int | None:
    found = files.read_regular(_entry(home, workspace), 32)
    return int(found[0]) if found and found[0].strip().isdigit() else None


def forget(home: Home, job: Job) -> None:
    if _registered_id(home, job.workspace) == job.id:
        files.remove(_entry(home, job.workspace))


def last_job_at(home: Home, workspace: str) -> Ledger | None:
    """The last job that startJob made at this path, where there may be a new workspace by now."""
    with suppress(NoSuchJobError):
        if job_id := _registered_id(home, workspace):
            return Ledger(home, job_id)
    return None


def left_traces(ledger: Ledger) -> bool:
    """False if the workspace was wiped, or another has taken its path."""
    job = ledger.job
    hint = files.read_regular(f"{job.workspace}/{markers.JOB_ID}", 64)
    if hint and hint[0] == f"{ledger.home.id} {job.id}\n".encode():
        return True
    # A claim that is void or empty may have been made in the new workspace.
    claim, _ = markers.read_attempt(markers.claim_path(job, 0, ledger.task()), expect_end=False)
    return bool(claim and claim.started_at)


def stated_native_id(workspace: str) -> str | None:
    """Only to be shown, as anybody can have written it. A failed `qsub >.jobPID` leaves a file but no id."""
    found = files.read_regular(f"{workspace}/{markers.NATIVE_ID}", 200)
    text = found[0].decode(errors="replace").strip() if found else ""
    return None if text in ("", "0") else text


def job_in(home: Home, workspace: str) -> Target | None:
    """Made through any door."""
    ledger = last_job_at(home, workspace)
    if ledger and (left_traces(ledger) or ledger.state not in FINAL):
        return Target(ledger)
    real = os.path.realpath(workspace)
    # Our own workspaces end in ID, or in ID/SHARD/INDEX.
    for pattern in (r".*/([0-9]{1,18})", r".*/([0-9]{1,18})/[0-9]+/([0-9]{1,18})"):
        with suppress(NoSuchJobError):
            if found := re.fullmatch(pattern, real):
                target = references.resolve(home, ".".join(found.groups()))
                job = target.ledger.job
                if not target.is_sweep and os.path.realpath(job.task_workspace(target.position or 0)) == real:
                    return target
    return None
