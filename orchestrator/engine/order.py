"""Jobs that wait for other jobs."""

from collections.abc import Iterable, Iterator
from itertools import islice

from orchestrator.core.states import FINAL, Cause, State
from orchestrator.engine.board import Board
from orchestrator.engine.submit import Run, fail_waiting
from orchestrator.store.journal import DamagedError, NoSuchJobError
from orchestrator.store.ledger import WAITING_CODES, Ledger, codes_of

_SUCCEEDED = codes_of([State.SUCCEEDED])
_SPOILED = codes_of([State.FAILED, State.CANCELLED])
_NAMED = 5
_MANY_PARENTS = 50
_PARENTS_A_SECOND = 200


def _parent(board: Board, child: Ledger, reference: str, *, afresh: bool = False) -> Ledger:
    """`afresh` comes before a child is failed, as `orch retry` may have revived both."""
    parent_id = int(reference.partition(".")[0])
    parent = board.ledger(parent_id)
    if afresh:
        parent.refresh()
    if not parent.settled:
        board.dependants.setdefault(parent_id, set()).add(child.job.id)
    return parent


def _state(parent: Ledger, reference: str) -> State:
    _, dot, index = reference.partition(".")
    return parent.state_at(parent.job.position(int(index)) or 0) if dot else parent.state


def may_start(board: Board, ledger: Ledger) -> bool:
    """Otherwise it notes what the job waits for, or fails it."""
    job, everything = ledger.job, [(0, len(ledger.codes))]
    awaited = []
    many = len(job.after) + len(job.after_any) > _MANY_PARENTS
    try:
        if many and _surely_waits(board, ledger):
            return False
        needed = set(job.after)
        for reference in (*job.after, *job.after_any):
            parent = _parent(board, ledger, reference)
            if _state(parent, reference) in (State.FAILED, State.CANCELLED):
                _parent(board, ledger, reference, afresh=True)
            state = _state(parent, reference)
            if state not in FINAL:
                awaited.append(reference)
            elif state is not State.SUCCEEDED and reference in needed:
                reason = f"It needs job {reference}, which {_fate(state)}. {_remedy(parent, reference)}"
                fail_waiting(board, ledger, everything, Cause.DEPENDENCY, reason)
                return False
        for reference in job.after_each:
            parent = _parent(board, ledger, reference)
            if any(_overlap(ledger, parent)):
                _parent(board, ledger, reference, afresh=True)
                reason = f"Its counterpart in sweep {reference} did not succeed. {_remedy(parent, reference)}"
                fail_waiting(board, ledger, list(_overlap(ledger, parent)), Cause.DEPENDENCY, reason)
    except (NoSuchJobError, DamagedError) as error:
        fail_waiting(board, ledger, everything, Cause.DEPENDENCY, f"A job that it needs cannot be read: {error}")
        return False
    if awaited:
        more = f" and {len(awaited) - _NAMED} more" if len(awaited) > _NAMED else ""
        board.note(ledger, f"It waits for job {', '.join(awaited[:_NAMED])}{more} to end.")
    if many and awaited:
        due = board.now() + (len(job.after) + len(job.after_any)) / _PARENTS_A_SECOND
        board.site(ledger, ledger.task()).awaited[job.id] = awaited, due
    return not awaited


def _surely_waits(board: Board, ledger: Ledger) -> bool:
    """Going through all of a job's parents whenever one ends would cost by the square of their number."""
    awaited, due = board.site(ledger, ledger.task()).awaited.get(ledger.job.id, ([], 0))
    while awaited and board.now() < due:
        if _state(_parent(board, ledger, awaited[-1]), awaited[-1]) not in FINAL:
            board.plan_at(due, ledger.job.id)
            return True
        awaited.pop()
    return False


def _remedy(parent: Ledger, reference: str) -> str:
    """A parent that itself failed for want of a job passes its remedy on, as a retry of it would only fail again."""
    _, dot, index = reference.partition(".")
    position = parent.job.position(int(index)) if dot else None
    bounds = (0, len(parent.codes)) if position is None else (position, position + 1)
    for _, _, task in islice(parent.runs(_SPOILED, *bounds), 1):
        if task.cause is Cause.DEPENDENCY and (start := task.reason.find("`orch retry ")) >= 0:
            return task.reason[start:]
    return f"`orch retry {reference}` revives this one too."


def _fate(state: State) -> str:
    return "failed" if state is State.FAILED else "was cancelled"


def _overlap(child: Ledger, parent: Ledger) -> Iterator[tuple[int, int]]:
    return (span for first, stop in parent.spans(_SPOILED) for span in child.spans(WAITING_CODES, first, stop))


def cleared(board: Board, ledger: Ledger, runs: Iterable[Run]) -> Iterable[Run]:
    """The parts of `runs` whose counterparts in the `--after-each` sweeps have succeeded."""
    for reference in ledger.job.after_each:
        runs = _within(runs, _parent(board, ledger, reference))
    return runs


def _within(runs: Iterable[Run], parent: Ledger) -> Iterator[Run]:
    return ((*span, task) for first, stop, task in runs for span in parent.spans(_SUCCEEDED, first, stop))
