"""Which outputs a successful task has made. A file that merely exists may be what a failed task left half done."""

import hashlib
import os
import stat

from orchestrator.store.home import Home
from orchestrator.system import files


class Receipts:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._shards: dict[str, tuple[int, dict[str, str]]] = {}

    def holds(self, path: str) -> bool:
        """If not, any receipt is withdrawn, as a task is about to write there."""
        stamp = _stamp(path)
        key = _key(path)
        kept = self._shard(key).get(key, "")
        if stamp and kept in (stamp, "any"):
            return True
        if kept:
            self._append(key, "")
        return False

    def add(self, path: str) -> None:
        # The node saw the file, even if a network file system does not show it here yet.
        self._append(_key(path), _stamp(path) or "any")

    def _append(self, key: str, stamp: str) -> None:
        descriptor = os.open(self._path(key), os.O_WRONLY | os.O_APPEND | os.O_CREAT, files.PRIVATE_FILE)
        try:
            # The first line end parts it from a line that a full disk has cut short.
            files.write_all(descriptor, f"\n{key} {stamp}\n".encode())
        finally:
            os.close(descriptor)

    def _path(self, key: str) -> str:
        return f"{self._home.path}/made/{key[:2]}"

    def _shard(self, key: str) -> dict[str, str]:
        offset, stamps = self._shards.get(key[:2], (0, {}))
        try:
            with open(self._path(key), "rb") as file:
                file.seek(offset)
                added = file.read().rpartition(b"\n")[0]
        except FileNotFoundError:
            return {}
        stamps.update(line.partition(" ")[::2] for line in added.decode(errors="replace").splitlines())
        self._shards[key[:2]] = offset + len(added) + bool(added), stamps
        return stamps


def _key(path: str) -> str:
    return hashlib.blake2b(os.fsencode(os.path.normpath(path)), digest_size=12).hexdigest()


def _stamp(path: str) -> str:
    try:
        status = os.stat(path)
    except OSError, ValueError:
        return ""
    return f"{status.st_size}:{status.st_mtime_ns}" if stat.S_ISREG(status.st_mode) else "any"
