"""Times, sizes and speeds as people write them. Rounding is always upwards."""

import re

from orchestrator.core.errors import UsageError

MIB = 2**20
# Of seconds, MiB or MHz: what a signed 32-bit field holds.
MAX_AMOUNT = 2**31 - 1
_NUMBER = r"(\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})"
_SECONDS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), 86400.0),
    **dict.fromkeys(("w", "week", "weeks"), 604800.0),
    "ms": 0.001,
}
_HERTZ = {"hz": 1, "khz": 10**3, "mhz": 10**6, "ghz": 10**9}


def ceil_div(amount: int, unit: int) -> int:
    return -(-amount // unit)


def _scaled(number: str, factor: int, unit: int) -> int:
    """`number * factor / unit`, rounded up, without the errors of floats."""
    whole, _, fraction = number.partition(".")
    return ceil_div(int(whole + fraction) * factor, unit * 10 ** len(fraction))


def parse_seconds(text: str, *, bare: bool = False) -> float:
    """Reads `90m`, `1h30m`, `01:30:00` or `1-12:00:00`. With `bare`, a plain number is seconds."""
    seconds = _seconds(text, bare)
    if seconds > MAX_AMOUNT:
        raise UsageError(f"the time {text[:80]!r} is over the limit of 68 years.")
    return seconds


def _seconds(text: str, bare: bool) -> float:
    value = text.strip().lower()
    if re.fullmatch(_NUMBER, value):
        if bare:
            return float(value)
        raise UsageError(f"the time {text!r} has no unit. Write it as {value}s, {value}m or {value}h.")
    if clock := re.fullmatch(r"(?:(\d{1,9})-)?(\d{1,9}):([0-5]?\d):([0-5]?\d)", value):
        days, hours, minutes, seconds = (int(part or 0) for part in clock.groups())
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    if len(value) < 100 and re.fullmatch(rf"(?:{_NUMBER}\s*[a-z]+\s*)+", value):
        parts = re.findall(rf"{_NUMBER}\s*([a-z]+)", value)
        if all(unit in _SECONDS for _, unit in parts):
            return round(sum(float(number) * _SECONDS[unit] for number, unit in parts), 6)
    raise UsageError(f"{text[:80]!r} is not a time. Write it as 90s, 1h30m, 01:30:00 or 1-12:00:00.")


def parse_time_limit(text: str, *, bare: bool = False) -> int:
    """Whole seconds, never 0, which schedulers take for no limit."""
    return _positive(-int(-parse_seconds(text, bare=bare) // 1), text)


def parse_mib(text: str, *, bare: bool = False) -> int:
    """Reads `2G`, `2 GB`, `512MiB` or `1.5g`, all as powers of 1024. With `bare`, a plain number is MiB."""
    found = re.fullmatch(rf"{_NUMBER}\s*(?:([kmgt])i?b?|(b))?", text.strip().lower())
    if not found:
        raise UsageError(f"{text[:80]!r} is not a size. Write it as 512M, 2G or 1.5T.")
    number, unit = found[1], found[2] or found[3]
    if not unit and not bare:
        raise UsageError(f"the size {text!r} has no unit. Write it as {number}M or {number}G.")
    return _positive(_scaled(number, 1024 ** "bkmgt".index(unit or "m"), MIB), text)


def parse_mhz(text: str) -> int:
    found = re.fullmatch(rf"{_NUMBER}\s*([kmg]?hz)?", text.strip().lower())
    if not found:
        raise UsageError(f"{text[:80]!r} is not a CPU speed. Write it as 2400 or 2.4GHz.")
    return _positive(_scaled(found[1], _HERTZ[found[2] or "mhz"], 10**6), text)


def parse_count(text: str) -> int:
    found = re.fullmatch(r"\+?(\d{1,20})(?:\.0*)?", text.strip())
    if not found:
        raise UsageError(f"{text[:80]!r} is not a whole number.")
    return _positive(int(found[1]), text)


def _positive(value: int, text: str) -> int:
    if value <= 0:
        raise UsageError(f"{text!r} must be more than zero.")
    if value > MAX_AMOUNT:
        raise UsageError(f"{text[:80]!r} is too large for any machine. Check its unit.")
    return value


def clock_time(seconds: int) -> str:
    """`HH:MM:SS`, with as many hours as it takes."""
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def show_seconds(seconds: float) -> str:
    """A form that `parse_seconds` reads back."""
    if seconds < 10:
        return f"{round(seconds, 1):g}s"
    left = round(seconds)
    parts = []
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)):
        count, left = divmod(left, size)
        if count:
            parts.append(f"{count}{unit}")
    return "".join(parts)


def show_mib(mib: int) -> str:
    return f"{mib // 1024}G" if mib and mib % 1024 == 0 else f"{mib}M"
