"""orch-rp-epn: nodes from the epnc service to DDS ssh files."""

import os

from orchestrator.core.errors import OrchError
from orchestrator.odc.job import TIMEOUT, Budget, run_job
from orchestrator.odc.options import PARTITION, STOCK_LOG_OPTIONS, Arguments, Option
from orchestrator.odc.partition_files import check_partition
from orchestrator.odc.plugin import Event, run_plugin
from orchestrator.odc.ssh_file import DEFAULT_WORK_DIR

_OPTIONS = (
    Option("--res", "JSON", "a request, or an array of them", default='{"zone":"online","n":1}'),
    PARTITION,
    Option("--host", "HOST:PORT", "the epnc service", default="localhost:50001"),
    Option("--release", "", "give back all of the partition's nodes"),
    Option("--bash", "TEXT", "shell commands to run on each node first"),
    Option("--slots", "N", "task slots on each node", default="1"),
    Option("--wrkdir", "PATH", "working directory on each node", default=DEFAULT_WORK_DIR),
    Option("--sshopt", "TEXT", "options for ssh"),
    TIMEOUT,
    *STOCK_LOG_OPTIONS,
)


def main() -> None:
    run_plugin("orch-rp-epn", "An ODC resource plugin that takes nodes from the epnc service.", _OPTIONS, _act)


def _act(arguments: Arguments, event: Event) -> None:
    budget = Budget(arguments)
    check_partition(arguments["--id"])
    # gRPC's own log would bury the cause on stderr.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    try:
        from orchestrator.odc import epn_nodes
    except ModuleNotFoundError as error:
        raise OrchError(f"{error}. Install gRPC with: pip install 'orch-hpc[epn]'") from None
    releasing = "--release" in arguments
    event["action"] = "release" if releasing else "allocate"
    run_job(lambda: epn_nodes.release(arguments, budget) if releasing else epn_nodes.allocate(arguments, budget, event))
