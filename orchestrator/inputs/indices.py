"""The indices of `--array`."""

import re
from itertools import pairwise

from orchestrator.core.errors import UsageError

MAX_TASKS = 10_000_000
_PART = re.compile(r"([0-9]{1,18})(?:\s*-\s*([0-9]{1,18})(?:\s*:\s*([0-9]{1,18}))?)?")


def parse_array(text: str) -> tuple[tuple[int, int, int], ...]:
    """Reads `0-9999`, `1,3,5-9` or `0-99:2` into arguments for `range`, in ascending order."""
    if "%" in text:
        raise UsageError("%N is not supported. To limit how many tasks run at once, use --max-running N.")
    parts = sorted(((_parse_part(part.strip()), part.strip()) for part in text.split(",")), key=lambda p: p[0].start)
    for (lower, lower_text), (upper, upper_text) in pairwise(parts):
        if upper.start <= lower[-1]:
            raise UsageError(f"{lower_text!r} and {upper_text!r} overlap.")
    if (count := sum(len(indices) for indices, _ in parts)) > MAX_TASKS:
        raise UsageError(f"it names {count:,} tasks, over the limit of {MAX_TASKS:,}.")
    return tuple((indices.start, indices.stop, indices.step) for indices, _ in parts)


def _parse_part(part: str) -> range:
    found = _PART.fullmatch(part)
    if not found:
        raise UsageError(f"{part[:80]!r} is not an index or a range. Write it as 0-9999, 1,3,5-9 or 0-99:2.")
    first, last, step = int(found[1]), int(found[2] or found[1]), int(found[3] or 1)
    if last < first:
        raise UsageError(f"{part!r} runs backwards. Write it as {last}-{first}.")
    if not step:
        raise UsageError(f"the step of {part!r} must be more than zero.")
    return range(first, last + 1, step)
