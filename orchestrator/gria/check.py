"""checkJob: reports on a workspace's job."""

import json
import sys
from typing import Any, NoReturn

from orchestrator.client import portals
from orchestrator.client.link import Link
from orchestrator.core.text import printable
from orchestrator.gria import lock, status
from orchestrator.gria.workspace import existing_workspace
from orchestrator.gria.wrapper import as_text, parser_for, run_wrapper
from orchestrator.store import markers
from orchestrator.store.home import Home
from orchestrator.system import files
from orchestrator.system.entry import run_command

STDERR_TAIL_BYTES = 2**16


def main() -> NoReturn:
    run_command("checkJob", _check)


def _check() -> int:
    description = "Report on a workspace's job. Exit 0 means that the report is valid, also if the job failed."
    given = parser_for("checkJob", description, "prints the report").parse_args()
    workspace = existing_workspace(given.workspace)
    link = Link(Home())
    if target := portals.job_in(link.home, workspace):
        status.catch_up(link, target)
        status.leave_to_daemon(link, target)
    if given.wrapper:
        lock.is_held(workspace)  # empties the lock of a dead startJob
        run_wrapper(link, target, workspace, given, sys.stderr if given.json else sys.stdout)
    if given.json:
        print(json.dumps(status.fields(workspace, target)))
    elif not given.wrapper:
        _report(workspace, status.fields(workspace, target))
    return 0


def _report(workspace: str, job: dict[str, Any]) -> None:
    lines = {
        "state": job["state"],
        "cause": job["cause"],
        "reason": job["reason"],
        "exit code": job["exit_code"],
        "job": job["id"],
        "back end": job["backend"],
        "native id": job["native_id"],
        "node": job["node"],
        "submitted": status.written_at(workspace, markers.SUBMITTED) or job["submitted_at"],
        "wrapper started": job["started_at"],
        "application started": status.written_at(workspace, *markers.APP_STARTED),
        "application ended": status.written_at(workspace, *markers.APP_ENDED),
        "wrapper ended" if job["started_at"] else "ended": job["ended_at"],
    }
    for label, value in lines.items():
        if value is not None:
            print(f"{label}: {printable(str(value))}")
    found = files.read_regular(f"{workspace}/{markers.STDERR}", STDERR_TAIL_BYTES, tail=True)
    if found and found[0]:
        part = f" (its last {STDERR_TAIL_BYTES // 1024} KiB)" if len(found[0]) == STDERR_TAIL_BYTES else ""
        print(f"\n{markers.STDERR}{part}:", as_text(found[0]).removesuffix("\n"), sep="\n")
