"""A pool of hosts without a scheduler. A job is a session of its own there, and its id is `PID@host`."""

import os
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress

import anyio

from orchestrator import wrappers
from orchestrator.backends.base import Capacity, Doorbell, Traits
from orchestrator.backends.connection import Shell, UnsentError
from orchestrator.backends.dialect import Request, UnreachableError, answered
from orchestrator.backends.remote import OverSsh
from orchestrator.core.errors import OrchError, UsageError
from orchestrator.core.job import run_mark
from orchestrator.core.profile import Profile
from orchestrator.core.resources import Resources
from orchestrator.core.states import Accepted, Outcome, Phase, Refused, Unknown, Word
from orchestrator.core.text import quote
from orchestrator.core.units import show_mib
from orchestrator.system.commands import NOT_FOUND, Reply

_HOSTS_AT_ONCE = 32
_PROBE_S = 1
_UNSEEN = 66  # from o_launch


class SshPool(OverSsh):
    traits = Traits(own_id="$$")

    def __init__(self, profile: Profile, environment: Mapping[str, str], scratch: str) -> None:
        if not profile.hosts:
            raise OrchError(f'backends.{profile.name} needs hosts, such as hosts = ["node1", "node2"].')
        super().__init__(profile, environment, scratch)
        self._each = Capacity(profile.slots or 1, profile.memory)
        self._probing = False
        self._chosen: dict[str, str] = {}  # hosts of the rounds that have yet to cross

    def capacity(self) -> Mapping[str, Capacity]:
        connections = self.connections.values()
        usable = [connection for connection in connections if not connection.trouble]
        usable = usable or [other for other in connections if not (other.is_resting or other.has_failed)]
        # A login that takes long may be to a dead host.
        usable = [connection for connection in usable if not connection.logging_in] or usable
        return {connection.host: self._each for connection in usable}

    def host_of_round(self, directory: str) -> str | None:
        """Lanes share out tasks by their claims, so all must work on one file system."""
        if not self.mirror:
            return None
        if host := self.mirror.plans.host_of(os.path.basename(directory)):
            self._chosen.pop(directory, None)
            return host
        chosen = self._chosen.get(directory)
        if (chosen is None or self.connections[chosen].trouble) and (hosts := self.capacity()):
            self._chosen[directory] = min(hosts, key=self.mirror.plans.tasks_on)
        return self._chosen.get(directory)

    def check(self, resources: Resources) -> None:
        where = f"backends.{self.profile.name}"
        if resources.node_count > 1:
            raise UsageError(f"the job needs {resources.node_count} nodes, and an ssh pool gives a job one.")
        if resources.cpus_per_node > self._each.cpus:
            raise UsageError(f"the job needs {resources.cpus_per_node} CPUs, and {where}.slots is {self._each.cpus}.")
        needed, present = resources.node_memory_mib or 0, self._each.memory_mib
        if present and needed > present:
            raise UsageError(f"the job needs {show_mib(needed)} of memory, and {where}.memory is {show_mib(present)}.")

    def shell(self, host: str | None) -> Shell:
        connection = self.connections[host or ""]
        if self._probing and connection.has_failed:  # only the probe waits for a host that may be dead
            raise UnsentError(connection.trouble)
        return connection

    async def start(self, request: Request, host: str | None) -> Outcome:
        reply = await self._call(host, "o_launch", request.script, request.log, request.token)
        if reply.exit_code == 0 and reply.stdout.strip().isdecimal():
            return Accepted(f"{reply.stdout.strip()}@{host}")
        if reply.exit_code == _UNSEEN:
            return Refused(
                f"{host} cannot use {request.directory}. If it does not share our file system, set remote_root."
            )
        return (Refused if reply.exit_code == NOT_FOUND else Unknown)(f"{host}: {reply.words}")

    async def query(self, tokens: Mapping[str, str]) -> dict[str, Word]:
        words = {}

        async def ask(host: str, own: Mapping[str, str]) -> None:
            alive = await self._alive(host, own)
            # A job is gone only when its command is, too.
            await self._kill_marked(host, [token for pid, token in own.items() if pid not in alive])
            await self.catch_up(host)
            words.update({f"{pid}@{host}": Word(Phase.RUNNING) for pid in alive})

        failures = await _on_each_host(tokens, ask)
        for native_id in tokens:
            if failure := failures.get(native_id.partition("@")[2]):
                words[native_id] = Word(Phase.UNKNOWN, f"Its host cannot be reached: {failure}")
        return words

    async def find(self, token: str, host: str | None) -> str | None:
        parents = {pid: parent for pid, parent, last in await self._processes(host) if last == token}
        # The job file's subshells have its command line too.
        found = next((f"{pid}@{host}" for pid, parent in parents.items() if parent not in parents), None)
        if not found:
            await self._kill_marked(host, [token])
            await self.catch_up(host)
        return found

    async def cancel(self, tokens: Mapping[str, str]) -> None:
        async def signal(host: str, own: Mapping[str, str]) -> None:
            if alive := await self._alive(host, own):
                answered(await self._call(host, "o_cancel", *alive))

        if failures := await _on_each_host(tokens, signal):
            raise UnreachableError("; ".join(failures.values()))

    async def serve(self, doorbell: Doorbell) -> None:
        self._probing = True
        limiter = anyio.Semaphore(_HOSTS_AT_ONCE)

        async def probe(host: str) -> None:
            while True:
                if self.connections[host].trouble:
                    async with limiter:
                        with suppress(UnsentError, OSError):
                            await self.connections[host].run(":")
                await anyio.sleep(_PROBE_S)

        async with anyio.create_task_group() as services:
            for host in self.connections:
                services.start_soon(probe, host)
            await super().serve(doorbell)

    async def _call(self, host: str | None, function: str, *arguments: str, stdin: str = "") -> Reply:
        script = wrappers.source("host") + " ".join([function, *map(quote, arguments)])
        return await self.shell(host).run(script, stdin.encode())

    async def _processes(self, host: str | None) -> list[list[str]]:
        rows = map(str.split, answered(await self._call(host, "o_list")).splitlines())
        return [row for row in rows if len(row) == 3]

    async def _alive(self, host: str, tokens: Mapping[str, str]) -> set[str]:
        """A PID counts only while its process has the job's token."""
        return {pid for pid, _, last in await self._processes(host) if tokens.get(pid) == last}

    async def _kill_marked(self, host: str | None, tokens: Collection[str]) -> None:
        if tokens:
            answered(await self._call(host, "o_kill_marked", stdin="".join(f"{run_mark(t)}\n" for t in tokens)))


async def _on_each_host(
    tokens: Mapping[str, str], work: Callable[[str, Mapping[str, str]], Awaitable[None]]
) -> dict[str, str]:
    """Gives `work` each host with its tokens by PID. Returns the hosts that failed, with the reason."""
    by_host: dict[str, dict[str, str]] = {}
    for native_id, token in tokens.items():
        pid, _, host = native_id.partition("@")
        by_host.setdefault(host, {})[pid] = token
    failures, limiter = {}, anyio.Semaphore(_HOSTS_AT_ONCE)

    async def attempt(host: str) -> None:
        async with limiter:
            try:
                await work(host, by_host[host])
            except (UnreachableError, OSError) as error:
                failures[host] = str(error)

    async with anyio.create_task_group() as calls:
        for host in by_host:
            calls.start_soon(attempt, host)
    return failures
