"""Data goes to stdout, all else to stderr."""

import codecs
import re
import sys
from collections.abc import Iterable

from orchestrator.core.text import printable
from orchestrator.store import markers

# Colours and a progress bar's return to the start of its line are let through.
_HARMLESS = re.compile(r"(\x1b\[[0-9;]*m|\x1b\[[012]?K|\r)")


def tell(message: object) -> None:
    print(f"orch: {printable(str(message), lines=True)}", file=sys.stderr, flush=True)


def relay(chunks: Iterable[tuple[str, bytes]], *, stdout_to_stderr: bool = False, all_to_stdout: bool = False) -> None:
    """A job's output: byte for byte into a pipe or file, and as text on a terminal."""
    decoders: dict[str, codecs.IncrementalDecoder] = {}
    for stream, data in chunks:
        out = sys.stdout if all_to_stdout or (stream == markers.STDOUT and not stdout_to_stderr) else sys.stderr
        if out.isatty():
            decoder = decoders.setdefault(stream, codecs.getincrementaldecoder("utf-8")("replace"))
            parts = _HARMLESS.split(decoder.decode(data))
            out.write("".join(part if number % 2 else printable(part, lines=True) for number, part in enumerate(parts)))
        else:
            out.buffer.write(data)
        out.flush()
