"""Answering one request from the zones of the config, all or nothing."""

import time
from collections.abc import Mapping

import anyio
from anyio.abc import TaskGroup

from orchestrator.core.errors import OrchError
from orchestrator.odc.job import Budget
from orchestrator.odc.ledger import Lease, Leases, Ledger, files_of, locked_ledger
from orchestrator.odc.plugin import Event, send
from orchestrator.odc.probe import Prober
from orchestrator.odc.sharing import share_out
from orchestrator.odc.zones import SshZone, Zone

_LOOK_AGAIN_SECONDS = 0.1

Hosts = dict[str, list[str]]  # by zone


class Leasing:
    """Probes run outside the ledger's lock, so the choice is made afresh each time that it is taken."""

    def __init__(
        self, partition: str, zones: Mapping[str, Zone], counts: Mapping[str, int], lease_time: float | None
    ) -> None:
        self._partition = partition
        self._zones = zones
        self._counts = counts
        self._lease_time = lease_time
        self._pooled = {name: zone for name, zone in zones.items() if isinstance(zone, SshZone)}
        self._probers: dict[str, Prober] = {}

    async def answer(self, budget: Budget, event: Event) -> None:
        try:
            async with anyio.create_task_group() as probes:
                await self._answer(probes, budget, event)
                probes.cancel_scope.cancel()
        except* Exception as failures:
            raise failures.exceptions[0] from None
        finally:
            if dead := [host for prober in self._probers.values() for host in prober.dead]:
                event["dead"] = dead

    async def _answer(self, probes: TaskGroup, budget: Budget, event: Event) -> None:
        for name, zone in self._pooled.items():
            if zone.settings.probe and self._counts[name]:
                self._probers[name] = Prober(zone, self._counts[name], probes)
        while True:
            async with locked_ledger(budget.work_ends) as ledger:
                if (hosts := self._choose(ledger)) is not None:
                    self._grant(ledger, hosts, event)
                    return
            if time.monotonic() > budget.work_ends:
                progress = (
                    f"zone {name!r} needs {self._counts[name]} and {len(prober.alive)} answered"
                    for name, prober in self._probers.items()
                )
                raise OrchError(f"too few hosts answered in time: {'; '.join(progress)}.")
            await anyio.sleep(_LOOK_AGAIN_SECONDS)

    def _choose(self, ledger: Ledger) -> Hosts | None:
        """None while that depends on a probe."""
        taken = {host for leases in ledger.partitions.values() for lease in leases.values() for host in lease.hosts}
        ours = ledger.partitions.get(self._partition, {})
        possible: Hosts = {}
        certain: Hosts = {}
        undecided = False
        for name, zone in self._pooled.items():
            held = [host for host in ours[name].hosts if host in zone.addresses] if name in ours else []
            possible[name] = certain[name] = held + [host for host in zone.addresses if host not in taken]
            if prober := self._probers.get(name):
                possible[name] = [host for host in possible[name] if host not in prober.dead]
                certain[name] = [host for host in possible[name] if host in prober.alive]
                # A repeated request gets the same hosts, not those that answer first.
                undecided |= not prober.alive.issuperset(set(possible[name][: self._counts[name]]).intersection(held))
        for name, hosts in share_out(self._counts, possible).items():
            if len(hosts) < self._counts[name]:
                raise self._shortage(name, len(hosts), len(possible[name]))
        chosen = share_out(self._counts, certain)
        if not undecided and all(len(hosts) == self._counts[name] for name, hosts in chosen.items()):
            return chosen
        for name, prober in self._probers.items():
            prober.consider(possible[name])
        return None

    def _shortage(self, name: str, left: int, usable: int) -> OrchError:
        size = len(self._pooled[name].addresses)
        dead = self._probers[name].dead if name in self._probers else {}
        examples = "; ".join(f"{host}: {reason}" for host, reason in list(dead.items())[:3])
        causes = (
            (size - usable - len(dead), "leased (see orch-rp --list)"),
            (usable - left, "needed by another zone of this request"),
            (len(dead), f"dead ({examples})"),
        )
        return OrchError(
            f"too few hosts: zone {name!r} can give {left} of the {self._counts[name]} asked for. It has {size}"
            + "".join(f", {count} {cause}" for count, cause in causes if count > 0)
            + "."
        )

    def _grant(self, ledger: Ledger, hosts: Hosts, event: Event) -> None:
        """Replies under the lock, so that a reply that cannot be sent is undone before any other call sees it."""
        kept = files_of(self._partition)
        reply = b"".join(zone.reply(self._counts[n], hosts.get(n, ()), kept) for n, zone in self._zones.items())
        before = ledger.partitions.get(self._partition, {})
        ledger.update({self._partition: before | self._renewed(before, hosts)})
        try:
            kept.write()
            send(reply, event)
        except BaseException:
            kept.undo()
            ledger.update({self._partition: before})
            raise
        event["hosts"] = [host for some in hosts.values() for host in some]

    def _renewed(self, before: Leases, hosts: Hosts) -> Leases:
        now = time.time()
        leases = {}
        for name, zone in self._zones.items():
            seconds = self._lease_time or zone.settings.lease_time
            # Agents may still run on a host of an earlier reply, so it stays with the partition.
            earlier = before[name].hosts if name in before else ()
            leases[name] = Lease(
                rms=zone.settings.rms,
                agents=self._counts[name],
                hosts=tuple(dict.fromkeys((*hosts.get(name, ()), *earlier))),
                leased_at=now,
                expires_at=now + seconds if seconds else None,
            )
        return leases
