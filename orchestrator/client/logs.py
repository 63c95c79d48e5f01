"""Reading a task's output as it grows, across its attempts."""

import os
import time
from collections.abc import Iterator, Sequence

from orchestrator.client.references import Target
from orchestrator.client.session import Session
from orchestrator.core.job import Task
from orchestrator.store import markers
from orchestrator.system import files

STREAMS = (markers.STDOUT, markers.STDERR)
_CHUNK = 2**18
_LATE_FILE_PATIENCE_S = 5


def started_attempts(task: Task) -> list[int]:
    """Only these have output of their own."""
    return [each.attempt for each in (*task.past, task) if each.started_at]


def last_started_attempt(target: Target) -> int | None:
    return max(started_attempts(target.task), default=None)


class Output:
    """Gives each byte of some of one attempt's files once."""

    def __init__(self, target: Target, attempt: int, streams: Sequence[str] = STREAMS) -> None:
        self.attempt = attempt
        self._workspace = target.ledger.job.task_workspace(target.position or 0)
        self._offsets = dict.fromkeys(streams, 0)
        self._seen: set[str] = set()

    def read(self, *, last: bool = True) -> Iterator[tuple[str, bytes]]:
        if last and not os.access(self._workspace, os.F_OK):  # as for most of a quiet sweep's tasks
            return
        for stream in self._offsets:
            path = markers.output_path(self._workspace, self.attempt, stream)
            # Asking a network file system for a name too early makes it deny the name for a while.
            if (
                not (last or stream in self._seen or _is_listed(path))
                or (descriptor := files.open_regular(path)) is None
            ):
                continue
            self._seen.add(stream)
            try:
                size = files.fresh_size(descriptor) if last else os.fstat(descriptor).st_size
                while self._offsets[stream] < size and (data := os.pread(descriptor, _CHUNK, self._offsets[stream])):
                    self._offsets[stream] += len(data)
                    yield stream, data
            finally:
                os.close(descriptor)

    def drain(self) -> Iterator[tuple[str, bytes]]:
        """For an attempt that has just ended, whose files may arrive after its markers."""
        deadline = time.monotonic() + _LATE_FILE_PATIENCE_S
        while True:
            yield from self.read()
            missing = self._offsets.keys() - self._seen
            if not missing or not os.path.isdir(self._workspace) or time.monotonic() > deadline:
                return
            if all(os.path.lexists(f"{self._workspace}/{stream}") for stream in missing):
                yield from self.read()
                return
            time.sleep(0.1)


def _is_listed(path: str) -> bool:
    directory, name = os.path.split(path)
    try:
        with os.scandir(directory) as entries:
            return any(entry.name == name for entry in entries)
    except OSError:
        return False


def follow(
    session: Session, target: Target, streams: Sequence[str] = STREAMS, *, from_first: bool = False
) -> Iterator[tuple[str, bytes]]:
    """Until the task has ended. It begins with the latest attempt, or `from_first`."""
    output = None
    for _ in session.follow([target], beat=0.05):
        if not (started := started_attempts(target.task)):
            continue
        output = output or Output(target, started[0 if from_first else -1], streams)
        for attempt in started:
            if attempt > output.attempt:
                yield from output.read()
                output = Output(target, attempt, streams)
        yield from output.read(last=False)
    if output:
        yield from output.drain()
