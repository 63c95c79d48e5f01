"""How every command starts and ends."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from orchestrator.core.errors import OrchError
from orchestrator.core.text import printable


def run_command(name: str, command: Callable[[], int]) -> NoReturn:
    """For a process that has done nothing yet, as it may start over."""
    if sys.getfilesystemencoding() != "utf-8":
        restart_in_utf8()
    conclude(name, command)


def restart_in_utf8() -> NoReturn:
    """Commands and the daemon must agree on the bytes of a text, whatever their locales."""
    os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])


def conclude(name: str, command: Callable[[], int]) -> NoReturn:
    """Turns expected failures into a message and an exit code."""
    try:
        _open_closed_streams()
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
        code = _exit_code(command)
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


def _open_closed_streams() -> None:
    """Otherwise the next file that we open would take the stream's number, and get what is printed."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), mode))


def _exit_code(command: Callable[[], int]) -> int:
    try:
        return command()
    except SystemExit as leaving:  # as after --help, whose text may yet meet a closed pipe
        if isinstance(leaving.code, str):
            raise OrchError(leaving.code) from None
        return leaving.code or 0


def describe(error: OSError) -> str:
    return f"{error.strerror or error}" + (f": {error.filename}" if error.filename else "")


def _complain(name: str, message: str, code: int) -> int:
    with suppress(OSError):
        sys.stdout.flush()
    with suppress(OSError):
        print(f"{name}: {printable(message, lines=True)}", file=sys.stderr, flush=True)
    return code
