"""GRIA's constraints: the provider grants with `-r`, the client tightens with resources.xml."""

import os
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from orchestrator.core.errors import OrchError, UsageError
from orchestrator.core.resources import Resources
from orchestrator.core.units import ceil_div
from orchestrator.inputs.constraint_names import constraint_named
from orchestrator.system.files import read_regular
lazy from orchestrator.inputs.resources_xml import parse_resources_xml

RESOURCES_FILE = "resources.xml"
MAX_XML_BYTES = 2**20


def parse_constraints(pairs: Sequence[str]) -> Resources:
    """Reads the `Name=value` pairs of `-r`."""
    fields: dict[str, Any] = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals:
            raise UsageError(f"-r takes Name=value, such as WallClockTime=3600, not {pair[:80]!r}.")
        constraint = constraint_named(name)
        try:
            value = constraint.parse(text)
        except UsageError as error:
            raise UsageError(f"{constraint.name}: {error}") from None
        if fields.setdefault(constraint.field, value) != value:
            raise UsageError(f"{constraint.name} is given twice, with different values.")
    cpus = _cpu_layout(fields.pop("cpus", None), fields.pop("tasks", None))
    return Resources(**fields, **cpus)


def _cpu_layout(individual: int | None, total: int | None) -> dict[str, Any]:
    if individual and total:
        return {"cpus": individual, "tasks": None, "nodes": ceil_div(total, individual), "tasks_per_node": 1}
    return {"cpus": individual, "tasks": total, "nodes": None, "tasks_per_node": None}


def workspace_constraints(workspace: str, granted: Resources) -> tuple[Resources, list[str]]:
    """`granted` as the workspace's resources.xml tightens it, and the paths of the inputs that the file names."""
    path = os.path.join(workspace, RESOURCES_FILE)
    content = read_regular(path, MAX_XML_BYTES + 1)
    if content is None:
        if os.path.lexists(path):
            raise OrchError(f"{path} must be a readable, regular file, not a link, directory or pipe.")
        return granted, []
    if len(content[0]) > MAX_XML_BYTES:
        raise OrchError(f"{path} is over the limit of {MAX_XML_BYTES // 2**20} MiB.")

    try:
        request = parse_resources_xml(content[0])
        inputs = list(dict.fromkeys(_inside(workspace, name) for name in request.inputs))
        for name in request.outputs:
            _inside(workspace, name)
        return _tighten(granted, request.fields), inputs
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def _inside(workspace: str, name: str) -> str:
    path = os.path.abspath(os.path.join(workspace, name))
    root = os.path.realpath(workspace)
    try:
        inside = os.path.commonpath([root, os.path.realpath(path)]) == root
    except RecursionError:  # a chain of links, longer than any that the kernel follows
        inside = False
    if not inside:
        raise UsageError(f"the FileName {name[:200]!r} leads out of the workspace.")
    return path


def _least(*limits: int | None) -> int | None:
    return min(filter(None, limits), default=None)


def _tighten(granted: Resources, asked: dict[str, Any]) -> Resources:
    ours, theirs = granted.architecture, asked.get("architecture")
    if ours and theirs and ours.casefold() != theirs.casefold():
        raise UsageError(f"CPUArchitecture is {theirs!r}, but the service grants only {ours!r}.")
    tightened = replace(
        granted,
        time_s=_least(granted.time_s, asked.get("time_s")),
        disk_mib=_least(granted.disk_mib, asked.get("disk_mib")),
        file_size_mib=_least(granted.file_size_mib, asked.get("file_size_mib")),
        cpu_mhz=max(granted.cpu_mhz or 0, asked.get("cpu_mhz", 0)) or None,  # a floor, so the higher is the tighter
        architecture=ours or theirs,
        **_tighten_cpus(granted, asked.get("cpus"), asked.get("tasks")),
    )
    if memory := asked.get("memory_mib"):
        return replace(tightened, memory_mib=_least(tightened.node_memory_mib, memory), memory_per_cpu_mib=None)
    return tightened


def _tighten_cpus(granted: Resources, individual: int | None, total: int | None) -> dict[str, Any]:
    """Never more CPUs on a node, CPUs in all or nodes than the grant alone would give."""
    if not (individual or total):
        return {}
    by_node = granted.cpus or granted.nodes or granted.tasks_per_node
    if not (by_node or granted.tasks):
        return _cpu_layout(individual, total)
    allowed = granted.process_count * (granted.cpus or 1)
    total = min(total or allowed, allowed)
    per_node = _least(individual, granted.cpus_per_node if by_node else None)
    if not per_node:
        return _cpu_layout(None, total)
    per_node = min(per_node, total)
    # Memory and disk are granted by the node, so the same CPUs on more nodes would be more of those.
    most_nodes = granted.node_count if by_node else allowed // per_node
    return _cpu_layout(per_node, min(total, most_nodes * per_node))
