"""The constraints that `-r`, resources.xml and a profile's mapping can name."""

import re
from collections.abc import Callable
from functools import partial

from msgspec import Struct

from orchestrator.core.errors import UsageError, suggest
from orchestrator.core.units import MIB, parse_count, parse_mhz, parse_mib, parse_time_limit


class Constraint(Struct, frozen=True):
    name: str
    field: str  # of Resources
    key: str  # of DIRECTIVE_KEYS
    parse: Callable[[str], int | str]
    jsdl_unit: int = 1  # how many of JSDL's bytes or hertz make one of ours
    provider_only: bool = False


def _parse_name(punctuation: str, text: str) -> str:
    """Nothing in it can end a directive or begin an option."""
    if not re.fullmatch(rf"\w[\w{re.escape(punctuation)}]{{0,199}}", text.strip(), re.ASCII):
        raise UsageError(
            f"{text[:80]!r} is not a name. Begin with a letter or digit; only _{punctuation} may join them."
        )
    return text.strip()


_size = partial(parse_mib, bare=True)
_site_name = partial(_parse_name, ".+-@,:/")
CONSTRAINTS = {
    constraint.name.casefold(): constraint
    for constraint in (
        Constraint("WallClockTime", "time_s", "time", partial(parse_time_limit, bare=True)),
        Constraint("PhysicalMemory", "memory_mib", "mem", _size, MIB),
        Constraint("DiskSpace", "disk_mib", "disk", _size, MIB),
        Constraint("FileSizeLimit", "file_size_mib", "file-size", _size, MIB),
        Constraint("CPUSpeed", "cpu_mhz", "cpu-speed", parse_mhz, 10**6),
        Constraint("IndividualCPUCount", "cpus", "cpus", parse_count),
        Constraint("TotalCPUCount", "tasks", "tasks", parse_count),
        Constraint("CPUArchitecture", "architecture", "arch", partial(_parse_name, ".+-")),
        Constraint("Queue", "queue", "queue", _site_name, provider_only=True),
        Constraint("Account", "account", "account", _site_name, provider_only=True),
        Constraint("QoS", "qos", "qos", _site_name, provider_only=True),
    )
}


def constraint_named(name: str, *, client: bool = False) -> Constraint:
    constraint = CONSTRAINTS.get(name.strip().casefold())
    if not constraint:
        known = [c.name for c in CONSTRAINTS.values() if not (client and c.provider_only)]
        raise UsageError(f"{name[:80]!r} is not a constraint that Orch knows. {suggest(name, known)}")
    if client and constraint.provider_only:
        raise UsageError(f"{constraint.name} can only be set by the service provider, with -r.")
    return constraint
