"""Keeping other people's text as text."""

import re

_CONTROLS = "\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff"


def printable(text: str, *, lines: bool = False) -> str:
    """Spells out what would steer a terminal. With `lines`, newlines and tabs stay."""
    if text.isprintable():
        return text
    pattern = f"[{_CONTROLS}]" if lines else f"[{_CONTROLS}\n\t]"
    return re.sub(pattern, lambda found: found[0].encode("unicode_escape").decode(), text)


def quote(word: str) -> str:
    """One word for sh. Always quoted, so that it cannot pass for an assignment or a keyword."""
    return "'" + word.replace("'", "'\\''") + "'"
