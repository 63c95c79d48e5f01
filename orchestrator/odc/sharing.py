"""Sharing hosts out among zones whose pools may overlap."""

from collections.abc import Mapping, Sequence


def share_out(counts: Mapping[str, int], pools: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    """Prefers the front of each pool. A zone is left short only if no sharing could satisfy every zone."""
    owners: dict[str, str] = {}
    untried = {zone: iter(pool) for zone, pool in pools.items()}

    def add_host(zone: str, asked: set[str]) -> bool:
        """Takes a free host, or one from a zone that can make up for it."""
        asked.add(zone)
        host = next((host for host in untried[zone] if host not in owners), None)
        if host is None:
            host = next((h for h in pools[zone] if owners[h] not in asked and add_host(owners[h], asked)), None)
        if host is not None:
            owners[host] = zone
        return host is not None

    # Small pools first, which leaves little to be traded.
    for zone in sorted(pools, key=lambda zone: len(pools[zone])):
        for _ in range(counts[zone]):
            if not add_host(zone, set()):
                break
    return {zone: [host for host in pool if owners.get(host) == zone] for zone, pool in pools.items()}
