"""startJob's one try at a submission, and what it makes of earlier tries. All of it runs under the workspace's lock."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from msgspec.structs import replace

from orchestrator.client import intake, portals
from orchestrator.client.link import Link
from orchestrator.client.references import Target
from orchestrator.client.session import edit
from orchestrator.core import verdicts
from orchestrator.core.errors import OrchError
from orchestrator.core.job import Answer, Job, Task
from orchestrator.core.profile import Profile
from orchestrator.core.resources import Resources
from orchestrator.core.states import FINAL, Cause, State
from orchestrator.engine.supervisor import act_alone
from orchestrator.store import lease, markers
from orchestrator.store.home import Home
from orchestrator.store.journal import create_journal
from orchestrator.store.ledger import Ledger
from orchestrator.system import files, process
from orchestrator.system.log import file_logger

_DIED = "startJob died before it could submit the job."


def is_taken(link: Link, workspace: str) -> bool:
    """True if the workspace's job was accepted. If false, no earlier submission can run any more."""
    ledger = portals.last_job_at(link.home, workspace)
    if ledger and portals.left_traces(ledger):
        if not _was_accepted(ledger.task()):
            _change(ledger, State.WAITING, lambda task: verdicts.failed(task, Cause.REJECTED, _DIED, time.time()))
            _change(ledger, State.SUBMITTING, lambda task: replace(task, submitter=None))
        return _conclude(link, ledger)
    if portals.stated_native_id(workspace) or os.path.lexists(f"{workspace}/{markers.STARTED}"):
        return True
    if ledger and ledger.state not in FINAL:
        _require_over(link, ledger)
    return False


def _require_over(link: Link, ledger: Ledger) -> None:
    """The path has a new workspace, into which its last job could still write."""
    link.sync_alone_if_need_be([ledger.job.id])
    for state in (State.QUEUED, State.RUNNING):  # there are no markers left to wait for
        _change(ledger, state, lambda task: verdicts.vanished(task, time.time()) if task.gone_at else task)
    link.nudge([ledger.job.id])
    if ledger.state not in FINAL:
        raise OrchError(
            f"job {ledger.job.id} had a workspace at this path and is still {ledger.state}. "
            "End it with killJob, or use another path."
        )


def submit(
    link: Link, workspace: str, cwd: str, command: Sequence[str], profile: Profile, resources: Resources
) -> None:
    for name in (markers.NATIVE_ID, markers.EXIT_CODE, markers.ENDED):
        files.remove(f"{workspace}/{name}")
    ledger = _record(link.home, workspace, cwd, command, profile, resources)
    _act(ledger, read_all=bool(profile.max_queued or profile.hosts))  # limits and pools count the other jobs
    if not _conclude(link, ledger):
        raise OrchError(f"the job was not submitted. {ledger.task().reason}")


def _record(
    home: Home, workspace: str, cwd: str, command: Sequence[str], profile: Profile, resources: Resources
) -> Ledger:
    recipe, environment = intake.caller_recipe(profile)
    _, lines = intake.with_lines(replace(recipe, resources=resources, portal=True), environment)
    job = Job(
        id=home.reserve_ids(1)[0],
        name=os.path.basename(command[0])[:60],
        command=tuple(command),
        cwd=cwd,
        workspace=workspace,
        created_at=time.time(),
        submitter=process.own_identity(),
    )
    portals.register(home, workspace, job.id)  # first, so that no job exists which the next startJob cannot find
    create_journal(home, job, lines)
    return Ledger(home, job.id)


def _conclude(link: Link, ledger: Ledger) -> bool:
    """Settles whether the job was accepted, and leaves the rest to the daemon."""
    try:
        if ledger.state is State.SUBMITTING and ledger.task().submitter is None:
            _act(ledger)
            # The scheduler cannot say, so the claim decides: once we have won it, a late copy leaves at once.
            if _change(ledger, State.SUBMITTING, lambda task: replace(task, answer=Answer.DEFERRED)):
                _act(ledger)
    finally:
        with suppress(OSError):  # the job does not depend on the daemon
            if not ledger.settled:
                link.nudge([ledger.job.id])
    task = ledger.task()
    if _was_accepted(task):
        _ensure_native_id(ledger.job, task)
        return True
    if task.state not in FINAL:
        raise OrchError(f"it is not known whether job {ledger.job.id} was submitted. Run startJob again. {task.reason}")
    return False


def _was_accepted(task: Task) -> bool:
    """A later attempt comes from `orch retry`, which then has charge of the workspace."""
    began = task.native_id or task.started_at or task.exit_code is not None or task.attempt > 1
    return bool(began) or task.state in (State.QUEUED, State.RUNNING)


def _ensure_native_id(job: Job, task: Task) -> None:
    native_id = task.native_id
    if not native_id and (claim := markers.read_attempt(markers.claim_path(job, 0, task), expect_end=False)[0]):
        native_id = claim.native_id
    if native_id and not os.path.lexists(f"{job.workspace}/{markers.NATIVE_ID}"):
        markers.write_marker(job.workspace, markers.NATIVE_ID, native_id)


def _change(ledger: Ledger, state: State, change: Callable[[Task], Task]) -> int:
    return edit(Target(ledger), [state], lambda _, task: change(task))


def _act(ledger: Ledger, *, read_all: bool = False) -> None:
    log = file_logger(lease.log_path(ledger.home))
    act_alone(ledger.home, log, {ledger.job.id}, launches=True, queries=False, read_all=read_all)
    ledger.refresh()
