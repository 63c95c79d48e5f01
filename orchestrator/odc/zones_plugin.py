"""orch-rp: agents from the zones of the config."""

import json
import os
import sys
import time

from orchestrator.core.errors import UsageError
from orchestrator.core.text import printable
from orchestrator.odc.job import TIMEOUT, Budget, positive_seconds, run_job
from orchestrator.odc.leasing import Leasing
from orchestrator.odc.ledger import Lease, locked_ledger
from orchestrator.odc.options import PARTITION, Arguments, Option
from orchestrator.odc.partition_files import check_partition
from orchestrator.odc.plugin import Event, run_plugin
from orchestrator.odc.request import EXAMPLE, totals
from orchestrator.odc.zones import load_zone, resolve_resource
from orchestrator.store.config import load_config

_SUMMARY = "An ODC resource plugin that serves the zones of Orch's config: ssh pools, Slurm, PBS, LSF and localhost."
_OPTIONS = (
    Option("--res", "REQUEST", f"{EXAMPLE}, an array of those, or a name under [resources]"),
    PARTITION,
    Option("--release", "", "free the partition's hosts and remove its files"),
    Option("--list", "", "show the leases: all, or those of --id"),
    Option("--json", "", "with --list, print one record a line"),
    Option("--lease-time", "TIME", "end the lease after this long, whatever the zone says"),
    Option("--config", "PATH", "the config to read, in place of ORCH_CONFIG"),
    TIMEOUT,
)


def main() -> None:
    run_plugin("orch-rp", _SUMMARY, _OPTIONS, _act)


def _act(arguments: Arguments, event: Event) -> None:
    budget = Budget(arguments)
    # ODC adds --res to every call, also to a plugin that was registered with --release.
    actions = [name for name in ("release", "list") if f"--{name}" in arguments]
    if len(actions) > 1 or not (actions or "--res" in arguments):
        raise UsageError("give one of --res, --release and --list. See --help.")
    action = event["action"] = actions[0] if actions else "allocate"
    if action != "list" and not arguments["--id"]:
        raise UsageError("this needs --id, the partition's id.")
    check_partition(arguments["--id"])
    work = {"allocate": _allocate, "release": _release, "list": _list}[action]
    run_job(lambda: work(arguments, budget, event))


async def _allocate(arguments: Arguments, budget: Budget, event: Event) -> None:
    if "--config" in arguments:
        os.environ["ORCH_CONFIG"] = arguments["--config"]
    config = load_config()
    requests = resolve_resource(config, arguments["--res"])
    zones = {name: load_zone(config, name) for name in dict(requests)}
    counts = totals((name, zones[name].default_count if count is None else count) for name, count in requests)
    lease_time = positive_seconds(arguments["--lease-time"]) if "--lease-time" in arguments else None
    await Leasing(arguments["--id"], zones, counts, lease_time).answer(budget, event)


async def _release(arguments: Arguments, budget: Budget, event: Event) -> None:
    partition = arguments["--id"]
    async with locked_ledger(budget.work_ends) as ledger:
        leases = ledger.partitions.get(partition, {})
        ledger.update({partition: {}})
    event["hosts"] = [host for lease in leases.values() for host in lease.hosts]
    if not leases:
        print(f"orch-rp: partition {partition!r} held nothing.", file=sys.stderr)


async def _list(arguments: Arguments, budget: Budget, _event: Event) -> None:
    async with locked_ledger(budget.work_ends) as ledger:
        rows = [
            (partition, zone, lease)
            for partition, leases in sorted(ledger.partitions.items())
            for zone, lease in leases.items()
            if arguments["--id"] in ("", partition)
        ]
    for line in [_record(*row) for row in rows] if "--json" in arguments else _table(rows):
        print(line)
    sys.stdout.flush()


def _record(partition: str, zone: str, lease: Lease) -> str:
    share = {"partition": partition, "zone": zone, "rms": lease.rms, "agents": lease.agents, "hosts": lease.hosts}
    return json.dumps(share | {"leased_at": _when(lease.leased_at), "expires_at": _when(lease.expires_at)})


def _table(rows: list[tuple[str, str, Lease]]) -> list[str]:
    if not rows:
        return []
    cells = [("PARTITION", "ZONE", "RMS", "AGENTS", "EXPIRES", "HOSTS")]
    for partition, zone, lease in rows:
        expires = _when(lease.expires_at) or "at release"
        cells.append(
            (printable(partition), printable(zone), lease.rms, str(lease.agents), expires, " ".join(lease.hosts))
        )
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells]


def _when(moment: float | None) -> str | None:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment)) if moment else None
