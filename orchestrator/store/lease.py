"""The lease: whoever holds it numbers the events and launches what waits. Safety never rests on it."""

import os

import msgspec
from msgspec import Struct

from orchestrator.store.home import Home
from orchestrator.system import files, process

_RECORD_BYTES = 512


class Holder(Struct, frozen=True):
    pid: int
    host: str
    process: str
    started_at: float


def take(home: Home, now: float) -> int | None:
    """The lease lasts until the descriptor is closed or the process dies. None if another has it."""
    descriptor = os.open(f"{home.path}/daemon/lease", os.O_RDWR | os.O_CREAT, files.PRIVATE_FILE)
    try:
        files.lock(descriptor, "the lease", patience_s=0.05)  # `holder` takes it for an instant
    except files.BusyError:
        os.close(descriptor)
        return None
    line = msgspec.json.encode(Holder(os.getpid(), process.hostname(), process.own_identity(), now))
    os.pwrite(descriptor, line.ljust(_RECORD_BYTES - 1) + b"\n", 0)
    return descriptor


def holder(home: Home) -> Holder | None:
    try:
        with open(f"{home.path}/daemon/lease", "r+b") as file:
            if files.try_lock(file.fileno()):
                return None
            found = msgspec.json.decode(file.read(_RECORD_BYTES), type=Holder)
    except FileNotFoundError, ValueError:
        return None
    return None if process.is_alive(found.process) is False else found


def is_anothers(home: Home) -> bool:
    """A file server drops the locks of a host that has gone silent, and does not tell their holders."""
    try:
        # Unlike a POSIX lock, flock's outlasts the closing of this descriptor.
        with open(f"{home.path}/daemon/lease", "rb", buffering=0) as file:
            return msgspec.json.decode(file.read(_RECORD_BYTES), type=Holder).process != process.own_identity()
    except OSError, ValueError:
        return False


def socket_path(directory: int) -> str:
    """Reached through a descriptor of `daemon/`, as a socket's path may be only about 100 bytes long."""
    return f"/proc/self/fd/{directory}/{process.hostname()[:60]}.sock"


def open_directory(home: Home) -> int:
    return os.open(f"{home.path}/daemon", os.O_RDONLY | os.O_DIRECTORY)


def log_path(home: Home) -> str:
    return f"{home.path}/daemon/log.jsonl"
