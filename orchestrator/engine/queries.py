"""One batched query an interval for each back end, whichever process makes it."""

from collections.abc import Iterator

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from orchestrator.backends.dialect import NEEDS_A_PERSON, UnreachableError
from orchestrator.core.job import Task, Travel
from orchestrator.core.states import ABSENT, Phase, State, Word
from orchestrator.engine.board import CLAIM_ONLY, WITH_END, Board
from orchestrator.engine.site import Site
from orchestrator.store.ledger import FLYING_CODES
from orchestrator.system import files

# A query just after the first submission would find no reason yet, and use up the interval.
FIRST_QUERY_DELAY_S = 2
_NEARBY_INTERVAL_S = 1
_LONGEST_BACK_OFF = 8  # intervals


class _Shared(Struct):
    """The last query, as all processes see it. It is saved as it begins, which reserves the interval."""

    began: float = 0
    done: bool = True
    failures: int = 0
    words: list[Word] = []
    listing: dict[str, int] = {}  # "token native-id" -> which of `words`


def start(board: Board, site: Site, now: float) -> float | None:
    """Starts a query if one is due. Returns when to come back."""
    pace = site.querying
    if not site.flying_total or pace.busy:
        return None
    if now < pace.due:
        return pace.due
    if not site.backend.traits.nearby and not any(_listed(board, site)):
        # All is still being submitted, and a query about nothing would use up the interval.
        pace.due = now + min(FIRST_QUERY_DELAY_S, site.profile.status_interval)
        return pace.due
    pace.busy = True
    board.spawn(_poll, board, site)
    return None


async def _poll(board: Board, site: Site) -> None:
    pace = site.querying
    pace.due = board.now() + (_NEARBY_INTERVAL_S if site.backend.traits.nearby else site.profile.status_interval)
    try:
        if site.backend.traits.nearby:
            _take(board, site, await _ask(board, site))
        else:
            await _poll_shared(board, site)
    except (UnreachableError, OSError, files.BusyError) as error:
        board.log.warning("backend.unreachable", backend=site.profile.name, call="query", error=str(error))
    finally:
        pace.busy = False


async def _poll_shared(board: Board, site: Site) -> None:
    path, interval = f"{board.home.path}/sites/{site.key}.query", site.profile.status_interval
    with board.home.locked(f"sites/{site.key}.lock", patience_s=0.05):
        shared, now = _load(path), board.now()
        due = shared.began + interval * min(2 ** max(0, shared.failures - 1), _LONGEST_BACK_OFF)
        # A time far ahead comes from a host whose clock is wrong.
        our_turn = now >= due or shared.began > now + interval
        if our_turn:
            _save(path, _Shared(now, False, shared.failures))
    if shared.done and shared.began != site.words_began and shared.listing:
        site.words_began = shared.began
        _take(board, site, {key: shared.words[number] for key, number in shared.listing.items()})
    site.querying.failures = shared.failures
    if not our_turn:
        site.querying.due = due if shared.done else min(due, now + 1)
        return
    del shared
    if board.only is not None:
        for job_id in board.home.active_ids():  # the answer must serve every command in this interval
            with board.guard(job_id):
                board.read(job_id)
    try:
        words = await _ask(board, site)
    except UnreachableError:
        site.querying.failures += 1
        _conclude(board, site, path, _Shared(now, True, site.querying.failures))
        raise
    site.words_began, site.querying.failures = now, 0
    _take(board, site, words)
    numbers: dict[Word, int] = {}
    listing = {key: numbers.setdefault(word, len(numbers)) for key, word in words.items()}
    _conclude(board, site, path, _Shared(now, True, 0, list(numbers), listing))


def _conclude(board: Board, site: Site, path: str, shared: _Shared) -> None:
    """A query that outlasted its interval must not undo the reservation of the next."""
    with board.home.locked(f"sites/{site.key}.lock", patience_s=0.05):
        if _load(path).began == shared.began:
            _save(path, shared)


def _load(path: str) -> _Shared:
    try:
        with open(path, "rb") as file:
            return msgspec.json.decode(file.read(), type=_Shared)
    except FileNotFoundError, ValueError:
        return _Shared()


def _save(path: str, shared: _Shared) -> None:
    files.replace(path, msgspec.json.encode(shared))


def _listed(board: Board, site: Site) -> Iterator[tuple[int, int, Task, str]]:
    for job_id in list(site.flying):
        with board.guard(job_id):
            ledger = board.jobs[job_id]
            whole = [(0, 1, ledger.task())] if len(ledger.codes) == 1 else ledger.runs(FLYING_CODES)
            for first, stop, task in whole:
                if task.native_id and task.travel is not Travel.PACKED and ledger.recipes[task.recipe].site == site.key:
                    for position in range(first, stop):
                        yield job_id, position, task, task.native_id_at(position) or ""


async def _ask(board: Board, site: Site) -> dict[str, Word]:
    """Only jobs that were accepted before the query began can count as absent from it."""
    # If two jobs have had one id, the later is asked about. The earlier has its turn once that has ended.
    tokens = {native_id: task.token or "" for _, _, task, native_id in _listed(board, site)}
    words = await site.backend.query(tokens) if tokens else {}
    while site.backend.remarks:
        board.log.warning("backend.remark", backend=site.profile.name, remark=site.backend.remarks.pop())
    return {f"{token} {native_id}": words.get(native_id, ABSENT) for native_id, token in tokens.items()}


def _is_past_deadline(board: Board, site: Site, task: Task) -> bool:
    limit = site.profile.held_timeout
    return limit is not None and task.state is State.QUEUED and board.now() - (task.submitted_at or 0) > limit


def _take(board: Board, site: Site, words: dict[str, Word]) -> None:
    site.words = words
    for job_id, position, task, native_id in _listed(board, site):
        word = words.get(f"{task.token} {native_id}")
        if word is None:
            continue
        if NEEDS_A_PERSON in word.reason and _is_past_deadline(board, site, task):
            reason = word.reason.replace(NEEDS_A_PERSON, "(nobody acted within held_timeout)")
            word = words[f"{task.token} {native_id}"] = replace(word, phase=Phase.STUCK, reason=reason)
        if word.phase in (Phase.ENDED, Phase.STUCK):
            board.mark(job_id, [position], WITH_END)
        elif word.reason != task.reason or task.gone_at or (word.phase is Phase.RUNNING and task.state is State.QUEUED):
            board.mark(job_id, [position], CLAIM_ONLY)
