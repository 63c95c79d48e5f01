"""Reading the markers and putting them through the life cycle."""

import os
from itertools import islice

from msgspec.structs import replace

from orchestrator.core import lifecycle
from orchestrator.core.evidence import Evidence
from orchestrator.core.job import Answer, Task, Travel
from orchestrator.core.lifecycle import Action
from orchestrator.core.states import IN_FLIGHT, Cause, Phase, State
from orchestrator.engine import folding, packs
from orchestrator.engine.board import CLAIM_ONLY, WITH_END, Board
from orchestrator.engine.outputs import output_of
from orchestrator.engine.site import Site
from orchestrator.engine.submit import record_native_id
from orchestrator.store import markers
from orchestrator.store.journal import Edit
from orchestrator.store.ledger import FLYING_CODES, LINGERING_CODES, Ledger
from orchestrator.system import process

Listings = dict[str, set[str]]  # the claims in each directory
_MOST_NAMES = 200_000
_CANCEL_AGAIN_S = 20


def look(board: Board, ledger: Ledger, depths: dict[int, int]) -> None:
    job_id, now = ledger.job.id, board.now()
    edits: list[Edit] = []
    deeds: list[tuple[int, Site, Task, tuple[Action, ...]]] = []
    for position in sorted(depths):
        if position >= len(ledger.codes) or ledger.codes[position] not in FLYING_CODES + LINGERING_CODES:
            continue
        task, depth = ledger.task(position), depths[position]
        if task.state is State.SUBMITTING and task.token in board.launching:
            board.launching[task.token].append((job_id, position, depth))
            continue
        site = board.site(ledger, task)
        seen = _gather(board, site, ledger, position, task, depth) if task.state in IN_FLIGHT else Evidence()
        own = task
        if task.element_id and (seen.end or (seen.claim and not seen.claim.void)):
            own = replace(task, native_id=task.native_id_at(position), element_id=None)
        new, actions = lifecycle.advance(own, ledger.recipes[task.recipe], seen, now)
        if new != task:
            edits.append(Edit(position, position + 1, task, new))
        if actions:
            deeds.append((position, site, new, actions))
        if seen.submitter_alive or (depth > WITH_END and not seen.end):
            board.mark(job_id, [position], max(depth - 1, WITH_END), later=True)
    for edit in edits:
        if edit.new.state is State.SUCCEEDED and ledger.job.creates:
            board.receipts.add(output_of(ledger, edit.first))
    if edits and not board.commit(ledger, edits):
        for position, depth in depths.items():
            board.mark(job_id, [position], depth)
        return
    for edit in edits:
        if edit.new.state not in IN_FLIGHT:
            _landed(board, ledger, edit)
        elif edit.new.answer is Answer.TWIN and edit.old.answer is None:
            record_native_id(ledger.job, edit.first, edit.new)
    if ledger.job.is_sweep:
        succeeded = (edit.first for edit in edits if edit.new.state is State.SUCCEEDED)
        folding.fold(board, job_id, list(map(ledger.job.task_workspace, succeeded)))
    for position, site, task, actions in deeds:
        for action in actions:
            _order(board, site, job_id, position, task, action, now)


def _gather(board: Board, site: Site, ledger: Ledger, position: int, task: Task, depth: int) -> Evidence:
    job, traits = ledger.job, site.backend.traits
    packed = task.travel is Travel.PACKED
    seen = Evidence(
        word=None if packed else site.word(task, position), grace=site.grace, scheduled=traits.scheduled and not packed
    )
    if task.state is State.SUBMITTING and task.submitter and task.submitter != process.own_identity():
        # Past its time limit a submitter no longer counts, even if it lives. The claim keeps that safe.
        in_time = abs(board.now() - (task.submitted_at or 0)) < site.profile.command_timeout + 30
        seen.submitter_alive = in_time and process.is_alive(task.submitter) is not False
        if seen.submitter_alive:
            return seen
    claim_file = markers.claim_path(job, position, task)
    seen.claim, seen.end = markers.read_attempt(claim_file, expect_end=depth > CLAIM_ONLY)
    if packed and not seen.end:
        seen.word = packs.word(board, ledger, task, seen.claim)
    if task.cancel and task.state is State.QUEUED and not seen.end and seen.claim and seen.claim.void:
        return seen  # nothing else can matter, and there may be ten thousand like it
    if seen.scheduled and (seen.end or seen.claim or task.gone_at or seen.word):
        log = _log(site, ledger, position, task)
        seen.notice = site.backend.explain(log) if log else None
    gone = task.gone_at or task.answer or any(word and word.phase is Phase.ENDED for word in (seen.word, seen.notice))
    if gone and not seen.end:
        seen.claim, seen.end = markers.read_attempt(claim_file)
        workspace = job.task_workspace(position)
        # GRIA's names may still show an earlier attempt, and do not tell of a timeout: they are the last resort.
        waited = task.answer in (None, Answer.NOT_FOUND) and board.now() - (task.gone_at or board.now()) >= seen.grace
        trusted = task.attempt == 1 and (waited or ledger.recipes[task.recipe].portal)
        if trusted and not seen.end and not (seen.claim and seen.claim.void):
            seen.end = markers.read_exit_marker(workspace)
        if not seen.end:
            log = _log(site, ledger, position, task) or markers.read_tail(f"{workspace}/{markers.STDERR}")
            seen.log_tail = " ".join(log.split())[-300:]
    if not seen.claim and not seen.end and (gone or task.cancel or task.state is State.SUBMITTING):
        seen.vanished = not os.path.isdir(os.path.dirname(claim_file))
    return seen


def _log(site: Site, ledger: Ledger, position: int, task: Task) -> str:
    return markers.read_tail(markers.attempt_log(ledger.job, position, task, site.backend.element_log))


def _landed(board: Board, ledger: Ledger, edit: Edit) -> None:
    site, place = board.site(ledger, edit.old), (ledger.job.id, edit.first)
    site.voided.discard(place)
    site.cancelled_at.pop(place, None)
    if site.paused_as_full and edit.old.state is not State.SUBMITTING:
        site.submitting.due = min(site.submitting.due, board.now() + 1)
    mark_if_failed(ledger, edit.first, edit.new)


def mark_if_failed(ledger: Ledger, position: int, task: Task) -> None:
    """Whoever first learns of a failure writes the end markers. A job that was refused has none."""
    spoiled = task.state in (State.FAILED, State.CANCELLED) and (task.cause is not Cause.REJECTED or task.native_id)
    if spoiled and (task.started_at or not ledger.job.is_sweep):
        markers.mark_failure(ledger.job.task_workspace(position), task.exit_code or (143 if task.cancel else None))


def _order(board: Board, site: Site, job_id: int, position: int, task: Task, action: Action, now: float) -> None:
    place = job_id, position
    match action:
        case Action.FIND:
            site.to_find.setdefault(task.token or "", (task.host, set()))[1].add(place)
        case Action.VOID if place not in site.voided:
            site.to_void.add(place)
        case Action.CANCEL:
            if task.lingering or now - site.cancelled_at.get(place, 0) >= _CANCEL_AGAIN_S:
                site.to_cancel.add(place)
        case _:
            # After a void that settled nothing, the winner's claim has yet to show here.
            site.voided.discard(place)
            board.mark(job_id, [position], WITH_END, later=True)


def survey(board: Board, ledger: Ledger, shared: Listings) -> float:
    """Marks the tasks that may have news, without a doorbell. Returns the effort, in looks.

    It lists directories. Asking for a name that is not there yet would make a network file system deny it for a while.
    The jobs of an array have one directory, whose listing is kept in `shared`.
    """
    job, effort = ledger.job, 0.0
    listings = {} if job.is_sweep else shared
    for first, stop in ledger.spans(LINGERING_CODES):
        board.mark(job.id, range(first, stop), WITH_END)
    for first, stop, task in ledger.runs(FLYING_CODES):
        if task.state is State.SUBMITTING or task.cancel or task.gone_at or task.answer:
            board.mark(job.id, range(first, stop), WITH_END)
            effort += stop - first
            continue
        directory = markers.launch_directory(job, first, task)
        if (names := listings.get(directory)) is None:
            names = listings[directory] = _claims_in(directory)
            effort += len(names) / 40
        prefix = os.path.basename(markers.claim_prefix(directory, task.token))
        for position in range(first, stop) if names else ():
            claim = f"{prefix}{position + task.first_slot}"
            if (ended := f"{claim}.end" in names) or claim in names:
                board.mark(job.id, [position], WITH_END if ended else CLAIM_ONLY)
                effort += 1
        effort += 1 + ((stop - first) / 100 if names else 0)
    return effort


def _claims_in(directory: str) -> set[str]:
    try:
        with os.scandir(directory) as entries:
            return {entry.name for entry in islice(entries, _MOST_NAMES) if entry.name.startswith(".claim.")}
    except FileNotFoundError, NotADirectoryError, PermissionError:
        return set()
