"""Moments as text."""

import time
from functools import lru_cache

_YEAR_9999 = 253402300799


def rfc3339(moment: float) -> str:
    moment = min(max(moment, 0), _YEAR_9999)  # a node's clock or a damaged record can say anything
    return f"{_second(int(moment))}.{int(moment % 1 * 1e6):06}Z"


@lru_cache(maxsize=64)
def _second(moment: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(moment))
