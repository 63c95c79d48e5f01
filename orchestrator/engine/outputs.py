"""`--creates`: skipping the tasks whose output is already made."""

import os
from collections.abc import Sequence

from orchestrator.core import verdicts
from orchestrator.core.job import Task
from orchestrator.engine.board import Board
from orchestrator.store import rows
from orchestrator.store.journal import Edit
from orchestrator.store.ledger import Ledger


def output_of(ledger: Ledger, position: int) -> str:
    job = ledger.job
    return os.path.join(*(rows.filled(ledger.home, job, position, text) for text in (job.cwd, job.creates or "")))


def skip_made(board: Board, ledger: Ledger, runs: Sequence[tuple[int, int, Task]]) -> bool:
    """True if there was any to skip, so that `runs` is out of date."""
    if not ledger.job.creates:
        return False
    now = board.now()
    edits = [
        Edit(position, position + 1, task, verdicts.skipped(task, now))
        for first, stop, task in runs
        for position in range(first, stop)
        if board.receipts.holds(output_of(ledger, position))
    ]
    if edits:
        board.commit(ledger, edits)
    return bool(edits)
