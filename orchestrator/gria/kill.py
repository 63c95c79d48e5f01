"""killJob: ends a workspace's job with all its processes."""

import json
import sys
import time
from collections.abc import Callable
from typing import NoReturn

from orchestrator.client import portals
from orchestrator.client.link import Link
from orchestrator.client.references import Target
from orchestrator.client.session import CANCEL_PATIENCE_S, Session
from orchestrator.core.errors import OrchError
from orchestrator.core.states import FINAL
from orchestrator.core.text import printable
from orchestrator.gria import lock, status
from orchestrator.gria.workspace import existing_workspace
from orchestrator.gria.wrapper import parser_for, run_wrapper
from orchestrator.store import markers
from orchestrator.system.entry import describe, run_command

_START_PATIENCE_S = 5


def main() -> NoReturn:
    run_command("killJob", _kill)


def _kill() -> int:
    description = "End a workspace's job. Exit 0 means that the job is, or already was, ending."
    given = parser_for("killJob", description, "asks the application to stop").parse_args()
    workspace = existing_workspace(given.workspace)
    session = Session()
    _wait(lambda: not lock.is_held(workspace), _START_PATIENCE_S)  # a startJob under way may have no record yet
    target = portals.job_in(session.home, workspace)
    if target and _has_ended(target):
        status.catch_up(session.link, target)  # it keeps its own verdict
    if given.wrapper:
        try:
            run_wrapper(session.link, target, workspace, given, sys.stderr if given.json else sys.stdout)
        except (OrchError, OSError) as error:
            problem = describe(error) if isinstance(error, OSError) else str(error)
            print(f"killJob: {printable(problem)} The job is cancelled all the same.", file=sys.stderr)
    if target:
        session.request_cancel([target])
        _see_through(session.link, target)
    job = status.fields(workspace, target)
    if job["state"] not in FINAL:
        if not target:
            # Anybody can have written .jobPID.
            raise OrchError(f"{session.home.path} has no record of the job in {workspace}, so it cannot be cancelled.")
        print(f"killJob: job {target.id} has not stopped yet. The cancel is repeated until it has.", file=sys.stderr)
    if given.json:
        print(json.dumps(job))
    return 0


def _has_ended(target: Target) -> bool:
    """From files alone: without a daemon, each catching up would call the scheduler again."""
    ledger, position = target.ledger, target.position or 0
    ledger.refresh()
    claim = markers.claim_path(ledger.job, position, ledger.task(position))
    return target.state in FINAL or markers.read_attempt(claim)[1] is not None


def _see_through(link: Link, target: Target) -> None:
    status.catch_up(link, target)
    status.leave_to_daemon(link, target)
    if target.state not in FINAL:
        _wait(lambda: _has_ended(target), CANCEL_PATIENCE_S)
        status.catch_up(link, target)


def _wait(condition: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
