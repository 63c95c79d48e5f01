"""How every command starts and ends."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from orchestrator.core.errors import OrchError
from orchestrator.core.text import printable


def run_command(name: str, command: Callable[[], int]) -> NoReturn:
    """Turns expected failures into a message and an exit code."""
    try:
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
        code = command()
        sys.stdout.flush()
    except BrokenPipeError:
        code = 141
    except OrchError as error:
        code = _complain(name, str(error), error.exit_code)
    except OSError as error:
        code = _complain(name, describe(error), 1)
    except KeyboardInterrupt:
        code = 130
    # Skips the interpreter's teardown, which takes a tenth of a short command's time.
    os._exit(code)


def describe(error: OSError) -> str:
    return f"{error.strerror or error}" + (f": {error.filename}" if error.filename else "")


def _complain(name: str, message: str, code: int) -> int:
    with suppress(OSError):
        sys.stdout.flush()
    print(f"{name}: {printable(message, lines=True)}", file=sys.stderr, flush=True)
    return code
