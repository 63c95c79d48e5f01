"""The structured log: JSON lines in files, readable text on a terminal."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from orchestrator.core.text import printable
from orchestrator.system import files
from orchestrator.system.imports import as_if_missing

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger as Logger
else:
    Logger = Any

# structlog imports rich, if it can, for coloured tracebacks. That would double a one-shot command's start-up time.
with as_if_missing("rich"):
    import structlog

__all__ = ["Logger", "batch_logger", "file_logger", "stderr_logger"]

_COMMON: list[structlog.typing.Processor] = [
    structlog.processors.add_log_level,
    structlog.processors.TimeStamper(fmt="iso", utc=True),
    structlog.processors.format_exc_info,
]
_JSON = structlog.processors.JSONRenderer()
_AS_JSON = [*_COMMON, _JSON]
_BoundLogger = structlog.make_filtering_bound_logger(20)


class _Appender:
    """Holds no descriptor between lines. A log that cannot be written never stops a job."""

    def __init__(self, path: str, rotate_at: int | None) -> None:
        self._path = path
        self._rotate_at = rotate_at

    def info(self, line: str) -> None:
        try:
            descriptor = files.open_regular(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
            if descriptor is None:
                return
            try:
                os.write(descriptor, f"{line}\n".encode())
                if self._rotate_at and os.fstat(descriptor).st_size > self._rotate_at:
                    os.rename(self._path, f"{self._path}.1")
            finally:
                os.close(descriptor)
        except OSError:
            pass

    warning = error = info


def file_logger(path: str, *, rotate_at: int | None = None, **context: Any) -> Logger:
    """Past `rotate_at` bytes the file becomes `path.1`."""
    return _BoundLogger(_Appender(path, rotate_at), _AS_JSON, context)  # type: ignore[call-arg]


class _Lines(list[str]):
    info = warning = error = list.append


@contextmanager
def batch_logger(path: str) -> Iterator[Logger]:
    """Appends its lines in one write at the end. Each must be given its `timestamp`."""
    lines = _Lines()
    yield _BoundLogger(lines, [structlog.processors.add_log_level, _JSON], {})  # type: ignore[call-arg]
    _Appender(path, None).info("\n".join(lines))


def stderr_logger() -> Logger:
    processors = _AS_JSON
    if sys.stderr.isatty():
        console = structlog.dev.ConsoleRenderer(colors=not os.environ.get("NO_COLOR"))
        processors = [*_COMMON, _defuse, console]
    return _BoundLogger(structlog.PrintLogger(sys.stderr), processors, {})  # type: ignore[call-arg]


def _defuse(_logger: Any, _method: str, event: structlog.typing.EventDict) -> structlog.typing.EventDict:
    return {key: printable(value, lines=True) if isinstance(value, str) else value for key, value in event.items()}
