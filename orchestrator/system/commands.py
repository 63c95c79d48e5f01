"""Running another program, with a deadline."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO

import anyio
from msgspec import Struct

from orchestrator.system import linux

NOT_FOUND = 127


class Reply(Struct, frozen=True):
    exit_code: int | None  # None: it never answered, so what it did is not known
    stdout: str = ""
    stderr: str = ""

    @property
    def words(self) -> str:
        """Its complaint, on one line."""
        text = " ".join((self.stderr.strip() or self.stdout).split())[:1000]
        return text or f"exit code {self.exit_code} and no message"


async def run(
    argv: Sequence[str],
    *,
    timeout: float,
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
    cwd: str | None = None,
) -> Reply:
    """At the deadline, or on cancellation, kills the program with its children."""
    # Files, unlike pipes, need no reader, and do not keep us waiting for a helper that the program left behind.
    with _memory_file(stdin) as source, _memory_file() as out, _memory_file() as err:
        try:
            process = subprocess.Popen(
                argv, stdin=source, stdout=out, stderr=err, env=env, cwd=cwd, start_new_session=True
            )
        except (FileNotFoundError, PermissionError) as error:
            return Reply(NOT_FOUND, stderr=f"cannot run {argv[0]}: {error.strerror} ({error.filename}). Is it on PATH?")
        try:
            with anyio.move_on_after(timeout):
                await wait_for_exit(process.pid)
        finally:
            if timed_out := process.poll() is None:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                with anyio.move_on_after(1, shield=True):
                    await wait_for_exit(process.pid)
                process.poll()
        if timed_out:
            return Reply(None, stderr=f"{argv[0]} did not answer within {timeout:g} s")
        if process.returncode < 0:
            return Reply(None, _text(out), f"{argv[0]} was killed by signal {-process.returncode}")
        return Reply(process.returncode, _text(out), _text(err))


async def wait_for_exit(child: int) -> None:
    """Returns once a child of ours has ended. It is left for its owner to reap."""
    try:
        handle = linux.pidfd_open(child)
    except OSError:  # Linux before 5.3, as on RHEL 8
        pause = 0.005
        while not os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            await anyio.sleep(pause := min(pause * 1.1, 0.5))
        return
    try:
        await anyio.wait_readable(handle)
    finally:
        os.close(handle)


def _memory_file(content: bytes = b"") -> IO[bytes]:
    file = open(linux.memfd_create(), "w+b", buffering=0)  # noqa: SIM115
    if content:
        file.write(content)
        file.seek(0)
    return file


def _text(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace")
