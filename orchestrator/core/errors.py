"""Errors that users read. Anything else that escapes is a bug and keeps its traceback."""

from collections.abc import Iterable
lazy import difflib


class OrchError(Exception):
    """Names a cause and, where there is one, the fix."""

    exit_code = 1


class UsageError(OrchError):
    """The request itself is wrong."""

    exit_code = 2


def closest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_folded = {name.casefold(): name for name in known}
    matches = difflib.get_close_matches(word.casefold()[:200], by_folded, n=1, cutoff=cutoff)
    return by_folded[matches[0]] if matches else None


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that helps whoever mistyped one of `known`."""
    names = sorted(known)
    if match := closest(word, names):
        return f"Did you mean {match!r}?"
    return f"Known: {', '.join(names) or 'none'}."
