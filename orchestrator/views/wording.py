"""Times, sizes and columns as people read them."""

import time
from collections.abc import Sequence
lazy from unicodedata import category, east_asian_width

from orchestrator.core.units import show_seconds


def moment(at: float, now: float) -> str:
    """Local time. The date is left out if it is today's."""
    local = time.localtime(at)
    return time.strftime("%H:%M:%S" if local[:3] == time.localtime(now)[:3] else "%Y-%m-%d %H:%M:%S", local)


def duration(seconds: float) -> str:
    """In its two largest units."""
    step = 3600 if seconds >= 86400 else 60 if seconds >= 3600 else 0
    return show_seconds(seconds // step * step if step else max(0, seconds))


def size(mib: float) -> str:
    return f"{round(mib / 1024, 1):g}G" if mib >= 1024 else f"{mib:.0f}M"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def width_of(text: str) -> int:
    """In a terminal's cells."""
    if text.isascii():
        return len(text)
    return sum(0 if category(each) in ("Mn", "Me", "Cf") else 1 + (east_asian_width(each) in "WF") for each in text)


def clipped(text: str, width: int) -> str:
    if width_of(text) <= width:
        return text
    text = text[:width]
    while text and width_of(text) > width - 2:
        text = text[:-1]
    return f"{text}.."


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(width_of, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(padded, row, widths, strict=True)).rstrip() for row in rows]


def padded(text: str, width: int) -> str:
    return text + " " * (width - width_of(text))
