"""Data goes to stdout, all else to stderr."""

import sys

from orchestrator.core.text import printable


def tell(message: object) -> None:
    print(f"orch: {printable(str(message), lines=True)}", file=sys.stderr, flush=True)
