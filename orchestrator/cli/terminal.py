"""Width and colour, which only a terminal gets."""

import os
import sys
from typing import TextIO

_CODES = {"bold": "1", "running": "36", "succeeded": "32", "failed": "31", "cancelled": "33"}
_USUAL_WIDTH = 80


def width(stream: TextIO | None = None) -> int | None:
    """None in a pipe or file, where no line is cut or broken."""
    stream = stream or sys.stdout
    return (os.get_terminal_size(stream.fileno()).columns or _USUAL_WIDTH) if stream.isatty() else None


def takes_escapes(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def has_colour(stream: TextIO) -> bool:
    return takes_escapes(stream) and not os.environ.get("NO_COLOR")


def styled(text: str, *styles: str) -> str:
    """For stdout. A style is `bold` or a state."""
    codes = ";".join(_CODES[style] for style in styles if style in _CODES)
    return f"\x1b[{codes}m{text}\x1b[0m" if codes and has_colour(sys.stdout) else text
