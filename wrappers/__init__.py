"""The POSIX sh that runs on nodes and hosts."""

import os
from functools import cache


@cache
def source(name: str) -> str:
    """Without its comments and empty lines."""
    with open(os.path.join(os.path.dirname(__file__), f"{name}.sh")) as file:
        return "".join(line for line in file if line.strip() and not line.lstrip().startswith("# "))
