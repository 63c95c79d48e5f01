"""File operations that stay safe under crashes and in directories that others write to."""

import errno
import fcntl
import os
import stat
import time
from contextlib import suppress

from orchestrator.core.errors import OrchError

PRIVATE_FILE = 0o600
PRIVATE_DIRECTORY = 0o700
# Neither follows a link nor waits for the other end of a pipe.
_WARY = os.O_NOFOLLOW | os.O_NONBLOCK
# These say nothing about the file, so they must not pass for its absence.
_OUR_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EIO, errno.ENOTCONN, errno.ENOSPC, errno.EDQUOT)
_LATEST_DATE = 2.0**33  # a file can be given a date that no calendar holds


class BusyError(OrchError):
    """Another process holds a lock that is meant to be held for an instant."""


def try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def lock(descriptor: int, what: str, patience_s: float = 30) -> None:
    pause = 0.0002
    while not try_lock(descriptor):
        if patience_s <= 0:
            raise BusyError(f"{what} is locked by a process that seems to be stopped. Resume or end it, and try again.")
        time.sleep(pause)
        patience_s -= pause
        pause = min(pause * 2, 0.02)


def xdg_directory(variable: str, below_home: str) -> str:
    return os.environ.get(variable) or os.path.expanduser(f"~/{below_home}")


def make_private_directory(path: str) -> None:
    """Like `mkdir -p`, except that the parents it makes are private too."""
    try:
        os.mkdir(path, PRIVATE_DIRECTORY)
    except FileExistsError:
        pass
    except FileNotFoundError:
        make_private_directory(os.path.dirname(path))
        with suppress(FileExistsError):
            os.mkdir(path, PRIVATE_DIRECTORY)


def write_all(descriptor: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(descriptor, view) :]


def create(path: str, data: bytes = b"", mode: int = PRIVATE_FILE, *, durable: bool = False) -> None:
    """Raises FileExistsError if anything has that name."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        write_all(descriptor, data)
        if durable:
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


def replace(path: str, data: bytes, mode: int = PRIVATE_FILE, *, durable: bool = False) -> None:
    """Readers see the old content or the new, never a part."""
    directory, name = os.path.split(path)
    partial = os.path.join(directory, f".{name}.{os.urandom(6).hex()}.partial")
    try:
        create(partial, data, mode, durable=durable)
        os.rename(partial, path)
    except OSError:
        remove(partial)
        raise


def remove(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)


def open_regular(path: str, flags: int = os.O_RDONLY, mode: int = PRIVATE_FILE) -> int | None:
    """A descriptor, or None unless `path` itself is a regular file that we may open. Hard links are only read."""
    try:
        descriptor = os.open(path, flags | _WARY, mode)
    except OSError as error:
        if error.errno in _OUR_SHORTAGES:
            raise
        return None
    status = os.fstat(descriptor)
    if stat.S_ISREG(status.st_mode) and not (flags & os.O_ACCMODE and status.st_nlink > 1):
        return descriptor
    os.close(descriptor)
    return None


def read_regular(path: str, limit: int, *, tail: bool = False) -> tuple[bytes, float] | None:
    """The first, or last, `limit` bytes of a regular file, and the time at which it was written."""
    descriptor = open_regular(path)
    if descriptor is None:
        return None
    try:
        status = os.fstat(descriptor)
        content = os.pread(descriptor, limit, max(0, status.st_size - limit) if tail else 0)
        return content, min(max(status.st_mtime, 1), _LATEST_DATE)
    finally:
        os.close(descriptor)


def fresh_size(descriptor: int) -> int:
    """Network file systems cache sizes. Setting an attribute, even to what it is, makes them ask the server."""
    with suppress(OSError):
        os.fchmod(descriptor, stat.S_IMODE(os.fstat(descriptor).st_mode))
    return os.fstat(descriptor).st_size


def is_empty(path: str) -> bool:
    descriptor = open_regular(path)
    if descriptor is None:
        return False
    try:
        return not fresh_size(descriptor)
    finally:
        os.close(descriptor)


def read_user_text(path: str, limit: int) -> str:
    """A UTF-8 file that a user named, or stdin for `-`. Lines end in LF, and bytes that are not UTF-8 survive."""
    try:
        with open(
            0 if path == "-" else path, encoding="utf-8-sig", errors="surrogateescape", closefd=path != "-"
        ) as file:
            text = file.read(limit + 1)
    except OSError as error:
        raise OrchError(f"cannot read {path}: {error.strerror}.") from None
    if len(text) > limit:
        raise OrchError(f"{path} is over the limit of {limit // 2**20} MiB.")
    if "\0" in text:
        raise OrchError(f"{path} holds NUL bytes, as UTF-16 text and spreadsheets do. Save it as UTF-8 text.")
    return text
