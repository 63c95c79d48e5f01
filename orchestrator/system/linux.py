"""Two system calls that `os` lacks in a Python built for old systems, as conda's is."""

import ctypes
import os

_PIDFD_OPEN = 434  # on x86, Arm, POWER and RISC-V alike; glibc names it only from 2.36
_MFD_CLOEXEC = 1
_libc = ctypes.CDLL(None, use_errno=True)


def memfd_create() -> int:
    """A file in memory. Unlike a temporary file, it is not cut short by a full disk."""
    return _descriptor(_libc.memfd_create(b"orch", _MFD_CLOEXEC))


def pidfd_open(pid: int) -> int:
    """Becomes readable when the process ends."""
    return _descriptor(_libc.syscall(*map(ctypes.c_long, (_PIDFD_OPEN, pid, 0))))


def _descriptor(result: int) -> int:
    if result < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return result
