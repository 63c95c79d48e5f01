"""A fair, bounded choice of a sweep's tasks, so that a million cost little more than a thousand."""

from collections.abc import Collection, Iterator

from orchestrator.client.references import Target
from orchestrator.core.job import Task
from orchestrator.core.states import State
from orchestrator.store.ledger import Ledger, codes_of

RECORDS = 1000
_BLOCK = 512
_GOLDEN = 0.6180339887498949


def spread(total: int, limit: int | None) -> Iterator[int]:
    """One number from each of `limit` equal parts of `range(total)`. A fixed stride would miss a periodic fault."""
    parts = total if limit is None else min(total, limit)
    for part in range(parts):
        first, stop = part * total // parts, (part + 1) * total // parts
        yield first + int(part * _GOLDEN % 1 * (stop - first))


def tasks(ledger: Ledger, states: Collection[State], limit: int | None = RECORDS) -> Iterator[tuple[int, Task]]:
    """All the tasks in `states`, or `limit` of them, in order, each with its position."""
    if limit is None or ledger.count(*states) <= limit:
        return Target(ledger).tasks(states)
    return ledger.tasks(_positions(ledger, states, limit))


def _positions(ledger: Ledger, states: Collection[State], limit: int) -> Iterator[int]:
    wanted = codes_of(states)
    mask = ledger.codes.translate(bytes(code in wanted for code in range(256)))
    start, passed, inside = 0, 0, mask.count(1, 0, _BLOCK)
    for rank in spread(mask.count(1), limit):
        while rank >= passed + inside:
            start, passed = start + _BLOCK, passed + inside
            inside = mask.count(1, start, start + _BLOCK)
        yield start + mask[start : start + _BLOCK].replace(b"\1", b"\0", rank - passed).index(1)
