"""orch logs"""

import argparse
import codecs
import re
import sys
from collections.abc import Iterable

from orchestrator.cli.output import tell
from orchestrator.client import logs
from orchestrator.client.references import Target
from orchestrator.client.session import Session
from orchestrator.core.errors import UsageError
from orchestrator.core.states import FINAL
from orchestrator.core.text import printable
from orchestrator.store import markers

EXAMPLES = """
orch logs -f last
orch logs --stderr 12.7
orch logs --attempt 1 12
"""
# Colours and a progress bar's return to the start of its line are let through.
_HARMLESS = re.compile(r"(\x1b\[[0-9;]*m|\x1b\[[012]?K|\r)")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="for a sweep: the output of every task, in their order")
    parser.add_argument("-f", "--follow", action="store_true", help="go on until the job has ended")
    parser.add_argument("--attempt", type=int, metavar="N", help="an earlier attempt's output")
    only = parser.add_mutually_exclusive_group()
    only.add_argument("--stdout", dest="only", action="store_const", const=markers.STDOUT, help="only its stdout")
    only.add_argument(
        "--stderr", dest="only", action="store_const", const=markers.STDERR, help="only its stderr, on stdout"
    )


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


def run(arguments: argparse.Namespace) -> int:
    streams = [arguments.only] if arguments.only else logs.STREAMS
    with Session() as session:
        [target] = session.current([arguments.id])
        for position, found in target.ledger.tasks(range(*target.bounds)):
            task, started = Target(target.ledger, position), logs.started_attempts(found)
            if arguments.attempt not in (None, *started):
                if target.is_sweep:
                    continue
                known = f"Those that did: {', '.join(map(str, started))}." if started else "None has."
                raise UsageError(f"attempt {arguments.attempt} of job {target.id} has not started. {known}")
            if arguments.follow and task.state not in FINAL and arguments.attempt in (None, *started[-1:]):
                relay(logs.follow(session, task, streams), all_to_stdout=bool(arguments.only))
            elif started:
                output = logs.Output(task, arguments.attempt or started[-1], streams)
                relay(output.read(), all_to_stdout=bool(arguments.only))
            elif not target.is_sweep:
                tell(f"job {target.id} has no output, as it has not started; it is {target.state}.")
    return 0
