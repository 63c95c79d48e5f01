"""`.job_submitted`. GRIA's callers go by its content; we go by a kernel lock, which a dead holder cannot keep."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from orchestrator.core.errors import OrchError
from orchestrator.store import markers
from orchestrator.system import files

_PATIENCE_S = 0.2  # `is_held` takes the lock for an instant
_FATAL_SIGNALS = (
    signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGALRM, signal.SIGUSR1, signal.SIGUSR2,
    signal.SIGXCPU,
)  # fmt: skip


def _open(workspace: str, flags: int = 0) -> int | None:
    return files.open_regular(f"{workspace}/{markers.SUBMITTED}", os.O_RDWR | flags, 0o644)


def _fill(descriptor: int, content: bytes, first: os.stat_result) -> None:
    os.pwrite(descriptor, content, 0)
    os.ftruncate(descriptor, len(content))
    with suppress(PermissionError):  # only its owner may set a file's times
        os.utime(descriptor, ns=(first.st_atime_ns, first.st_mtime_ns))


@contextmanager
def held(workspace: str) -> Iterator[None]:
    """The file holds our PID meanwhile. It is emptied on every way out, and keeps its first modification time."""
    path = f"{workspace}/{markers.SUBMITTED}"
    descriptor = _open(workspace, os.O_CREAT)
    if descriptor is None:
        raise OrchError(f"{path} must be a writable, regular file, not a link, directory or pipe. Remove it.")
    try:
        files.lock(descriptor, path, _PATIENCE_S)
    except files.BusyError:
        raise OrchError(f"another startJob is at work on this workspace: it holds {path}.") from None
    except OSError as error:
        raise OrchError(f"cannot lock {path}: {error.strerror}. Its file system must support flock.") from None
    first = os.fstat(descriptor)

    def leave(number: int, _frame: object) -> None:
        # All else is left as after a crash, which the next startJob must cope with anyway.
        _fill(descriptor, b"", first)
        os._exit(128 + number)

    for number in _FATAL_SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, leave)
    try:
        _fill(descriptor, b"%d\n" % os.getpid(), first)
        yield
    finally:
        _fill(descriptor, b"", first)  # the lock itself ends with the process


def is_held(workspace: str) -> bool:
    """Empties the file if its holder has died, so that callers who read it stop waiting."""
    descriptor = _open(workspace)
    if descriptor is None:
        return False
    try:
        if not os.fstat(descriptor).st_size:
            return False
        if not files.try_lock(descriptor):
            return True
        _fill(descriptor, b"", os.fstat(descriptor))
        return False
    finally:
        os.close(descriptor)
