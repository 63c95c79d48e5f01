"""Which waiting tasks go next, in what company, and why the others wait."""

from collections import OrderedDict
from collections.abc import Hashable

from orchestrator.core.errors import OrchError
from orchestrator.core.job import Task
from orchestrator.core.states import IN_FLIGHT, Cause, State
from orchestrator.core.text import printable
from orchestrator.engine import order, outputs, packs, submit
from orchestrator.engine.board import Board
from orchestrator.engine.site import Site
from orchestrator.engine.submit import Batch, Run
from orchestrator.inputs.profile_mapping import with_profile
from orchestrator.store.journal import DamagedError
from orchestrator.store.ledger import WAITING_CODES, Ledger
from orchestrator.system import process

SWEEP_WINDOW = 10_000  # tasks of one sweep that a scheduler is given at a time
_JOBS_A_STEP = 500  # then their events and logs are written, as a backlog sets the peak of memory
_EXPLAIN_AGAIN_S = 30


def offer(board: Board, ledger: Ledger) -> None:
    """Puts a job in line at its site, if any of its tasks may start."""
    job = ledger.job
    if not ledger.count(State.WAITING) or _is_impossible(board, ledger) or not order.may_start(board, ledger):
        return None
    if board.only is not None and job.is_sweep:
        return board.note(ledger, ledger.note or "It waits for the daemon.")
    if job.submitter and job.submitter != process.own_identity() and ledger.task().attempt == 1:
        return _await_submitter(board, ledger)
    runs = _ready_runs(board, ledger, 1)
    if not runs:
        if job.after_each and ledger.count(State.WAITING):
            board.note(ledger, f"Tasks wait for their counterparts in sweep {', '.join(job.after_each)}.")
        return None
    task = runs[0][2]
    site = board.site(ledger, task)
    site.ready.setdefault(_company(board, site, ledger, task), OrderedDict())[job.id] = None
    site.unexplained.add(job.id)
    return None


def _is_impossible(board: Board, ledger: Ledger) -> bool:
    """Fails a new job at once if its back end can never take it, rather than when its turn comes."""
    if ledger.count(State.WAITING) < len(ledger.codes) or ledger.note:
        return False
    task = ledger.task()
    recipe = ledger.recipes[task.recipe]
    try:
        board.site(ledger, task).backend.check(with_profile(recipe.resources, recipe.profile)[0])
    except DamagedError:
        raise
    except OrchError as error:
        submit.fail_waiting(board, ledger, [(0, len(ledger.codes))], Cause.REJECTED, str(error))
        return True
    return False


def _await_submitter(board: Board, ledger: Ledger) -> None:
    job = ledger.job
    late = board.now() - job.created_at > ledger.recipe.profile.command_timeout + 30
    if late or process.is_alive(job.submitter or "") is False:
        submit.fail_waiting(board, ledger, [(0, 1)], Cause.REJECTED, "startJob died before it could submit the job.")
    else:
        board.plan_at(board.now() + 1, job.id)


def _likeness(task: Task) -> tuple[int, int, int]:
    return task.recipe, task.memory_step, task.time_step


def _company(board: Board, site: Site, ledger: Ledger, task: Task) -> Hashable:
    """Jobs with the same company can share an array."""
    recipe = ledger.recipes[task.recipe]
    if ledger.job.is_sweep or recipe.portal or site.array_limit == 1 or board.only is not None:
        return ledger.job.id
    return id(recipe), task.memory_step, task.time_step  # ledgers share their equal recipes


def _ready_runs(board: Board, ledger: Ledger, most: int) -> list[Run]:
    """Up to `most` tasks that may start now and ask for the same things."""
    now, soonest = board.now(), None
    ready: list[Run] = []
    for first, stop, task in order.cleared(board, ledger, ledger.runs(WAITING_CODES)):
        if task.not_before and task.not_before > now:
            soonest = min(task.not_before, soonest or task.not_before)
        elif not ready or _likeness(task) == _likeness(ready[0][2]):
            ready.append((first, min(stop, first + most), task))
            most -= stop - first
            if most <= 0:
                return ready
    if soonest:
        board.plan_at(soonest, ledger.job.id)
    return ready


def feed(board: Board, site: Site) -> float | None:
    """Launches what there is room for. Returns when to come back."""
    while site.ready:
        now = board.now()
        if now < site.submitting.due:
            _explain(board, site, site.pause_reason)
            return site.submitting.due
        # After a refusal, one submission at a time finds out how much room there is.
        wary = site.submitting.failures or site.array_size < site.array_limit
        if site.submissions >= (1 if wary else site.backend.submissions_at_once):
            return None
        company, line = next(iter(site.ready.items()))
        job_id = next(iter(line))
        obstacle = None
        with board.guard(job_id):
            obstacle = _launch_next(board, site, line)
        if job_id in board.unread:
            line.pop(job_id, None)
        if not line:
            del site.ready[company]
        if obstacle:
            _explain(board, site, obstacle)
            return now + 1 if site.backend.capacity() == {} or site.backend.outage() else None
        if len(board.to_plan) >= _JOBS_A_STEP:
            return now
    return None


def _launch_next(board: Board, site: Site, line: OrderedDict[int, None]) -> str | None:
    """Returns what stands in the way of the whole site. A job leaves the line here; its next change offers it again."""
    ledger = board.jobs.get(next(iter(line)))
    runs = _ready_runs(board, ledger, 1) if ledger else []
    if not ledger or not runs:
        line.popitem(last=False)
        return None
    task = runs[0][2]
    recipe = ledger.recipes[task.recipe]
    if recipe.site != site.key or (recipe.packing and not packs.may_begin(board, ledger, recipe)):
        line.popitem(last=False)
        _own_reason(board, site, ledger, "Tasks wait for the next round of allocations.")
        return None
    if recipe.packing:
        line.popitem(last=False)
        runs = _ready_runs(board, ledger, packs.ROUND)
        if not outputs.skip_made(board, ledger, runs):
            packs.begin(board, site, ledger, runs)
        return None
    cap = recipe.profile.max_queued
    room = site.array_size if cap is None else min(site.array_size, cap - site.flying_total)
    obstacle, host = None, None
    if room <= 0:
        obstacle = f"It waits for room: {site.profile.name} has max_queued = {cap}."
    elif (hosts := site.backend.capacity()) is not None:
        only = site.backend.host_of_round(ledger.job.lanes_directory) if ledger.job.lanes_directory else None
        host = site.host_for(recipe.resources_for(task), squeeze=recipe.portal, only=only)
        if host is None and only:
            line.popitem(last=False)
            board.plan_at(board.now() + 1, ledger.job.id)
            _own_reason(board, site, ledger, f"It waits for room on {only}, which holds its sweep.")
            return None
        if host is None:
            away = f"It waits until {', '.join(site.profile.hosts)} can be reached from the daemon's host."
            away = f"{away} {printable(site.backend.outage())}".rstrip()
            obstacle = f"It waits for free CPUs or memory on {site.profile.name}." if hosts else away
    if obstacle and ledger.job.submitter == process.own_identity():
        submit.fail_waiting(board, ledger, [(0, 1)], Cause.REJECTED, f"The queue is full. {obstacle}")
        return None
    if obstacle:
        return obstacle
    throttle = None
    if ledger.job.is_sweep:
        line.popitem(last=False)
        runs, throttle = _share_of_sweep(board, site, ledger, room)
        batch: Batch = [(ledger, runs)] if runs else []
    else:
        members = (board.jobs.get(line.popitem(last=False)[0]) for _ in range(min(room, len(line))))
        batch = [(member, own) for member in members if member and (own := _ready_runs(board, member, 1))]
    batch = [(member, own) for member, own in batch if not outputs.skip_made(board, member, own)]
    if batch:
        site.unexplained.difference_update(member.job.id for member, _ in batch)
        submit.begin(board, site, batch, host, throttle)
        board.to_plan.update(member.job.id for member, _ in batch)
        if site.profile.submit_interval:
            site.submitting.due = board.now() + site.profile.submit_interval
            site.pause_reason = f"It waits its turn: {site.profile.name} has a submit_interval."
            site.paused_as_full = False
    return None


def _share_of_sweep(board: Board, site: Site, ledger: Ledger, room: int) -> tuple[list[Run], int | None]:
    """The tasks to launch now, and how many of them the scheduler may run at once."""
    flying, limit = ledger.count(*IN_FLIGHT), ledger.recipe.max_running
    runs = _ready_runs(board, ledger, room)
    ready = sum(stop - first for first, stop, _ in runs)
    cap = ledger.recipe.profile.max_queued
    reason = ""
    if limit and ready > limit - flying:
        # An array that the scheduler throttles saves a submission for each task, but must have the sweep to itself.
        by_scheduler = site.backend.traits.throttles and ready > limit
        if by_scheduler and not flying:
            return runs, limit
        if not by_scheduler and flying < limit:
            return _ready_runs(board, ledger, limit - flying), None
        reason = f"Tasks wait their turn under --max-running {limit}."
    elif flying + ready > SWEEP_WINDOW and flying:
        reason = f"Tasks wait their turn: the scheduler is given {SWEEP_WINDOW} at a time."
    elif cap and flying and ready == room < min(cap // 10, site.array_size, ledger.count(State.WAITING)):
        reason = f"Tasks wait for room: {site.profile.name} has max_queued = {cap}."  # not an array for each free place
    if reason:
        _own_reason(board, site, ledger, reason)
        return [], None
    return runs, None


def _own_reason(board: Board, site: Site, ledger: Ledger, reason: str) -> None:
    site.unexplained.discard(ledger.job.id)
    board.note(ledger, reason)


def _explain(board: Board, site: Site, reason: str) -> None:
    told, when = site.explained
    if reason != told and (not told or board.now() - when > _EXPLAIN_AGAIN_S):
        site.explained = reason, board.now()
        site.unexplained.update(job_id for line in site.ready.values() for job_id in line)
    while site.unexplained:
        job_id = site.unexplained.pop()
        if (ledger := board.jobs.get(job_id)) and ledger.count(State.WAITING):
            with board.guard(job_id):
                board.note(ledger, reason)
