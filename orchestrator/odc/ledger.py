"""Which partition holds what. One file, replaced whole under a lock that dies with its process."""

import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
import msgspec
from msgspec import Struct

from orchestrator.core.errors import OrchError
from orchestrator.odc.partition_files import PartitionFiles, state_directory
from orchestrator.system import files

_FORMAT = 1


class Lease(Struct, frozen=True, kw_only=True):
    """One partition's share of one zone."""

    rms: str
    agents: int
    hosts: tuple[str, ...]  # those of the last reply first
    leased_at: float
    expires_at: float | None


Leases = dict[str, Lease]  # by zone


class _Stored(Struct):
    format: int
    partitions: dict[str, Leases]


def files_of(partition: str) -> PartitionFiles:
    return PartitionFiles("partitions", partition)


class Ledger:
    """Valid only inside `locked_ledger`."""

    def __init__(self, path: str) -> None:
        self._path = path
        self.partitions = self._read()
        now = time.time()
        if expired := {
            partition: live
            for partition, leases in self.partitions.items()
            if (live := {z: lease for z, lease in leases.items() if not lease.expires_at or lease.expires_at > now})
            != leases
        }:
            self.update(expired)

    def update(self, changes: dict[str, Leases]) -> None:
        """A partition that is left with no lease loses its files, first, so that a crash orphans none."""
        for partition, leases in changes.items():
            if not leases:
                files_of(partition).remove()
        partitions = {partition: leases for partition, leases in (self.partitions | changes).items() if leases}
        files.replace(self._path, msgspec.json.encode(_Stored(_FORMAT, partitions)), durable=True)
        self.partitions = partitions

    def _read(self) -> dict[str, Leases]:
        try:
            with open(self._path, "rb") as file:
                stored = msgspec.json.decode(file.read(), type=_Stored)
        except FileNotFoundError:
            return {}
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise OrchError(
                f"{self._path} is damaged ({error}). Restore it, or remove it once no partition is running."
            ) from None
        if stored.format != _FORMAT:
            raise OrchError(f"{self._path} has format {stored.format}, which needs another version of Orch.")
        return stored.partitions


@asynccontextmanager
async def locked_ledger(deadline: float) -> AsyncIterator[Ledger]:
    """`deadline` is on the monotonic clock."""
    directory = state_directory()
    files.make_private_directory(directory)
    lock = os.open(f"{directory}/leases.lock", os.O_RDWR | os.O_CREAT, files.PRIVATE_FILE)
    try:
        while not files.try_lock(lock):
            if time.monotonic() > deadline:
                raise OrchError(f"gave up waiting for another orch-rp, which holds {directory}/leases.lock.")
            await anyio.sleep(0.02)
        yield Ledger(f"{directory}/leases.json")
    finally:
        os.close(lock)
