"""The one path by which tasks reach a back end: record the intent, write the job file, submit, record the answer."""

import errno
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache, partial

from msgspec.structs import replace

from orchestrator.backends.base import Backend, Staging
from orchestrator.backends.dialect import Request
from orchestrator.core import verdicts
from orchestrator.core.errors import OrchError
from orchestrator.core.job import Answer, Job, Member, Task, Travel
from orchestrator.core.states import Accepted, Cause, Deferred, Outcome, Refused, State, Unknown
from orchestrator.core.text import printable
from orchestrator.engine import jobfile
from orchestrator.engine.board import CLAIM_ONLY, WITH_END, Board
from orchestrator.engine.jobfile import Launch
from orchestrator.engine.queries import FIRST_QUERY_DELAY_S
from orchestrator.engine.site import Site
from orchestrator.inputs.profile_mapping import with_profile
from orchestrator.store import markers, rows
from orchestrator.store.journal import Edit
from orchestrator.store.ledger import FLYING_CODES, WAITING_CODES, Ledger
from orchestrator.system import files, process
from orchestrator.system.entry import describe

Run = tuple[int, int, Task]
Batch = Sequence[tuple[Ledger, Sequence[Run]]]
_LASTING = (errno.EACCES, errno.EPERM, errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG, errno.EISDIR)
_PLACEHOLDER_INDEX = 987654321987


def new_token(name: str) -> str:
    """Doubles as the scheduler's job name, so it holds only what every scheduler takes."""
    stem = re.sub(r"[^A-Za-z0-9]+", "_", name)[:24].lstrip("0123456789_") or "job"
    return f"{stem}-{os.urandom(6).hex()}"


def prepare(board: Board, site: Site, batch: Batch, travel: Travel) -> Launch:
    """Makes the directories. The launch has no members yet."""
    ledger, runs = batch[0]
    job, (position, _, task) = ledger.job, runs[0]
    recipe, token = ledger.recipes[task.recipe], new_token(job.name)
    directory = job.task_workspace(position) if travel is Travel.ALONE else f"{site.work_root}/launches/{token}"
    if not recipe.portal:
        for path in sorted({directory, *(ledger.job.workspace for ledger, _ in batch)}):
            files.make_private_directory(path)
    if not site.environment or site.environment[0] != recipe.environment:
        site.environment = recipe.environment, ledger.environment(task.recipe)
    environment = site.environment[1]
    site.backend.environment = environment.inherited
    resources, mapped = with_profile(recipe.resources_for(task), recipe.profile)
    return Launch(
        token=token,
        travel=travel,
        directory=directory,
        work_root=site.work_root,
        recipe=recipe,
        resources=resources,
        mapped=mapped,
        environment=environment,
        members=(),
    )


def enlist(
    launch: Launch, ledger: Ledger, runs: Sequence[Run], slot: int, **changes: object
) -> tuple[list[Edit], list[Member]]:
    """Gives tasks their places in a launch, from `slot` on."""
    edits, members = [], []
    directory = None if launch.travel is Travel.ALONE else launch.directory
    for first, stop, task in runs:
        new = replace(
            task,
            token=launch.token,
            travel=launch.travel,
            launch_directory=directory,
            first_slot=slot - first,
            reason="",
            not_before=None,
            **changes,
        )
        edits.append(Edit(first, stop, task, new))
        members.append(Member(ledger.job, first, stop, new, partial(rows.row, ledger.home, ledger.job)))
        slot += stop - first
    return edits, members


def begin(board: Board, site: Site, batch: Batch, host: str | None, throttle: int | None) -> None:
    size = sum(stop - first for _, runs in batch for first, stop, _ in runs)
    try:
        launch = prepare(board, site, batch, Travel.ALONE if size == 1 else Travel.ARRAY)
    except OSError as error:
        return cannot_prepare(board, site, batch, error)
    board.launching[launch.token] = []
    site.was_empty = site.was_empty or not site.flying_total
    members: list[Member] = []
    slot = 0
    try:
        for ledger, runs in batch:
            with board.guard(ledger.job.id):
                intent = {"state": State.SUBMITTING, "submitter": process.own_identity(), "submitted_at": board.now()}
                edits, enlisted = enlist(launch, ledger, runs, slot, host=host, **intent)
                if board.commit(ledger, edits):
                    members += enlisted
                    slot += sum(member.stop - member.first for member in enlisted)
    finally:
        site.submissions += 1
        # With more jobs in line, a ring would only cost them time.
        rings = not (site.backend.tells_ends and (len(site.ready) > 1 or batch[0][0].count(State.WAITING)))
        board.spawn(_submit, board, site, replace(launch, members=members, rings=rings), host, throttle)
    return None


def cannot_prepare(board: Board, site: Site, batch: Batch, error: OSError) -> None:
    outcome = _trouble(error)
    # Only startJob has a caller who must hear at once. Any other job can wait for room on the disk.
    if isinstance(outcome, Deferred) and batch[0][0].job.submitter != process.own_identity():
        return _pause(board, site, outcome.reason, first_s=2)
    for ledger, runs in batch:
        fail_waiting(board, ledger, [run[:2] for run in runs], Cause.REJECTED, outcome.reason)
    return None


def fail_waiting(board: Board, ledger: Ledger, ranges: Sequence[tuple[int, int]], cause: Cause, reason: str) -> None:
    now = board.now()
    board.update(
        ledger.job.id, ranges, WAITING_CODES, lambda _, task: verdicts.failed(task, cause, printable(reason), now)
    )


def _trouble(error: OSError) -> Refused | Deferred:
    reason = f"Its files cannot be written: {describe(error)}."
    return Refused(reason) if error.errno in _LASTING else Deferred(reason)


def write_files(launch: Launch, site: Site, request: Request) -> list[str]:
    contents = jobfile.render(launch, site.backend, request)
    for number, (path, text) in enumerate(contents.items()):
        data, mode = os.fsencode(text), files.PRIVATE_FILE if number else files.PRIVATE_DIRECTORY
        try:
            files.create(path, data, mode)
        except FileExistsError:
            files.replace(path, data, mode)
    return list(contents)


async def _submit(board: Board, site: Site, launch: Launch, host: str | None, throttle: int | None) -> None:
    try:
        if launch.members:
            outcome = await _hand_over(site, launch, host, throttle)
            # startJob has one try, which a dead host must not use up.
            while isinstance(outcome, Deferred) and launch.recipe.portal and _is_passed_over(site, host):
                if not (host := _move(board, site, launch)):
                    break
                outcome = await _hand_over(site, launch, host, throttle)
            if isinstance(outcome, Accepted) or not _is_passed_over(site, host):
                _pace(board, site, launch, outcome)
            _record(board, site, launch, outcome)
    finally:
        site.submissions -= 1
        for job_id, position, depth in board.launching.pop(launch.token):
            board.mark(job_id, [position], depth)


def _is_passed_over(site: Site, host: str | None) -> bool:
    """Then its failure is no reason for the other hosts to wait."""
    return host is not None and host not in (site.backend.capacity() or {})


def _move(board: Board, site: Site, launch: Launch) -> str | None:
    if host := site.host_for(launch.resources, squeeze=True):
        board.update(
            launch.members[0].job.id,
            [(0, 1)],
            FLYING_CODES,
            lambda _, task: replace(task, host=host) if task.token == launch.token else task,
        )
    return host


async def _hand_over(site: Site, launch: Launch, host: str | None, throttle: int | None) -> Outcome:
    if launch.travel is Travel.ARRAY and launch.size == 1:
        return Deferred("Its array changed under way.")  # not every scheduler takes an array of one
    try:
        request = jobfile.request_for(launch, site.backend, throttle)
        written = write_files(launch, site, request)
        staging = Staging(launch.directory, written, launch.members, launch.recipe)
    except OSError as error:
        return _trouble(error)
    except OrchError as error:
        return Refused(str(error))
    try:
        return await site.backend.submit(request, launch.environment.inherited, staging, host)
    except OSError as error:
        return Unknown(describe(error))


def element_id(site: Site, task: Task, native_id: str | None) -> tuple[str, int, str] | None:
    if task.travel is not Travel.ARRAY or native_id is None:
        return None
    return _element_pattern(site.backend, native_id)


@lru_cache(maxsize=16)  # so that an array's jobs share one
def _element_pattern(backend: Backend, native_id: str) -> tuple[str, int, str]:
    before, _, after = backend.element(native_id, _PLACEHOLDER_INDEX).partition(str(_PLACEHOLDER_INDEX))
    return before, backend.traits.first_index, after


def accepted(site: Site, task: Task, native_id: str) -> Task:
    state = State.QUEUED if task.state is State.SUBMITTING else task.state
    element = element_id(site, task, native_id)
    return replace(task, state=state, native_id=native_id, element_id=element, submitter=None, answer=None, reason="")


def record_native_id(job: Job, position: int, task: Task) -> None:
    if not job.is_sweep:
        with suppress(FileNotFoundError, IsADirectoryError):
            markers.write_marker(job.workspace, markers.NATIVE_ID, task.native_id_at(position))


def _record(board: Board, site: Site, launch: Launch, outcome: Outcome) -> None:
    for member in launch.members:
        job, positions = member.job, range(member.first, member.stop)

        def change(position: int, task: Task, job: Job = job) -> Task:
            if task.token != launch.token or task.native_id or task.is_written_off:
                return task
            if isinstance(outcome, Accepted):
                task = accepted(site, task, outcome.native_id)
                record_native_id(job, position, task)
                return task
            answer = {Refused: Answer.REFUSED, Deferred: Answer.DEFERRED}.get(type(outcome), Answer.UNKNOWN)
            lead = "No answer from the scheduler: " if answer is Answer.UNKNOWN else ""
            return replace(task, answer=answer, reason=lead + printable(outcome.reason), submitter=None)

        board.update(job.id, [(member.first, member.stop)], FLYING_CODES, change)
        if not isinstance(outcome, Accepted):
            board.mark(job.id, positions, WITH_END)
        elif not launch.rings:
            board.mark(job.id, positions, CLAIM_ONLY, later=True)


def _pace(board: Board, site: Site, launch: Launch, outcome: Outcome) -> None:
    profile = site.profile
    if isinstance(outcome, Accepted):
        site.submitting.failures = 0
        site.array_size = min(site.array_limit, max(site.array_size, launch.size * 2))
        if site.was_empty and not site.backend.traits.nearby:
            first_query = board.now() + min(FIRST_QUERY_DELAY_S, profile.status_interval)
            site.querying.due = max(site.querying.due, first_query)
        site.was_empty = False
    elif isinstance(outcome, Deferred) and launch.size > 1:
        # There may be room for fewer.
        site.array_size = launch.size // 2
        site.array_limit = site.array_size if outcome.too_large else site.array_limit
    elif isinstance(outcome, Deferred):
        _pause(
            board,
            site,
            f"The back end takes no more for now: {outcome.reason}",
            1 if site.backend.traits.nearby else None,
        )
        site.paused_as_full = True
    elif not isinstance(outcome, Refused):
        # One lost reply is no outage.
        _pause(board, site, f"The scheduler does not answer: {outcome.reason}", None if site.submitting.failures else 1)
        site.paused_as_full = False


def _pause(board: Board, site: Site, reason: str, first_s: float | None) -> None:
    interval = site.profile.status_interval
    site.pause_reason = printable(reason)
    if site.submitting.due <= board.now():
        site.submitting.back_off(board.now(), min(first_s or interval, interval), interval * 4)
