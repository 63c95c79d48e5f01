"""Packed sweeps. Each allocation is an ordinary job, whose command runs lanes; the lanes claim the tasks.

A sweep goes in rounds. A round is one launch, which holds the tasks that were ready when it began. The next may begin
once they have all started, so only the newest round has queued tasks.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec.structs import replace

from orchestrator.backends.base import Backend, Staging
from orchestrator.core import lifecycle, verdicts
from orchestrator.core.evidence import Claim
from orchestrator.core.job import Job, Packing, Recipe, Task, Travel
from orchestrator.core.resources import Resources
from orchestrator.core.states import FINAL, IN_FLIGHT, Cause, Phase, State, Word
from orchestrator.core.text import printable
from orchestrator.core.units import ceil_div
from orchestrator.engine import jobfile, submit
from orchestrator.engine.board import WITH_END, Board
from orchestrator.engine.site import Site
from orchestrator.store import markers
from orchestrator.store.journal import Allocation, DamagedError, Entry, NoSuchJobError, create_journal, recipe_lines
from orchestrator.store.ledger import CODE, WAITING_CODES, Ledger

ROUND = 50_000
BARREN_REPLACEMENTS = 3  # allocations in a row that may end without having started a task
OPENING = 0  # in place of a job's id, in the entry that opens a round
_LANE_MIB = 16
_DEFAULT_PACK_TIME_S = 3600
_QUEUED = bytes([CODE[State.QUEUED]])
_RUNNING = bytes([CODE[State.RUNNING]])
_NEVER_MADE = Task(state=State.FAILED, cause=Cause.LOST)  # told from an equal record by its identity


def shape(backend: Backend, recipe: Recipe, resources: Resources, tasks: int) -> tuple[int, int, int | None]:
    """How many allocations, of how many lanes, for how long."""
    packing = recipe.packing or Packing(1)
    allocations, lanes = packing.allocations, packing.lanes
    if not lanes:
        hosts = list((backend.capacity() or {}).values())
        lanes = 1
        if hosts:
            lanes = hosts[0].cpus // resources.cpus_per_node
            if hosts[0].memory_mib and resources.node_memory_mib:
                lanes = min(lanes, hosts[0].memory_mib // (resources.node_memory_mib + _LANE_MIB))
            lanes = max(1, lanes // ceil_div(allocations, len(hosts)))
    at_once = min(tasks, recipe.max_running or tasks)
    lanes = min(lanes, at_once)
    allocations = min(allocations, ceil_div(tasks, lanes), (recipe.max_running or tasks * lanes) // lanes)
    time_s = packing.time_s
    if resources.time_s and not time_s:
        needed = resources.time_s * ceil_div(tasks, allocations * lanes)
        time_s = max(resources.time_s, min(needed, _DEFAULT_PACK_TIME_S - 60)) + 60
    # A climb up the time ladder must still fit.
    return allocations, lanes, time_s and max(time_s, resources.time_s or 0)


def allocation_resources(resources: Resources, lanes: int, time_s: int | None) -> Resources:
    memory = resources.memory_mib
    return replace(
        resources,
        time_s=time_s,
        cpus=lanes * resources.cpus_per_node,
        tasks=None,
        tasks_per_node=None,
        memory_mib=memory and lanes * (memory + _LANE_MIB),
        disk_mib=resources.disk_mib and lanes * resources.disk_mib,
        gpus=resources.gpus and lanes * resources.gpus,
    )


def may_begin(board: Board, ledger: Ledger, recipe: Recipe) -> bool:
    if not ledger.allocations:
        return True
    newest = next(reversed(ledger.allocations))
    return not any(_queued(ledger, newest)) and _spare_allocations(board, ledger, recipe, lanes=1) > 0


def _queued(ledger: Ledger, token: str) -> Iterator[submit.Run]:
    if token == next(reversed(ledger.allocations)):
        yield from (run for run in ledger.runs(_QUEUED) if run[2].token == token)


def _spare_allocations(board: Board, ledger: Ledger, recipe: Recipe, lanes: int, token: str | None = None) -> int:
    """What the other rounds leave of --pack and --max-running."""
    others = ledger.allocations.keys() - {token}
    live = sum(task.state not in FINAL for other in others for task in _allocation_tasks(board, ledger, other).values())
    spare = (recipe.packing or Packing(1)).allocations - live
    if recipe.max_running and live:
        running = sum(stop - first for first, stop, task in ledger.runs(_RUNNING) if task.token in others)
        return min(spare, (recipe.max_running - running) // lanes)
    return spare


def begin(board: Board, site: Site, ledger: Ledger, runs: Sequence[submit.Run]) -> None:
    try:
        launch = submit.prepare(board, site, [(ledger, runs)], Travel.PACKED)
        edits, members = submit.enlist(launch, ledger, runs, 0, state=State.QUEUED, submitted_at=board.now())
        launch = replace(launch, members=members)
        _, lanes, time_s = shape(site.backend, launch.recipe, launch.resources, launch.size)
        launch = replace(launch, lanes=lanes, pack_time_s=time_s)
        written = submit.write_files(launch, site, jobfile.request_for(launch, site.backend))
        site.backend.open_round(launch.token, Staging(launch.directory, written, members, launch.recipe))
    except OSError as error:
        submit.cannot_prepare(board, site, [(ledger, runs)], error)
        board.to_plan.add(ledger.job.id)
        return
    opening = Allocation(launch.token, OPENING, launch.size, runs[0][2].recipe)
    if not board.commit(ledger, edits, [Entry(board.now(), allocation=opening, note="")]):
        site.spent_directories.add(launch.directory)


def _allocation_tasks(board: Board, ledger: Ledger, token: str) -> dict[int, Task]:
    """One whose journal was never written, or is damaged, counts as ended."""
    tasks = {}
    for allocation in ledger.allocations.get(token, ()):
        if allocation.job:
            try:
                tasks[allocation.job] = board.ledger(allocation.job).task()
            except NoSuchJobError:
                tasks[allocation.job] = _NEVER_MADE
            except DamagedError:
                tasks[allocation.job] = Task(state=State.FAILED, cause=Cause.LOST)
    return tasks


def word(board: Board, ledger: Ledger, task: Task, claim: Claim | None) -> Word | None:
    """What a scheduler would say of a task, going by its allocation."""
    token = task.token or ""
    if task.state is State.QUEUED and (claim is None or claim.void):
        return board.given_up.get(token)
    allocations = _allocation_tasks(board, ledger, token)
    holder = task.native_id or (claim and claim.native_id) or ""
    own = allocations.get(int(holder)) if holder.isdecimal() else None
    if any(other.state not in FINAL for other in ([own] if own else allocations.values())):
        return None
    cause = Cause.PREEMPTED if own and own.cause in (Cause.TIMEOUT, Cause.PREEMPTED) else Cause.NODE_FAILURE
    return Word(Phase.ENDED, f"its lane in allocation {holder} died", cause)


def tend(board: Board, ledger: Ledger) -> None:
    """Keeps each round supplied with allocations, and closes it when it is over."""
    queued = next(ledger.runs(_QUEUED), None)
    if queued and queued[2].travel is Travel.PACKED and queued[2].token not in ledger.allocations:
        return _abandon(board, ledger, queued[2].token)
    for token in list(ledger.allocations):
        allocations = _allocation_tasks(board, ledger, token)
        live = [job_id for job_id, task in allocations.items() if task.state not in FINAL]
        for job_id in live:
            board.dependants.setdefault(job_id, set()).add(ledger.job.id)
        if len(allocations) - len(live) != board.ended_allocations.get(token, 0):
            board.ended_allocations[token] = len(allocations) - len(live)
            for first, stop in ledger.spans(_RUNNING):
                board.mark(ledger.job.id, range(first, stop), WITH_END)
        if queued := next(_queued(ledger, token), None):
            _supply(board, ledger, token, queued[2], allocations, len(live))
        elif live:
            for job_id in live:
                board.update(
                    job_id, [(0, 1)], WAITING_CODES + _QUEUED, lambda _, task: _unless_cancelled(task, board.now())
                )
        elif (
            all(task.token != token for _, _, task in ledger.runs(_RUNNING))
            and token not in board.closing
            and not board.folding[ledger.job.id]
        ):
            board.closing.add(token)
            board.spawn(_close, board, ledger, token, ledger.allocations[token][0].recipe)
    return None


def _abandon(board: Board, ledger: Ledger, token: str | None) -> None:
    """The write that opened the round was cut short, so its files may name tasks that the journal has not given it."""

    def change(_: int, task: Task) -> Task:
        if task.token != token:
            return task
        return verdicts.cancelled(task, board.now()) if task.cancel else verdicts.back_to_waiting(task, "")

    board.update(ledger.job.id, [(0, len(ledger.codes))], _QUEUED, change)


def _unless_cancelled(task: Task, now: float) -> Task:
    return task if task.cancel else lifecycle.request_cancel(task, now)


def _supply(board: Board, ledger: Ledger, token: str, task: Task, allocations: dict[int, Task], live: int) -> None:
    site, recipe = board.site(ledger, task), ledger.recipes[task.recipe]
    history, resources = ledger.allocations[token], recipe.resources_for(task)
    wanted, lanes, time_s = shape(site.backend, recipe, resources, history[0].unclaimed)
    if token in board.given_up:
        if not task.gone_at:  # again, if a full disk has spoiled the look
            for first, stop in ledger.spans(_QUEUED):
                board.mark(ledger.job.id, range(first, stop), WITH_END)
        return
    allowed = min(wanted, _spare_allocations(board, ledger, recipe, lanes, token))
    if live >= min(allowed, ceil_div(ledger.count(State.QUEUED), lanes)):
        return
    unclaimed = _count_unclaimed(board, ledger, token, task.launch_directory or "")
    missing = min(allowed, ceil_div(unclaimed, lanes)) - live
    if missing <= 0:
        return
    # A full disk or a kill that kept an allocation from being made says nothing against the next.
    made = {job_id: own for job_id, own in allocations.items() if own is not _NEVER_MADE}
    last_id = next(reversed(made), OPENING)
    last = made.get(last_id)
    barren = sum(entry.unclaimed == unclaimed and entry.job in made for entry in history[1:]) - live
    if last and (barren >= wanted + BARREN_REPLACEMENTS or last.cause is Cause.REJECTED):
        if not live:
            stderr = markers.read_tail(f"{board.home.workspace(recipe.profile, last_id)}/{markers.STDERR}", 300)
            said = printable(" ".join(stderr.split())) or last.reason
            board.given_up[token] = Word(Phase.STUCK, f"no allocation got as far as running it. Job {last_id}: {said}")
            board.to_plan.add(ledger.job.id)
        return
    own = Recipe(
        profile=recipe.profile,
        site=recipe.site,
        environment=recipe.environment,
        umask=recipe.umask,
        resources=allocation_resources(resources, lanes, time_s),
        setup=recipe.setup,
        runs_lanes=True,
    )
    lines = recipe_lines(own, ledger.environment(task.recipe))
    ids = board.home.reserve_ids(missing)
    if not board.commit(
        ledger, (), [Entry(board.now(), allocation=Allocation(token, job_id, unclaimed)) for job_id in ids]
    ):
        return
    for job_id in ids:
        workspace, directory = board.home.workspace(recipe.profile, job_id), task.launch_directory or ""
        job = Job(
            id=job_id,
            name=f"{ledger.job.name}-lanes",
            command=("/bin/sh", site.backend.there(jobfile.lanes_script(directory))),
            cwd=workspace if "{" in ledger.job.cwd else ledger.job.cwd,
            workspace=workspace,
            created_at=board.now(),
            serves=ledger.job.id,
            lanes_directory=directory,
        )
        create_journal(board.home, job, lines)
        board.read(job_id)


def _count_unclaimed(board: Board, ledger: Ledger, token: str, directory: str) -> int:
    try:
        names = set(os.listdir(directory))
    except FileNotFoundError:
        names = set()
    prefix = os.path.basename(markers.claim_prefix(directory, token))
    unclaimed = 0
    for first, stop, task in _queued(ledger, token):
        claimed = [p for p in range(first, stop) if f"{prefix}{p + task.first_slot}" in names]
        board.mark(ledger.job.id, claimed, WITH_END)
        unclaimed += 0 if task.cancel else stop - first - len(claimed)
    return unclaimed


async def _close(board: Board, ledger: Ledger, token: str, recipe: int) -> None:
    job = ledger.job
    try:
        with board.guard(job.id):
            site = board.site(ledger, Task(recipe=recipe))
            directory = f"{site.work_root}/launches/{token}"
            hurried = ledger.count(State.CANCELLED)  # somebody may be waiting for the cancel to end
            if not hurried:
                await site.backend.discard(directory)
            if not ledger.count(State.WAITING, *IN_FLIGHT):
                _remove_unused_workspaces(job.workspace)
            board.given_up.pop(token, None)
            board.ended_allocations.pop(token, None)
            if job.id in board.jobs:
                closed = board.commit(ledger, (), [Entry(board.now(), allocation=Allocation(token))])
                if closed and hurried:
                    site.spent_directories.add(directory)
    finally:
        board.closing.discard(token)
        if job.id not in board.unread:
            board.to_plan.add(job.id)


def _remove_unused_workspaces(root: str) -> None:
    """Lanes make workspaces ahead of need. Only empty directories go."""
    with suppress(OSError):
        for shard in filter(str.isdecimal, os.listdir(root)):
            for name in (*os.listdir(f"{root}/{shard}"), ""):
                with suppress(OSError):
                    os.rmdir(f"{root}/{shard}/{name}")
