"""Cancelling a sweep's queued tasks by the block.

Before a job file claims a task of a sweep, it opens the gate of the task's block as a file. If we have made a directory
of that name first, no task of the block can ever be claimed.
"""

import os
from functools import cache

from orchestrator.core import lifecycle
from orchestrator.core.evidence import Claim, Evidence
from orchestrator.core.states import State
from orchestrator.engine.board import Board
from orchestrator.engine.jobfile import BLOCK_SIZE
from orchestrator.store import markers
from orchestrator.store.journal import Edit
from orchestrator.store.ledger import FLYING_CODES, Ledger


def close(board: Board, ledger: Ledger) -> None:
    """Only if no task is wanted any more. Where a job file was at the gate first, each claim decides as usual."""
    if not all(task.cancel for _, _, task in ledger.runs(FLYING_CODES)):
        return
    edits, is_won = [], cache(_win)
    for first, stop, task in ledger.runs(FLYING_CODES):
        recipe = ledger.recipes[task.recipe]
        if task.state is not State.QUEUED or not task.launch_directory or recipe.profile.remote_root:
            continue
        cancelled, _ = lifecycle.advance(task, recipe, Evidence(claim=Claim(void=True)), board.now())
        for start in range(first - (first + task.first_slot) % BLOCK_SIZE, stop, BLOCK_SIZE):
            if is_won(f"{markers.gate_prefix(task.launch_directory)}{(start + task.first_slot) // BLOCK_SIZE}"):
                edits.append(Edit(max(first, start), min(stop, start + BLOCK_SIZE), task, cancelled))
    if edits:
        board.commit(ledger, edits)


def _win(gate: str) -> bool:
    markers.void([gate])
    return os.path.isdir(gate)
