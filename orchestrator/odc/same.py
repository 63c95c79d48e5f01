"""orch-rp-same: for control systems that write the reply themselves."""

import os

from orchestrator.odc.options import PARTITION, Arguments, Option
from orchestrator.odc.plugin import Event, run_plugin, send

_OPTIONS = (Option("--res", "XML", "the reply"), PARTITION)


def main() -> None:
    run_plugin("orch-rp-same", "An ODC resource plugin that prints --res unchanged.", _OPTIONS, _echo)


def _echo(arguments: Arguments, event: Event) -> None:
    send(os.fsencode(arguments["--res"]), event)
