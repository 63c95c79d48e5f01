"""Removing the workspaces of quiet tasks. Each removal waits for the disk, so many of them go to threads."""

from collections.abc import Sequence

from orchestrator.engine.board import Board
from orchestrator.store import markers
from orchestrator.system.removal import in_thread

_WORTH_A_THREAD = 16
_MOST_A_THREAD = 100


def fold(board: Board, job_id: int, workspaces: Sequence[str]) -> None:
    if len(workspaces) < _WORTH_A_THREAD:
        return _fold_each(workspaces)
    for start in range(0, len(workspaces), _MOST_A_THREAD):
        board.folding[job_id] += 1
        board.spawn(_fold_aside, board, job_id, workspaces[start : start + _MOST_A_THREAD])
    return None


def _fold_each(workspaces: Sequence[str]) -> None:
    for workspace in workspaces:
        markers.fold(workspace)


async def _fold_aside(board: Board, job_id: int, workspaces: Sequence[str]) -> None:
    await in_thread(_fold_each, workspaces, limiter=board.folders)
    board.folding[job_id] -= 1
    if not board.folding[job_id]:
        del board.folding[job_id]
        board.to_plan.add(job_id)
