"""Running shell on another host, over one OpenSSH connection that all our processes share."""

import hashlib
import os
import re
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Protocol

import anyio
import msgspec
from msgspec import Struct

from orchestrator.backends.dialect import UnreachableError
from orchestrator.core.profile import Profile
from orchestrator.system import commands, files
from orchestrator.system.commands import Reply
from orchestrator.system.process import hostname

CHANNELS = 6  # a stock sshd allows 10, and the user may want some
_FIRST_REST_S, _LONGEST_REST_S = 2, 30
_REST_AFTER_DENIAL_S = 300  # failed logins get an address banned
_SLOWEST_UPLOAD = 50_000  # bytes a second
# All that the login shell reads, and the same to every shell. The script is the first line of stdin.
_BOOTSTRAP = """/bin/sh -c 'IFS= read -r script && eval "$(printf %b "$script")"'"""
# When the shared connection fails it, ssh logs in afresh. This proxy prevents that, and its name shows in the error.
_NO_LOGIN = "/dev/null/orch-no-login"
_DENIED = re.compile(r"Permission denied \(|Too many authentication")
_PROXY_FAILED = "UNKNOWN port 65535"
_PIPELINE = 'source=$1 sink=$2; shift 2; cat - "$source" | "$@" >"$sink"'


class UnsentError(UnreachableError):
    """The host surely ran nothing."""


class Transfer(Struct, frozen=True):
    """Files of ours, for input and output that are too large for memory. The sink also gets the login's greeting."""

    source: str = os.devnull
    sink: str = os.devnull


class Shell(Protocol):
    async def run(self, script: str, stdin: bytes = b"", transfer: Transfer | None = None) -> Reply:
        """Raises UnsentError. A reply without an exit code was lost, so the script may have run."""


class _Trouble(Struct, frozen=True):
    reason: str
    failures: int = 0  # of logins
    rest_until: float = 0


@asynccontextmanager
async def holding(*paths: str) -> AsyncIterator[None]:
    """Waits for one of these locks, which bind other processes too."""
    pause = 0.002
    while True:
        for path in paths:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, files.PRIVATE_FILE)
            try:
                if files.try_lock(descriptor):
                    yield
                    return
            finally:
                os.close(descriptor)
        await anyio.sleep(pause)
        pause = min(pause * 2, 0.1)


class Connection:
    def __init__(
        self, host: str, profile: Profile, directory: str, environment: Callable[[], Mapping[str, str]]
    ) -> None:
        self.host = host
        self.logging_in = False
        self.has_failed = False  # unlike `trouble`, which may be another process's finding
        self._profile = profile
        self._environment = environment
        self._directory = directory
        # ssh runs in the directory and takes the socket by this short name, as a socket's path has a tight limit.
        self._name = hashlib.blake2b(repr((hostname(), host, profile.ssh_options)).encode(), digest_size=8).hexdigest()
        self._path = f"{directory}/{self._name}"
        self._users_socket: str | None = None
        self._trouble = self._saved_trouble()

    @property
    def trouble(self) -> str:
        """Why the last call failed, if it did."""
        return self._trouble.reason if self._trouble else ""

    @property
    def is_resting(self) -> bool:
        return self._trouble is not None and 0 < self._trouble.rest_until - time.time() <= _REST_AFTER_DENIAL_S

    def end_rest(self) -> None:
        """Lets the next call log in, whatever became of the last."""
        self._trouble, self.has_failed = None, False
        files.remove(f"{self._path}.trouble")

    async def run(self, script: str, stdin: bytes = b"", transfer: Transfer | None = None) -> Reply:
        cut = os.urandom(12).hex()
        framed = f"echo {cut}; echo {cut} >&2; (\n{script}\n); echo {cut} $? >&2; echo {cut}"
        line = os.fsencode(framed).replace(b"\\", b"\\\\").replace(b"\n", b"\\n") + b"\n"
        try:
            files.make_private_directory(self._directory)
            reply = await self._deliver(line + stdin, transfer)
        except UnsentError as error:
            self._trouble, self.has_failed = self._saved_trouble() or _Trouble(str(error)), True
            raise
        out = reply.stdout.split(f"{cut}\n")
        err = re.search(rf"(?s){cut}\n(.*){cut} (\d+)\n", reply.stderr)
        if err and reply.exit_code == 0 and (transfer or len(out) == 3):
            if self._trouble:
                self.end_rest()
            return Reply(int(err[2]), "" if transfer else out[1], err[1])
        said = " ".join(reply.stderr.replace(cut, "").split())[-300:] or "the connection was lost"
        self._trouble, self.has_failed = _Trouble(f"ssh {self.host}: {said}"), True
        return Reply(None, stderr=self.trouble)

    async def _deliver(self, stdin: bytes, transfer: Transfer | None) -> Reply:
        said = ""
        for pause in (0, 0, 0.1, 0.4, 1.6, 3.2):
            await anyio.sleep(pause)
            socket = await self._socket(suspect=bool(said) and "open refused" not in said)
            async with holding(*(f"{self._path}.{number}" for number in range(CHANNELS))):
                reply = await self._session(socket, stdin, transfer)
            if _NO_LOGIN not in reply.stderr or "read from master failed" in reply.stderr:
                return reply
            said = reply.stderr.splitlines()[0]
        raise UnsentError(f"ssh {self.host}: {said}")

    def _client(self, socket: str) -> list[str]:
        return ["ssh", "-F", os.devnull, "-S", socket.replace("%", "%%"), f"-oProxyCommand={_NO_LOGIN}"]

    async def _session(self, socket: str, stdin: bytes, transfer: Transfer | None) -> Reply:
        argv = [*self._client(socket), "-T", "host", _BOOTSTRAP]
        patience = self._profile.command_timeout
        if not transfer:
            return await self._ssh(argv, patience, stdin)
        reply = Reply(None, stderr=f"no data came for {patience:g} s")

        async def watch() -> None:
            size = 0
            await anyio.sleep(patience + os.path.getsize(transfer.source) / _SLOWEST_UPLOAD)
            while size < (size := os.path.getsize(transfer.sink)):
                await anyio.sleep(patience)
            watching.cancel_scope.cancel()

        async with anyio.create_task_group() as watching:
            watching.start_soon(watch)
            pipeline = ["/bin/sh", "-c", _PIPELINE, "sh", transfer.source, transfer.sink, *argv]
            try:
                reply = await self._ssh(pipeline, float("inf"), stdin)
            except OSError as error:
                reply = Reply(None, stderr=str(error))
            watching.cancel_scope.cancel()
        return reply

    async def _ssh(self, argv: Sequence[str], timeout: float, stdin: bytes = b"") -> Reply:
        env = {**(self._environment() or os.environ), "SHELL": "/bin/sh", "SSH_ASKPASS_REQUIRE": "never"}
        env.pop("DISPLAY", None)  # with it, older versions and jump hosts would ask for a password in a window
        return await commands.run(argv, timeout=timeout, stdin=stdin, env=env, cwd=self._directory)

    async def _is_open(self, socket: str) -> bool:
        return (await self._ssh([*self._client(socket), "-O", "check", "host"], 10)).exit_code == 0

    async def _socket(self, *, suspect: bool) -> str:
        """Our connection, else one that the user has open, else a new one."""
        if self._users_socket is None and not os.path.exists(self._path):
            settings = await self._ssh(["ssh", *self._profile.ssh_options, "-G", "--", self.host], 10)
            found = re.search(r"(?m)^controlpath (/.*)", settings.stdout)
            self._users_socket = found[1] if found else ""
        for socket in filter(None, (self._name, self._users_socket)):
            if os.path.exists(os.path.join(self._directory, socket)) and (not suspect or await self._is_open(socket)):
                return socket
        self.logging_in = True
        try:
            async with holding(f"{self._path}.login"):
                if not os.path.exists(self._path):
                    await self._log_in()
                elif not await self._is_open(self._name):
                    files.remove(self._path)
        finally:
            self.logging_in = False
        return self._name if os.path.exists(self._path) else await self._socket(suspect=suspect)

    async def _log_in(self) -> None:
        self._trouble = self._saved_trouble()
        if self.is_resting:
            raise UnsentError(self.trouble)
        keep = f"-oControlPersist={max(600, int(self._profile.status_interval * 3))}"
        reply = await self._connect(["-oControlMaster=yes", f"-oControlPath={self._name}", "-fN"], keep)
        if reply.exit_code == 0 and os.path.exists(self._path):
            return self.end_rest()
        self._users_socket = None  # the user may mend it by a change to ssh's config
        last = self._trouble or _Trouble("")
        if _PROXY_FAILED in reply.stderr and (not last.failures or _DENIED.search(last.reason)):
            # ssh silences a jump host's complaints unless the connection is one that does not persist.
            reply = await self._connect(["-oControlPath=none", "-oRemoteCommand=true"])
        said = " ".join(reply.stderr.split())[-300:] or reply.words
        reason = f"ssh {self.host}: {said.removeprefix('ssh: ')}"
        if _PROXY_FAILED in reason and last.reason.endswith(reason.partition(": ")[2]):
            reason = last.reason
        rest = min(_FIRST_REST_S * 2 ** min(last.failures, 10), _LONGEST_REST_S)
        rest = _REST_AFTER_DENIAL_S if _DENIED.search(reason) else rest
        self._trouble = _Trouble(reason, last.failures + 1, time.time() + rest)
        files.replace(f"{self._path}.trouble", msgspec.json.encode(self._trouble))
        raise UnsentError(self.trouble)

    async def _connect(self, fixed: Sequence[str], *defaults: str) -> Reply:
        # ssh takes the first value of a setting, so the profile can change those that follow its options.
        argv = [
            *("ssh", "-oBatchMode=yes", "-ax", *fixed),
            *self._profile.ssh_options,
            *("-oStrictHostKeyChecking=yes", "-oClearAllForwardings=yes", "-oConnectTimeout=10"),
            *("-oServerAliveInterval=15", *defaults, "--", self.host),
        ]
        return await self._ssh(argv, self._profile.command_timeout)

    def _saved_trouble(self) -> _Trouble | None:
        with suppress(FileNotFoundError, ValueError), open(f"{self._path}.trouble", "rb") as file:
            return msgspec.json.decode(file.read(), type=_Trouble)
        return None


class Failover:
    """Login nodes of one cluster, of which any will do."""

    def __init__(self, connections: Sequence[Connection]) -> None:
        self._connections = list(connections)

    async def run(self, script: str, stdin: bytes = b"", transfer: Transfer | None = None) -> Reply:
        self._connections.sort(key=lambda connection: bool(connection.trouble))
        for connection in list(self._connections):
            with suppress(UnsentError):
                reply = await connection.run(script, stdin, transfer)
                if reply.exit_code is None:
                    self._connections.sort(key=lambda other: other is connection)
                return reply
        raise UnsentError("; ".join(connection.trouble for connection in self._connections))
