"""A sweep's state at some point of its journal. It only saves time: without it the journal is read from its start."""

import zlib

import msgspec
from msgspec import Struct

from orchestrator.store.home import Home
from orchestrator.store.journal import Allocation
from orchestrator.system import files

_SUM_BYTES = 4


class Checkpoint(Struct):
    offset: int
    recipes: list[int]
    counts: list[int]
    note: str
    allocations: dict[str, list[Allocation]]
    settled: bool
    started_at: float | None
    changed_at: float
    codes: memoryview
    where: memoryview
    array_id: str | None = None


def checkpoint_path(home: Home, job_id: int) -> str:
    return f"{home.path}/sweeps/{job_id}.checkpoint"


def save(home: Home, job_id: int, checkpoint: Checkpoint) -> None:
    content = msgspec.msgpack.encode(checkpoint)
    files.replace(checkpoint_path(home, job_id), _sum(content) + content)


def load(home: Home, job_id: int) -> Checkpoint | None:
    try:
        with open(checkpoint_path(home, job_id), "rb", buffering=0) as file:
            expected, content = file.read(_SUM_BYTES), file.read()
        # Most of it is raw bytes, in which damage would pass for other states.
        return msgspec.msgpack.decode(content, type=Checkpoint) if _sum(content) == expected else None
    except OSError, msgspec.DecodeError:
        return None


def _sum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(_SUM_BYTES)
