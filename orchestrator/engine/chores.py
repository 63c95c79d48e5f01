"""The calls that the life cycle asks for, in batches: find a token, win claims, cancel."""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from orchestrator.backends.dialect import UnreachableError
from orchestrator.core.job import Answer, Task, Travel
from orchestrator.core.states import State
from orchestrator.engine.board import WITH_END, Board
from orchestrator.engine.site import Pace, Place, Site
from orchestrator.engine.submit import accepted, element_id, record_native_id
from orchestrator.store import markers
from orchestrator.store.ledger import FLYING_CODES, LINGERING_CODES, Ledger

Chore = Callable[[Board, Site], Awaitable[None]]


class _Outages(dict[str | None, UnreachableError]):
    """The hosts that failed a chore. It goes on with the others, and fails at its end."""

    @contextmanager
    def noted(self, host: str | None) -> Iterator[None]:
        try:
            yield
        except UnreachableError as error:
            self[host] = error

    def report(self) -> None:
        for error in self.values():
            raise error


def start(board: Board, site: Site, now: float) -> float | None:
    """Starts what is due. Returns when to come back."""
    come_back = None
    for wanted, pace, chore in (
        (site.to_find, site.finding, _find),
        (site.to_void, site.voiding, _void),
        (site.to_cancel, site.cancelling, _cancel),
    ):
        if wanted and pace.is_open(now):
            pace.busy = True
            board.spawn(_paced, board, site, pace, chore)
        elif wanted and not pace.busy:
            come_back = min(pace.due, come_back or pace.due)
    return come_back


async def _paced(board: Board, site: Site, pace: Pace, chore: Chore) -> None:
    try:
        await chore(board, site)
        pace.reset()
    except (UnreachableError, OSError) as error:
        pool = site.backend.capacity() is not None
        if not (pool and pace.failures):
            call = chore.__name__[1:]
            board.log.warning("backend.unreachable", backend=site.profile.name, call=call, error=str(error))
        # A pool rests its dead hosts itself, and the others must not wait.
        interval = 0.5 if pool else site.profile.status_interval
        pace.back_off(board.now(), min(interval, 5), interval * 2)
    finally:
        pace.busy = False


def _current(board: Board, places: Iterable[Place], codes: bytes) -> Iterator[tuple[Place, Ledger, Task]]:
    for job_id, position in sorted(places):
        if (ledger := board.jobs.get(job_id)) and ledger.codes[position] in codes:
            with board.guard(job_id):
                task = ledger.task(position)
                yield (job_id, position), ledger, task


def _ranges_by_job(places: Iterable[Place]) -> dict[int, list[tuple[int, int]]]:
    ranges: dict[int, list[tuple[int, int]]] = {}
    for job_id, position in sorted(places):
        own = ranges.setdefault(job_id, [])
        own.append((own.pop()[0] if own and own[-1][1] == position else position, position + 1))
    return ranges


async def _find(board: Board, site: Site) -> None:
    outages = _Outages()
    for token in list(site.to_find):
        # To the back, so that a token whose search fails does not stand in the way of the others.
        host, places = site.to_find[token] = site.to_find.pop(token)
        if host in outages:
            continue
        before = {place: task.state for place, _, task in _current(board, places, FLYING_CODES)}
        with outages.noted(host):
            native_id = await site.backend.find(token, host)
        if host in outages:
            continue
        del site.to_find[token]
        for job_id, ranges in _ranges_by_job(places).items():
            _found(board, site, job_id, ranges, token, native_id, before)
        if native_id:
            site.submitting.reset()
    outages.report()


def _found(
    board: Board,
    site: Site,
    job_id: int,
    ranges: list[tuple[int, int]],
    token: str,
    native_id: str | None,
    before: dict[Place, State],
) -> None:
    def change(position: int, task: Task) -> Task:
        if task.token != token or task.native_id or task.is_written_off:
            return task
        if native_id is None:
            # A task whose claim showed meanwhile may have reached the scheduler after the search.
            stale = task.state is not before.get((job_id, position))
            return task if stale else replace(task, answer=Answer.NOT_FOUND)
        task = accepted(site, task, native_id)
        record_native_id(board.jobs[job_id].job, position, task)
        return task

    board.update(job_id, ranges, FLYING_CODES, change)
    for first, stop in ranges:
        board.mark(job_id, range(first, stop), WITH_END)


async def _void(board: Board, site: Site) -> None:
    places = set(site.to_void)
    by_host: dict[str | None, dict[Place, str]] = {}
    for place, ledger, task in _current(board, places, FLYING_CODES):
        # A newer attempt has its own claim, which nobody has asked us to win.
        if task.cancel or task.gone_at or task.is_written_off:
            by_host.setdefault(task.host, {})[place] = markers.claim_path(ledger.job, place[1], task)
    outages = _Outages()
    for host, claims in by_host.items():
        with outages.noted(host):
            await site.backend.void(list(claims.values()), host)
    places.difference_update(*(by_host[host] for host in outages))
    site.to_void -= places
    site.voided |= places
    for job_id, position in places:
        board.mark(job_id, [position], WITH_END)
    outages.report()


async def _cancel(board: Board, site: Site) -> None:
    places = set(site.to_cancel)
    targets: list[tuple[str, str]] = []
    to_stop: dict[str | None, list[str]] = {}
    found: dict[str, str | None] = {}
    outages = _Outages()
    for (_, position), ledger, task in list(_current(board, places, FLYING_CODES + LINGERING_CODES)):
        if not (task.cancel or task.lingering or task.last_word):
            continue
        token = task.token or ""
        if not task.lingering:
            to_stop.setdefault(task.host, []).append(markers.claim_path(ledger.job, position, task))
        if task.travel is Travel.PACKED or task.answer is Answer.TWIN:
            continue
        if task.native_id is None:
            if token not in found and task.host not in outages:
                with outages.noted(task.host):
                    found[token] = await site.backend.find(token, task.host)
            if token not in found:
                continue
            task = replace(task, native_id=found[token], element_id=element_id(site, task, found[token]))
        if native_id := task.native_id_at(position):
            targets.append((native_id, token))
    for host, claims in to_stop.items():
        with outages.noted(host):
            await site.backend.stop(claims, host)
    while tokens := dict(targets):
        await site.backend.cancel(tokens)
        # Of two jobs that have had one id, either may have it now.
        targets = [(native_id, token) for native_id, token in targets if tokens[native_id] != token]
    outages.report()
    site.to_cancel -= places
    site.cancelled_at.update((place, board.now()) for place, _, _ in _current(board, places, FLYING_CODES))
    for job_id, ranges in _ranges_by_job(places).items():
        board.update(job_id, ranges, LINGERING_CODES, lambda _, task: replace(task, lingering=False))
