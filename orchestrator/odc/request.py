"""The resource string: `{"zone":"online","n":10}`, or an array of those."""

import json
from collections.abc import Iterable

from orchestrator.core.errors import UsageError, suggest

EXAMPLE = '{"zone":"online","n":10}'
BYTE_ORDER_MARK = "\ufeff"  # as from --res "$(cat FILE)"
_KEYS = ("zone", "n")
_MAX_COUNT = 2**31 - 1

Request = tuple[str, int | None]  # a zone, and its number of agents if one was given


def parse_requests(text: str, *, default_zone: str | None = None) -> list[Request]:
    text = text.removeprefix(BYTE_ORDER_MARK)
    try:
        # As in ODC's own plugins, 10 and "10" are the same thing.
        data = json.loads(text, parse_int=str, parse_float=str, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise UsageError(f"the request {text[:80]!r} is not valid JSON: {error}. Write it as {EXAMPLE}.") from None
    except RecursionError:
        raise UsageError(f"the request is nested too deeply. Write it as {EXAMPLE}.") from None
    return read_requests(data, default_zone=default_zone)


def read_requests(data: object, *, default_zone: str | None = None) -> list[Request]:
    """Takes decoded JSON or TOML."""
    entries = data if isinstance(data, list) else [data]
    if not entries:
        raise UsageError(f"the request is empty. Write it as {EXAMPLE}.")
    return [_read_entry(entry, default_zone) for entry in entries]


def whole_number(value: object, name: str, *, least: int = 0) -> int:
    digits = str(value).strip().removeprefix("+").removesuffix(".0")
    if digits.isascii() and digits.isdigit() and len(digits) < 20 and least <= int(digits) <= _MAX_COUNT:
        return int(digits)
    raise UsageError(f"{name} must be a whole number from {least} to {_MAX_COUNT}, not {value!r:.80}.")


def totals(counts: Iterable[tuple[str, int]]) -> dict[str, int]:
    """Adds up the requests that name the same zone."""
    by_zone: dict[str, int] = {}
    for zone, count in counts:
        by_zone[zone] = whole_number(by_zone.get(zone, 0) + count, f"the sum of n for zone {zone!r}")
    return by_zone


def unknown_zone(zone: str, known: Iterable[str]) -> UsageError:
    return UsageError(f"unknown zone {zone[:80]!r}. {suggest(zone, known)}")


def _read_entry(entry: object, default_zone: str | None) -> Request:
    if not isinstance(entry, dict):
        raise UsageError(f"a request must be an object such as {EXAMPLE}, or an array of those.")
    for key in entry:
        if key not in _KEYS:
            raise UsageError(f"unknown key {key[:80]!r} in the request. {suggest(key, _KEYS)}")
    zone = entry.get("zone", default_zone)
    if not isinstance(zone, str):
        raise UsageError(f"the request must name a zone, as in {EXAMPLE}.")
    return zone, whole_number(entry["n"], f"n for zone {zone[:80]!r}") if "n" in entry else None


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    entry: dict[str, object] = {}
    for key, value in pairs:
        if key in entry:
            raise UsageError(f"the key {key[:80]!r} is given twice. For several zones, write an array of requests.")
        entry[key] = value
    return entry
