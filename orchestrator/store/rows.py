"""The values of a sweep's tasks, in blocks so that any one is read without the rest."""

import json
from collections.abc import Sequence
from functools import lru_cache

from orchestrator.core import placeholders
from orchestrator.core.job import Job
from orchestrator.store.home import Home
from orchestrator.store.journal import DamagedError
from orchestrator.system import files

BLOCK = 500


def rows_path(home: Home, job_id: int) -> str:
    return f"{home.path}/sweeps/{job_id}.rows"


def save_rows(home: Home, job_id: int, rows: Sequence[Sequence[str]]) -> tuple[int, ...]:
    """Returns the offsets of the blocks."""
    content, offsets = bytearray(), []
    for start in range(0, len(rows), BLOCK):
        offsets.append(len(content))
        content += json.dumps(rows[start : start + BLOCK], separators=(",", ":")).encode() + b"\n"
    files.replace(rows_path(home, job_id), bytes(content), durable=True)
    return tuple(offsets)


@lru_cache(maxsize=8)
def _block(path: str, offset: int, _created_at: float) -> list[list[str]]:
    with open(path, "rb") as file:
        file.seek(offset)
        block: list[list[str]] = json.loads(file.readline())
        return block


def row(home: Home, job: Job, position: int) -> list[str]:
    if not job.columns:
        return []
    path = rows_path(home, job.id)
    try:
        found = _block(path, job.row_blocks[position // BLOCK], job.created_at)[position % BLOCK]
        if len(found) != len(job.columns):
            raise ValueError("a row does not fit the columns")
    except (FileNotFoundError, PermissionError, ValueError, LookupError, TypeError, RecursionError) as error:
        raise DamagedError(
            f"the rows of job {job.id} are damaged ({error}): {path}. Other jobs are not affected."
        ) from None
    return found


def values(home: Home, job: Job, position: int) -> dict[str, str]:
    """What each placeholder stands for. A column called `index` wins over the task's number."""
    if not job.is_sweep:
        return {}
    return {"index": str(job.index(position)), **dict(zip(job.columns, row(home, job, position), strict=True))}


def filled(home: Home, job: Job, position: int, text: str) -> str:
    return placeholders.fill(text, values(home, job, position)) if job.is_sweep else text
