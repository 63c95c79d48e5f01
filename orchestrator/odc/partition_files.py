"""The files that replies name. They stay until their partition is released."""

import os
import shutil
from contextlib import suppress
from functools import cache
from hashlib import sha256

from orchestrator.core.errors import UsageError
from orchestrator.store.home import Home
from orchestrator.system import files

_MAX_ID_CHARACTERS = 1000


@cache
def state_directory() -> str:
    return f"{Home().path}/odc"


def check_partition(partition: str) -> None:
    if len(partition) > _MAX_ID_CHARACTERS:
        raise UsageError(f"--id is over the limit of {_MAX_ID_CHARACTERS} characters.")
    try:
        partition.encode()
    except UnicodeEncodeError:
        raise UsageError(f"--id {partition!r} is not UTF-8 text.") from None


class PartitionFiles:
    """Names are digests: an id cannot steer a path, and a new request never changes an earlier reply's files."""

    def __init__(self, owner: str, partition: str) -> None:
        self._directory = f"{state_directory()}/{owner}/{_digest(partition.encode())}"
        self._planned: dict[str, bytes] = {}
        self._made: list[str] = []

    def plan(self, content: bytes, suffix: str) -> str:
        """Where `write` will put it."""
        path = f"{self._directory}/{_digest(content)}{suffix}"
        self._planned[path] = content
        return path

    def write(self) -> None:
        for path, content in self._planned.items():
            files.make_private_directory(self._directory)
            if not os.path.exists(path):
                self._made.append(path)
            files.replace(path, content)

    def undo(self) -> None:
        """Removes what `write` added."""
        with suppress(OSError):
            for path in self._made:
                files.remove(path)
            os.rmdir(self._directory)

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self._directory)


def _digest(data: bytes) -> str:
    return sha256(data).hexdigest()[:32]
