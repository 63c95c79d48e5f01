"""Host names, and the ranges in which a pool lists them."""

import re
from collections.abc import Iterator, Sequence

from orchestrator.core.errors import OrchError

MAX_HOSTS = 100_000
# DDS pastes a worker's id and address into shell commands, so no quoting in its file could make other names safe.
SAFE_NAME = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,254}"
_RANGE = r"[0-9]{1,9}(?:-[0-9]{1,9})?"


def check_address(address: str) -> None:
    if not re.fullmatch(rf"(?:{SAFE_NAME}@)?{SAFE_NAME}", address):
        raise OrchError(f"{address[:80]!r} is not a host name. Write [user@]host in letters, digits and . _ -")


def read_hosts(patterns: Sequence[str]) -> dict[str, str]:
    """Each machine once, with the address by which to reach it."""
    addresses: dict[str, str] = {}
    for count, address in enumerate((address for pattern in patterns for address in _expand(pattern.strip())), 1):
        if count > MAX_HOSTS:
            raise OrchError(f"hosts is over the limit of {MAX_HOSTS:,}.")
        check_address(address)
        addresses.setdefault(_machine(address), address)
    return addresses


def _machine(address: str) -> str:
    """The same for every way to spell one host name."""
    return address.rpartition("@")[2].lower().rstrip(".")


def _expand(pattern: str) -> Iterator[str]:
    """`epn[01,09-11]` is epn01, epn09, epn10 and epn11."""
    found = re.fullmatch(rf"([^\[]*)\[({_RANGE}(?:,{_RANGE})*)\](.*)", pattern)
    if not found:
        yield pattern
        return
    head, ranges, tail = found.groups()
    for first, _, last in (part.partition("-") for part in ranges.split(",")):
        if not (numbers := range(int(first), int(last or first) + 1)):
            raise OrchError(f"the range {first}-{last} runs backwards.")
        yield from (f"{head}{number:0{len(first)}}{tail}" for number in numbers)
