"""Finding out which hosts answer over ssh."""

import re
from collections.abc import Iterable
from math import ceil

import anyio
from anyio.abc import TaskGroup

from orchestrator.odc.zones import SshZone
from orchestrator.system import commands

_MAX_PROCESSES = 64
_MAX_PROMISING = 24
_SPARE = 2
_PATIENCE_SECONDS = 1
# How an sshd over its MaxStartups, as a jump host soon is, turns a caller away.
_BUSY = r"(kex|ssh)_exchange_identification|MaxStartups|Connection (closed|reset) by"


class Prober:
    """Works down one zone's hosts a few at a time. A host that is slow to answer does not hold up the next."""

    def __init__(self, zone: SshZone, count: int, tasks: TaskGroup) -> None:
        self.alive: set[str] = set()
        self.dead: dict[str, str] = {}  # with the reason
        self._zone = zone
        self._tasks = tasks
        self._queued: set[str] = set()
        self._promising = anyio.Semaphore(min(count + _SPARE, _MAX_PROMISING))
        self._processes = anyio.Semaphore(_MAX_PROCESSES)

    def consider(self, hosts: Iterable[str]) -> None:
        if new := [host for host in hosts if host not in self._queued]:
            self._queued.update(new)
            self._tasks.start_soon(self._work_down, new)

    async def _work_down(self, hosts: list[str]) -> None:
        for host in hosts:
            await self._promising.acquire()
            await self._processes.acquire()
            done = anyio.Event()
            self._tasks.start_soon(self._probe, host, done)
            self._tasks.start_soon(self._make_way, done)

    async def _make_way(self, done: anyio.Event) -> None:
        with anyio.move_on_after(_PATIENCE_SECONDS):
            await done.wait()
        self._promising.release()

    async def _probe(self, host: str, done: anyio.Event) -> None:
        seconds = self._zone.settings.probe_timeout
        argv = [
            "ssh",
            *("-oBatchMode=yes", "-oControlPath=none", "-axT"),
            # These end a probe that outlives us.
            *(f"-oConnectTimeout={ceil(seconds) + 1}", f"-oServerAliveInterval={ceil(seconds)}"),
            *self._zone.ssh_options.split(),
            # DDS accepts a host that it has never seen. Of two values ssh takes the first, so the zone's own wins.
            "-oStrictHostKeyChecking=accept-new",
            *("--", self._zone.addresses[host], "true"),
        ]
        reason: str | None = f"no answer within {seconds:g} s"
        with anyio.move_on_after(seconds):
            try:
                reason = await _failure(argv, seconds)
            except OSError as error:
                reason = f"cannot run ssh: {error.strerror}"
        if reason is None:
            self.alive.add(host)
        else:
            self.dead[host] = reason
        self._processes.release()
        done.set()


async def _failure(argv: list[str], seconds: float) -> str | None:
    reply = await commands.run(argv, timeout=seconds)
    for pause in (0.1, 0.2, 0.4, 0.8, 1.6):
        if reply.exit_code == 0 or not re.search(_BUSY, reply.stderr):
            break
        await anyio.sleep(pause)
        reply = await commands.run(argv, timeout=seconds)
    return None if reply.exit_code == 0 else reply.words
