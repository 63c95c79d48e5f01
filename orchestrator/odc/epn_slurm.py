"""orch-rp-epn-slurm: zones of the command line to Slurm blocks."""

from orchestrator.core.errors import UsageError
from orchestrator.odc.options import PARTITION, STOCK_LOG_OPTIONS, Arguments, Option
from orchestrator.odc.plugin import Event, run_plugin, send
from orchestrator.odc.reply import submit_block
from orchestrator.odc.request import EXAMPLE, parse_requests, unknown_zone, whole_number

_ZONE_FORM = "name:slots:configFile:envFile"
_OPTIONS = (
    Option("--res", "JSON", f"{EXAMPLE}, or an array of those"),
    PARTITION,
    Option("--zones", "ZONE...", f"each as {_ZONE_FORM}; either path may be empty", many=True),
    *STOCK_LOG_OPTIONS,
)


def main() -> None:
    run_plugin("orch-rp-epn-slurm", "An ODC resource plugin that turns zones into Slurm blocks.", _OPTIONS, _answer)


def _answer(arguments: Arguments, event: Event) -> None:
    requests = parse_requests(arguments["--res"])
    zones = _read_zones(arguments.all("--zones"))
    blocks = []
    for zone, count in requests:
        if zone not in zones:
            raise unknown_zone(zone, zones)
        slots, config, env = zones[zone]
        blocks.append(
            submit_block(rms="slurm", zone=zone, agents=count or 0, slots=slots, config_file=config, env_file=env)
        )
    send(b"".join(blocks), event)


def _read_zones(descriptions: list[str]) -> dict[str, tuple[int, str, str]]:
    """Of two zones with one name the first counts, as in the stock plugin."""
    zones: dict[str, tuple[int, str, str]] = {}
    for description in descriptions:
        if description.count(":") != 3:
            raise UsageError(f"--zones takes {_ZONE_FORM}, not {description!r}.")
        name, slots, config, env = description.split(":")
        zones.setdefault(name, (whole_number(slots, f"slots for zone {name!r}"), config, env))
    return zones
