"""What checkJob and killJob share: their arguments, and running the wrapper that they are given."""

import argparse
import os
import selectors
import signal
import subprocess
import sys
import time
from contextlib import suppress
from typing import IO

from orchestrator.client.link import Link
from orchestrator.client.references import Target
from orchestrator.core import environments
from orchestrator.core.errors import OrchError, UsageError
from orchestrator.core.text import printable
from orchestrator.core.units import parse_seconds
from orchestrator.gria.workspace import checked_wrapper, work_directory

MAX_OUTPUT_BYTES = 2**22
_POLL_S = 0.02


def parser_for(command: str, description: str, wrapper_help: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=command, description=description, color=False)
    parser.add_argument("wrapper", nargs="?", help=f"a program that runs in work/ and {wrapper_help}")
    parser.add_argument("-d", dest="workspace", default=".", help="the workspace (default: the current directory)")
    parser.add_argument("--timeout", type=_seconds, default="20s", help="the wrapper's time limit (default: 20s)")
    parser.add_argument("--json", action="store_true", help="print the job's record")
    return parser


def _seconds(text: str) -> float:
    try:
        return parse_seconds(text)
    except UsageError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def as_text(data: bytes) -> str:
    return printable(data.decode(errors="replace").replace("\r\n", "\n"), lines=True)


def run_wrapper(link: Link, target: Target | None, workspace: str, given: argparse.Namespace, out: IO[str]) -> None:
    """Passes its output on as text, and raises if it fails. It reads an application's files, so it may never end."""
    path = checked_wrapper(given.wrapper)
    profile = target.ledger.recipe.profile if target else link.config.profile()
    env = environments.for_portal_job(os.environ, profile.pass_env) | {"ORCH_WORKSPACE": workspace}
    child = subprocess.Popen(
        [path],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        cwd=work_directory(workspace),
        env=env | ({"ORCH_JOB_ID": target.id} if target else {}),
        start_new_session=True,
    )
    assert child.stdout and child.stderr
    output = {child.stdout.fileno(): bytearray(), child.stderr.fileno(): bytearray()}
    try:
        problem = _collect(child, output, given.timeout)
    finally:
        if child.poll() is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)
    for stream, data in zip((out, sys.stderr), output.values(), strict=True):
        print(as_text(bytes(data)), end="", file=stream, flush=True)
    if problem:
        raise OrchError(f"the wrapper {path} {problem}.")


def _collect(child: subprocess.Popen[bytes], output: dict[int, bytearray], timeout: float) -> str | None:
    """Returns what went wrong. It does not wait for a process that the wrapper left behind with its pipes."""
    deadline = time.monotonic() + timeout
    with selectors.DefaultSelector() as selector:
        for descriptor in output:
            selector.register(descriptor, selectors.EVENT_READ)
        while True:
            code = child.poll()
            ready = selector.select(_POLL_S if code is None else 0)
            for key, _ in ready:
                if data := os.read(key.fd, 2**16):
                    output[key.fd] += data
                else:
                    selector.unregister(key.fd)
            if sum(map(len, output.values())) > MAX_OUTPUT_BYTES:
                return f"printed more than {MAX_OUTPUT_BYTES // 2**20} MiB and was stopped"
            if code is not None and not ready:
                return f"exited with code {code if code > 0 else 128 - code}" if code else None
            if time.monotonic() > deadline:
                return f"did not end within {timeout:g} s and was stopped"
