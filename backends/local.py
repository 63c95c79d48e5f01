"""This machine. A job is a session of its own, which outlives whatever started it."""

import os
import signal
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache

import anyio
from anyio.abc import TaskGroup

from orchestrator.backends.base import Backend, Capacity, Doorbell, Staging, Traits
from orchestrator.backends.dialect import Request, UnreachableError
from orchestrator.core.errors import UsageError
from orchestrator.core.job import Member, run_mark
from orchestrator.core.profile import Profile
from orchestrator.core.resources import Resources
from orchestrator.core.states import Accepted, Deferred, Outcome, Phase, Word
from orchestrator.core.units import MIB, show_mib
from orchestrator.system import files
from orchestrator.system.commands import wait_for_exit
from orchestrator.system.process import hostname, identity, read_proc

# What a job leaves in the background may still be flushing its output.
_LEFTOVER_GRACE_S = 2


class Local(Backend):
    def __init__(self, profile: Profile, environment: Mapping[str, str], scratch: str) -> None:
        super().__init__(profile, environment, scratch)
        presets = {"o_node": hostname(), "o_reset": "yes" if _env_resets_signals() else ""}
        self.traits = Traits(own_id="$$", nearby=True, presets=presets)
        self._host = profile.hosts[0] if profile.hosts else hostname()
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // MIB
        self._capacity = Capacity(profile.slots or len(os.sched_getaffinity(0)), profile.memory or memory)
        self._reaping: tuple[TaskGroup, Doorbell] | None = None

    def capacity(self) -> Mapping[str, Capacity]:
        return {self._host: self._capacity} if self._host == hostname() else {}

    def check(self, resources: Resources) -> None:
        if resources.node_count > 1:
            raise UsageError(f"the job needs {resources.node_count} nodes, and the local back end has one.")
        if resources.cpus_per_node > self._capacity.cpus:
            raise UsageError(
                f"the job needs {resources.cpus_per_node} CPUs, and this machine has {self._capacity.cpus}. "
                "Ask for fewer, or raise `slots` in the back end's profile."
            )
        needed, present = resources.node_memory_mib or 0, self._capacity.memory_mib or 0
        if needed > present:
            raise UsageError(f"the job needs {show_mib(needed)} of memory, and this machine has {show_mib(present)}.")

    async def submit(
        self, request: Request, environment: Mapping[str, str], staging: Staging, host: str | None
    ) -> Outcome:
        log = files.open_regular(request.log, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        try:
            output = subprocess.DEVNULL if log is None else log
            # The token on the command line tells this process from any other that gets its PID.
            argv = ["/bin/sh", request.script, request.token]
            child = subprocess.Popen(
                argv, stdin=subprocess.DEVNULL, stdout=output, stderr=output, cwd="/", env={}, start_new_session=True
            )
        except OSError as error:
            return Deferred(f"Cannot start a process: {error.strerror}.")
        finally:
            if log is not None:
                os.close(log)
        if self._reaping:
            self._reaping[0].start_soon(_reap, child, staging.members[0], self._reaping[1])
        return Accepted(str(child.pid))

    async def query(self, tokens: Mapping[str, str]) -> dict[str, Word]:
        if self._host != hostname():
            return dict.fromkeys(tokens, Word(Phase.UNKNOWN))
        words = {pid: Word(Phase.RUNNING) for pid, token in tokens.items() if _runs(pid, token)}
        # A job is gone only when its command is, too.
        _kill_marked([token for pid, token in tokens.items() if pid not in words])
        return words

    async def find(self, token: str, host: str | None) -> str | None:
        self._require_own_host()
        for pid in _pids():
            with suppress(ProcessLookupError):
                if _has_token(read_proc(pid, "cmdline"), token) and os.getsid(int(pid)) == int(pid):
                    return pid
        _kill_marked([token])
        return None

    async def cancel(self, tokens: Mapping[str, str]) -> None:
        self._require_own_host()
        for pid, token in tokens.items():
            if _has_token(read_proc(pid, "cmdline"), token):
                with suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGTERM)
                    os.killpg(int(pid), signal.SIGCONT)

    async def serve(self, doorbell: Doorbell) -> None:
        async with anyio.create_task_group() as reapers:
            self._reaping, self.tells_ends = (reapers, doorbell), True
            await anyio.sleep_forever()

    def _require_own_host(self) -> None:
        if self._host != hostname():
            raise UnreachableError(f"the job runs on {self._host}, which cannot be reached from here")


async def _reap(child: subprocess.Popen[bytes], member: Member, doorbell: Doorbell) -> None:
    await wait_for_exit(child.pid)
    child.poll()
    doorbell.ended(member.job.id, member.first)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, 0)
        await anyio.sleep(_LEFTOVER_GRACE_S)
        if identity(child.pid) is None:  # else the number has gone to another process
            os.killpg(child.pid, signal.SIGKILL)


@cache
def _env_resets_signals() -> bool:
    with suppress(OSError), open("/usr/bin/env", "rb") as program:
        return b"default-signal" in program.read(2**20)
    return False


def _pids() -> Iterator[str]:
    return filter(str.isdecimal, os.listdir("/proc"))


def _has_token(command_line: bytes, token: str) -> bool:
    return command_line.endswith(f"\0{token}\0".encode())


def _runs(pid: str, token: str) -> bool:
    command_line = read_proc(pid, "cmdline")
    # The command line is empty for an instant while a process starts.
    return _has_token(command_line, token) if command_line else identity(int(pid)) is not None


def _kill_marked(tokens: list[str]) -> None:
    marks = {run_mark(token).encode() for token in tokens}
    for pid in _pids() if marks else ():
        environment = read_proc(pid, "environ")
        if b"ORCH_RUN_" in environment and marks.intersection(v.partition(b"=")[0] for v in environment.split(b"\0")):
            with suppress(ProcessLookupError, PermissionError):
                os.kill(int(pid), signal.SIGKILL)
