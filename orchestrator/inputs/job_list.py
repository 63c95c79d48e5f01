"""A list of jobs: one JSON object a line."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from orchestrator.core.errors import UsageError
from orchestrator.system.files import read_user_text

MAX_BYTES = 2**28
MAX_JOBS = 1_000_000
MAX_BRACKETS = 20_000_000
_BETWEEN = re.compile(r"(?:[\s,]++|(?:#|//).*+)*+")


def read_job_list(path: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each job's options, with where it stands. Objects that span lines, or stand in one array, are read too."""
    text = read_user_text(path, MAX_BYTES)
    name = "stdin" if path == "-" else path
    too_many = UsageError(f"{name} is over the limit of {MAX_JOBS:,} jobs. Use a sweep.")
    # Counting takes an instant, and parsing so much would take minutes and gigabytes.
    if text.count("\n{") + text.startswith("{") > MAX_JOBS:
        raise too_many
    if text.count("{") + text.count("[") > MAX_BRACKETS:
        raise UsageError(f"{name} is over the limit of {MAX_BRACKETS:,} brackets. Use a sweep.")
    count = 0
    for line, value in _values(name, text):
        in_array = isinstance(value, list)
        jobs = value if in_array else [value]
        if (count := count + len(jobs)) > MAX_JOBS:
            raise too_many
        for number, options in enumerate(jobs, 1):
            where = f"{name}, line {line}" + f", item {number}" * in_array
            if not isinstance(options, dict):
                raise UsageError(f'{where}: a job is an object, as {{"command": ["gzip", "x"], "time": "1h"}}.')
            yield where, options
    if not count:
        raise UsageError(f"{name} holds no job.")


def _values(name: str, text: str) -> Iterator[tuple[int, Any]]:
    # An argument of 1.10 must not reach its command as 1.1.
    decoder = json.JSONDecoder(parse_float=str, parse_constant=str, object_pairs_hook=_without_repeats)
    start, end, line = 0, 0, 1
    while (gap := _BETWEEN.match(text, end)) and gap.end() < len(text):
        line += text.count("\n", start, gap.end())
        start = gap.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise UsageError(f"{name}, {_complaint(error, line)}") from None
        except UsageError as error:
            raise UsageError(f"{name}, line {line}: {error}") from None
        except RecursionError, ValueError:
            raise UsageError(f"{name}, line {line}: nested too deeply, or with too long a number.") from None
        yield line, value


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    options = dict(pairs)
    if len(options) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise UsageError(f"the key {key[:80]!r} is given twice. For several values, write a list.")
    return options


def _complaint(error: json.JSONDecodeError, first_line: int) -> str:
    # In ASCII, to show what an editor hides, such as a no-break space or a curly quote.
    found = error.doc[error.pos : error.pos + 20].partition("\n")[0]
    place = f"line {error.lineno}, column {error.colno}"
    if error.lineno > first_line:
        place += f", in the job that begins on line {first_line}"
    return f"{place}: not JSON ({error.msg.removesuffix(' at')}) at {ascii(found) if found else 'the end of the line'}."
