"""How a plugin starts, answers, logs and ends. Every call pays for this file's imports, so even `typing` stays out."""

import json
import os
import sys
import time
from collections.abc import Callable, Sequence
lazy import fcntl
lazy import select
lazy import stat
lazy import termios

from orchestrator import __version__
from orchestrator.core.errors import OrchError
from orchestrator.odc.options import HELP, VERSION, Arguments, Option, help_text
from orchestrator.system import files
lazy from orchestrator.system.entry import conclude, restart_in_utf8

_FIRST_READ = 512  # bytes
_WRITE_SECONDS = 2
_DRAIN_SECONDS = 1
_LOG_BYTES = 2**24
_LOGGED_CHARACTERS = 2000

Event = dict[str, object]


def run_plugin(program: str, summary: str, options: Sequence[Option], act: Callable[[Arguments, Event], None]) -> None:
    """Never returns. `act` answers with `send`, and may add to the call's log event."""
    if sys.getfilesystemencoding() != "utf-8":
        restart_in_utf8()
    options = (*options, HELP, VERSION)
    started = time.monotonic()
    event: Event = {"plugin": program}
    failure: BaseException | None = None
    if sys.stdout is None:
        sys.exit(f"{program}: stdout is closed, so there is nowhere to reply.")
    try:
        arguments = Arguments(options, sys.argv[1:])
        if "--help" in arguments or "--version" in arguments:
            text = help_text(program, summary, options) if "--help" in arguments else f"{__version__}\n"
            files.write_all(1, text.encode())
            os._exit(0)
        event |= {"partition": arguments["--id"][:_LOGGED_CHARACTERS], "res": arguments["--res"][:_LOGGED_CHARACTERS]}
        act(arguments, event)
    except BaseException as error:
        failure = error
        event["error"] = str(error)[:_LOGGED_CHARACTERS] or repr(error)
    event["seconds"] = round(time.monotonic() - started, 3)
    _log(event | {"event": "odc.call", "level": "error" if failure else "info"})
    if failure is None:
        if isinstance(size := event.get("reply_bytes"), int) and size > _FIRST_READ:
            _await_reader()
        os._exit(0)
    _report(program, failure)


def _report(program: str, failure: BaseException) -> None:
    def fail() -> int:
        raise failure

    conclude(program, fail)


def send(reply: bytes, event: Event) -> None:
    event["reply_bytes"] = len(reply)
    if len(reply) <= _FIRST_READ:
        files.write_all(1, reply)
        return
    deadline = time.monotonic() + _WRITE_SECONDS
    for start in range(0, len(reply), select.PIPE_BUF):
        if not select.select([], [1], [], max(0, deadline - time.monotonic()))[1]:
            raise OrchError(f"the reply was not read within {_WRITE_SECONDS} s.")
        files.write_all(1, reply[start : start + select.PIPE_BUF])


def _await_reader() -> None:
    """ODC stops reading the moment we exit, which would cut off a reply that takes it several reads."""
    if stat.S_ISFIFO(os.fstat(1).st_mode):
        deadline = time.monotonic() + _DRAIN_SECONDS
        while any(fcntl.ioctl(1, termios.FIONREAD, bytes(4))) and time.monotonic() < deadline:
            time.sleep(0.0005)


def _log_directory() -> str:
    """Found without `Home`, whose imports would take longer than the rest of a short call."""
    home = os.environ.get("ORCH_HOME") or f"{files.xdg_directory('XDG_STATE_HOME', '.local/state')}/orch"
    return os.path.abspath(f"{os.path.expanduser(home)}/odc")


def _log(event: Event) -> None:
    """One line in the form that structlog gives Orch's other logs. A log that cannot be written fails no call."""
    now = time.time()
    event["timestamp"] = f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(now))}.{int(now % 1 * 1e6):06}Z"
    try:
        directory = _log_directory()
        files.make_private_directory(directory)
        path = f"{directory}/calls.jsonl"
        descriptor = files.open_regular(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        if descriptor is not None:
            os.write(descriptor, f"{json.dumps(event)}\n".encode())
            if os.fstat(descriptor).st_size > _LOG_BYTES:
                os.rename(path, f"{path}.1")
    except OSError:
        pass
