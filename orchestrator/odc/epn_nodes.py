"""Taking nodes from epnc, all or nothing, and giving them back."""

from collections.abc import Sequence
from contextlib import aclosing, suppress

import anyio

from orchestrator.core.errors import OrchError
from orchestrator.odc.epnc import OK, UNKNOWN_NODE, UNKNOWN_PARTITION, Controller, NoAnswerError, status_words
from orchestrator.odc.job import Budget
from orchestrator.odc.options import Arguments
from orchestrator.odc.partition_files import PartitionFiles
from orchestrator.odc.plugin import Event, send
from orchestrator.odc.reply import submit_block
from orchestrator.odc.request import parse_requests, totals, whole_number
from orchestrator.odc.ssh_file import SshFile

_RELEASES_AT_ONCE = 32


async def allocate(arguments: Arguments, budget: Budget, event: Event) -> None:
    partition = arguments["--id"]
    requests = parse_requests(arguments["--res"], default_zone="online")
    counts = totals((zone, 1 if count is None else count) for zone, count in requests)
    slots = whole_number(arguments["--slots"], "--slots", least=1)
    options, work_dir, prologue = arguments["--sshopt"], arguments["--wrkdir"], arguments["--bash"]
    ssh_files = {z: SshFile(z, ssh_options=options, work_dir=work_dir, slots=slots, prologue=prologue) for z in counts}
    kept = _files(arguments)
    taken: list[str] = []
    event["hosts"] = taken
    async with aclosing(Controller(arguments["--host"])) as controller:
        try:
            blocks = []
            for zone, count in counts.items():
                nodes = await _take(controller, partition, zone, count, taken, budget.work_ends)
                path = kept.plan(ssh_files[zone].listing(nodes), ".cfg")
                blocks.append(submit_block(rms="ssh", zone=zone, agents=len(nodes), slots=slots, config_file=path))
            await anyio.lowlevel.checkpoint()
            kept.write()
            send(b"".join(blocks), event)
        except BaseException as error:
            kept.undo()
            with anyio.CancelScope(shield=True):
                stuck = await _give_back(controller, partition, taken, budget.ends)
            if stuck or isinstance(error, NoAnswerError):
                held = ", ".join(stuck) or "nodes, if the request arrived"
                cause = str(error) if isinstance(error, Exception) else "stopped by a signal."
                raise OrchError(f"{cause} The partition may still hold {held}; --release frees it.") from None
            raise


async def release(arguments: Arguments, budget: Budget) -> None:
    async with aclosing(Controller(arguments["--host"])) as controller:
        reply = await controller.call("ReleasePartition", budget.work_ends, partition_id=arguments["--id"])
    if reply.status in (OK, UNKNOWN_PARTITION):
        _files(arguments).remove()
    if reply.status != OK:
        raise OrchError(f"epnc refused to release partition {arguments['--id']!r}: {status_words(reply.status)}.")


def _files(arguments: Arguments) -> PartitionFiles:
    return PartitionFiles("epn", arguments["--id"])


async def _take(
    controller: Controller, partition: str, zone: str, count: int, taken: list[str], deadline: float
) -> list[str]:
    """Adds the nodes to `taken` even when it fails."""
    # A signal waits for the reply, which is our only way to learn what must be given back.
    await anyio.lowlevel.checkpoint()
    with anyio.CancelScope(shield=True):
        reply = await controller.call(
            "AllocateNodes", deadline, partition={"zone": zone, "id": partition}, node_count=count
        )
    earlier = set(taken)
    nodes = [node for node in dict.fromkeys(reply.nodes) if node not in earlier]
    taken += nodes
    if reply.status != OK:
        raise OrchError(f"epnc refused {count} nodes of zone {zone!r}: {status_words(reply.status)}.")
    if len(nodes) < count:
        raise OrchError(f"too few nodes: epnc gave {len(nodes)} of the {count} asked of zone {zone!r}.")
    return nodes


async def _give_back(controller: Controller, partition: str, nodes: Sequence[str], deadline: float) -> list[str]:
    """Node by node, as the partition may hold others from earlier calls. Returns those that may still be held."""
    stuck = set(nodes)
    queue = iter(nodes)

    async def work() -> None:
        for node in queue:
            with suppress(NoAnswerError):
                reply = await controller.call(
                    "ReleaseNode", deadline, partition_id=partition, node=node, message="the rest of the request failed"
                )
                if reply.status in (OK, UNKNOWN_NODE, UNKNOWN_PARTITION):
                    stuck.remove(node)

    async with anyio.create_task_group() as tasks:
        for _ in range(_RELEASES_AT_ONCE):
            tasks.start_soon(work)
    return sorted(stuck)
