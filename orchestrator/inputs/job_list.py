"""A list of jobs: one JSON object a line."""

import json
from collections.abc import Iterator
from typing import Any

from orchestrator.core.errors import UsageError
from orchestrator.system.files import read_user_text

MAX_BYTES = 2**28
MAX_JOBS = 1_000_000


def read_job_list(path: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each job's options, with where it stands. Objects that span lines, or stand in one array, are read too."""
    text = read_user_text(path, MAX_BYTES)
    decoder, position, line, count = json.JSONDecoder(), 0, 1, 0
    while position < len(text):
        if text[position].isspace() or text[position] == ",":
            line += text[position] == "\n"
            position += 1
            continue
        if text[position] == "#":
            position = text.find("\n", position) % (len(text) + 1)
            continue
        where = f"{path}, line {line}"
        try:
            value, end = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            raise UsageError(f"{path}, line {error.lineno}, column {error.colno}: not JSON ({error.msg}).") from None
        except (RecursionError, ValueError):
            raise UsageError(f"{where}: nested too deeply, or with a number too long, to be a job.") from None
        for options in value if isinstance(value, list) else [value]:
            if not isinstance(options, dict):
                raise UsageError(f'{where}: a job is an object, as {{"command": ["gzip", "x"], "time": "1h"}}.')
            if (count := count + 1) > MAX_JOBS:
                raise UsageError(f"{path} has over {MAX_JOBS} jobs. Use a sweep.")
            yield where, options
        line += text.count("\n", position, end)
        position = end
    if not count:
        raise UsageError(f"{path} holds no job.")
