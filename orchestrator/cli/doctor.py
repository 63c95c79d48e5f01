"""`orch doctor`: checks each link between here and a running job, and names the fix for each that is broken."""

import argparse
import json
import os
import re
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import anyio
from anyio.abc import TaskStatus
lazy from watchfiles import Change, awatch

from orchestrator import wrappers
from orchestrator.backends.base import Backend
from orchestrator.backends.batch import BatchBackend
from orchestrator.backends.connection import Connection
from orchestrator.backends.dialect import UnreachableError, answered
from orchestrator.backends.registry import open_backend
from orchestrator.backends.remote import OverSsh
from orchestrator.cli.main import OWN_COMMAND
from orchestrator.core.errors import OrchError
from orchestrator.core.states import FINAL, State
from orchestrator.core.text import printable, quote
from orchestrator.core.units import parse_seconds, show_seconds
from orchestrator.store import markers
from orchestrator.store.config import load_config
from orchestrator.store.home import Home
from orchestrator.system import commands, files

EXAMPLES = """
orch doctor
orch doctor -b cluster --queue debug --timeout 15m
"""
Record = dict[str, Any]
SKEW_S = 5
_HOSTS_AT_ONCE = 8
_SSH_FIXES = {
    "IDENTIFICATION HAS CHANGED|has changed and": "Ask the host's owner why its key changed, then mend known_hosts.",
    "Host key verification failed": "Run `{ssh}` once, and accept the key if its fingerprint is the right one.",
    "Permission denied|authentication": (
        "Orch never prompts. Load a key with ssh-add. For a second factor, set `ControlMaster auto`, "
        "`ControlPath ~/.ssh/%C` and `ControlPersist yes` in ~/.ssh/config, and run `{ssh}` once."
    ),
    "Could not resolve": "Check the host's name, or add it to ~/.ssh/config.",
    "": "Check that the host is up, and that `{ssh} true` works.",
}
_SHARE = "Set workspace_root to a directory that both sides see, or set remote_root."


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-b", "--backend", metavar="NAME", help="the back end to check, if not the default")
    parser.add_argument("--queue", help="for the trial jobs")
    parser.add_argument("--account", help="for the trial jobs")
    parser.add_argument("--timeout", default="5m", metavar="TIME", help="how long each job may take (default: 5m)")


def run(arguments: argparse.Namespace) -> int:
    patience, home = parse_seconds(arguments.timeout), Home()
    profile = load_config().profile(arguments.backend)
    backend = open_backend(profile, os.environ, f"{home.path}/sites/doctor")
    options = [f"--{key}={value}" for key in ("queue", "account") if (value := getattr(arguments, key))]
    doctor = Doctor(home, backend, patience, [f"--backend={profile.name}", *options])
    try:
        anyio.run(doctor.examine)
    finally:
        if doctor.jobs:
            anyio.run(doctor.clear_up)
    return int(doctor.failed)


class Doctor:
    def __init__(self, home: Home, backend: Backend, patience: float, options: list[str]) -> None:
        self.failed = False
        self.jobs: set[str] = set()  # ours, that may not have ended
        self._backend = backend
        self._profile = backend.profile
        self._work_root = home.work_root(backend.profile)
        self._patience = patience
        self._options = options
        self._created: set[str] = set()
        self._unwatchable = ""

    def _say(self, verdict: str, check: str, finding: str, fix: str = "") -> bool:
        self.failed = self.failed or verdict == "FAIL"
        print(f"{verdict:<5}{check:<12}{printable(finding)}", flush=True)
        if fix:
            print(f"{'':<17}Fix: {printable(fix)}", flush=True)
        return verdict != "FAIL"

    async def examine(self) -> None:
        self._say("ok", "config", f"back end {self._profile.name}, of type {self._profile.type}")
        if not (await self._hosts() and await self._commands()):
            self._say("skip", "job", "until the faults above are mended")
            return
        async with anyio.create_task_group() as watchers:
            await watchers.start(self._watch)
            ran = await self._trial(self._job)
            watchers.cancel_scope.cancel()
        if ran:
            await self._trial(self._cancel)
        else:
            self._say("skip", "cancel", "until a job runs")

    async def _trial(self, check: Callable[[], Awaitable[bool]]) -> bool:
        try:
            return await check()
        except OrchError as error:
            fix = "If the site demands a queue or an account, set it in the config, or try --queue and --account."
            return self._say("FAIL", check.__name__.lstrip("_"), str(error), fix)

    async def _hosts(self) -> bool:
        """True if any host can be used."""
        try:
            files.make_private_directory(f"{self._work_root}/bell")
        except OSError as error:
            finding = f"cannot make {self._work_root}: {error.strerror}"
            return self._say("FAIL", "workspace", finding, "Set workspace_root to a directory that you can write to.")
        if not isinstance(self._backend, OverSsh):
            return True
        usable, limiter = [], anyio.Semaphore(_HOSTS_AT_ONCE)

        async def check(connection: Connection, witness: str) -> None:
            async with limiter:
                usable.append(await self._host(connection, witness))

        with tempfile.NamedTemporaryFile(dir=self._work_root, prefix="doctor.") as witness:
            async with anyio.create_task_group() as checks:
                for connection in self._backend.connections.values():
                    checks.start_soon(check, connection, witness.name)
        return any(usable)

    async def _host(self, connection: Connection, witness: str) -> bool:
        host, root = connection.host, self._profile.remote_root
        tools = ["tar"] * bool(root) + ["setsid", "ps"] * (not self._profile.via)
        place = f"(umask 077 && mkdir -p {quote(root)}) && [ -w {quote(root)} ]" if root else f"[ -r {quote(witness)} ]"
        connection.end_rest()
        try:
            answered(await connection.run(":"))
            before = time.time()
            lacks = "".join(f"command -v {tool} >/dev/null || echo {tool}\n" for tool in tools)
            clock, *missing = answered(await connection.run(f"date +%s\n{lacks}")).split()
            after = time.time()
            seen = await connection.run(place)
        except UnreachableError as error:
            fix = next(fix for pattern, fix in _SSH_FIXES.items() if re.search(pattern, str(error)))
            ssh = " ".join(["ssh", *self._profile.ssh_options, host])
            return self._say("FAIL", "ssh", str(error), fix.format(ssh=ssh))
        self._say("ok", "ssh", f"{host} answers in {after - before:.2f} s")
        self._clock(host, clock, before, after)
        if missing:
            return self._say("FAIL", "commands", f"{host} lacks {', '.join(missing)}", "Install it there.")
        if seen.exit_code == 0:
            return self._say("ok", "workspace", f"{host} can write to {root}" if root else f"{host} sees our files")
        if root:
            fix = "Set remote_root to a directory that you can write to there."
            return self._say("FAIL", "workspace", f"{host} cannot write to {root}", fix)
        return self._say("FAIL", "workspace", f"{host} does not see {self._work_root}", _SHARE)

    async def _commands(self) -> bool:
        backend = self._backend
        if not isinstance(backend, BatchBackend):
            return True
        program, script = backend.dialect.program, f"command -v {quote(backend.dialect.program)}"
        try:
            if isinstance(backend, OverSsh):
                found = await backend.shell(None).run(
                    f"{wrappers.source('host')}o_client {program} sh -c {quote(script)}"
                )
            else:
                found = await commands.run(["/bin/sh", "-c", script], timeout=self._profile.command_timeout)
            if found.exit_code:
                fix = "Put the scheduler's commands on PATH, or set `via` to a login node that has them."
                return self._say("FAIL", "commands", f"{program} is not on PATH", fix)
            await backend.find(f"doctor-{os.urandom(6).hex()}", None)
        except UnreachableError as error:
            fix = f"Check that the scheduler is up, and that {program} works by itself."
            return self._say("FAIL", "commands", f"the scheduler does not answer: {error}", fix)
        return self._say("ok", "commands", f"{found.stdout.strip()} is there, and the scheduler answers")

    async def _job(self) -> bool:
        before = time.time()
        job_id = await self._submit("date +%s; uname -n")
        record = await self._until(job_id, *FINAL)
        after = time.time()
        if record["state"] not in FINAL:
            return self._too_slow("job", record)
        if record["state"] != State.SUCCEEDED:
            finding = f"job {job_id} {record['state']}: {record['reason']}"
            if record["cause"] == "lost" and not record["started_at"]:
                return self._say("FAIL", "workspace", finding, "Set workspace_root to a directory that nodes see.")
            said = " ".join(markers.read_tail(f"{record['workspace']}/{markers.STDERR}", 300).split())
            return self._say("FAIL", "job", f"{finding} {said}", f"Check the prologue, and see `orch show {job_id}`.")
        self._say("ok", "job", f"job {job_id} ran as {record['native_id']}, in {after - before:.1f} s all told")
        output = re.search(r"(?m)^(\d+)\n(.+)\n\Z", await _orch("logs", job_id))
        if not output:
            fix = "Check that the workspace's file system has room, and shows what nodes write."
            return self._say("FAIL", "workspace", f"the output of job {job_id} did not arrive", fix)
        self._say("ok", "workspace", f"what node {output[2]} wrote has arrived in {record['workspace']}")
        self._clock(f"node {output[2]}", output[1], before, after)
        if any(name.startswith(f"{job_id}.0.") for name in self._created):
            return self._say("ok", "events", "the job's start or end raised a file event here")
        why = self._unwatchable or "the job raised no file event here, as is usual on a network file system"
        return self._say("note", "events", f"{why}. Orch polls instead, and learns of an end a little later.")

    async def _cancel(self) -> bool:
        job_id = await self._submit("sleep 120")
        record = await self._until(job_id, State.RUNNING, *FINAL)
        if record["state"] not in (State.RUNNING, *FINAL):
            return self._too_slow("cancel", record)
        began = time.time()
        await _orch("cancel", job_id)
        record = await self._until(job_id, *FINAL)
        if record["state"] == State.CANCELLED:
            return self._say("ok", "cancel", f"job {job_id} stopped in {time.time() - began:.1f} s")
        fix = f"Cancel {record['native_id']} with the scheduler's own command, and see what that says."
        return self._say("FAIL", "cancel", f"job {job_id} is {record['state']}. {record['reason']}", fix)

    def _too_slow(self, check: str, record: Record) -> bool:
        finding = f"job {record['id']} is still {record['state']} after {show_seconds(self._patience)}."
        fix = "If the queue is busy, try a quicker --queue or a longer --timeout."
        return self._say("FAIL", check, f"{finding} {record['reason'] or ''}", fix)

    def _clock(self, where: str, reading: str, before: float, after: float) -> None:
        """The reading, in whole seconds, was taken between two of our own."""
        ahead, behind = int(reading) - after, before - int(reading) - 1
        if max(ahead, behind) <= SKEW_S:
            self._say("ok", "clock", f"{where} shows no skew")
        else:
            finding = f"{where} is at least {max(ahead, behind):.0f} s {'ahead' if ahead > 0 else 'behind'}"
            self._say("FAIL", "clock", finding, "Run NTP on both machines. Until then, jobs' times will be off.")

    async def _watch(self, task_status: TaskStatus[None]) -> None:
        task_status.started()  # the watch is in place by the first pause
        try:
            async for changes in awatch(f"{self._work_root}/bell", watch_filter=None, step=5, force_polling=False):
                self._created.update(os.path.basename(path) for change, path in changes if change is Change.added)
        except (OSError, RuntimeError) as error:
            self._unwatchable = f"files cannot be watched: {error}"

    async def _submit(self, script: str) -> str:
        arguments = ["--name=doctor", "--time=3m", f"--cwd={self._work_root}", *self._options]
        job_id = (await _orch("submit", *arguments, "--", "/bin/sh", "-c", script)).strip()
        self.jobs.add(job_id)
        return job_id

    async def _until(self, job_id: str, *states: State) -> Record:
        """The job's record, once it is in one of these states or our patience has run out."""
        deadline, pause = anyio.current_time() + self._patience, 0.2
        while True:
            record: Record = json.loads(await _orch("show", "--json", job_id))
            if record["state"] in FINAL:
                self.jobs.discard(job_id)
            if record["state"] in states or anyio.current_time() >= deadline:
                return record
            await anyio.sleep(pause)
            pause = min(pause * 1.5, 2)

    async def clear_up(self) -> None:
        with suppress(OrchError):
            await _orch("cancel", *self.jobs)


async def _orch(*arguments: str) -> str:
    """Runs the very command that a user would."""
    reply = await commands.run([*OWN_COMMAND, *arguments], timeout=600)
    if reply.exit_code != 0:
        raise OrchError(reply.words.removeprefix("orch: "))
    return reply.stdout
