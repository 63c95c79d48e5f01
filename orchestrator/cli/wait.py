"""orch wait"""

import argparse
import sys
import time
from collections.abc import Sequence

from orchestrator.cli import terminal
from orchestrator.cli.output import tell
from orchestrator.client.records import record
from orchestrator.client.references import Target
from orchestrator.client.session import Session
from orchestrator.core.states import FINAL, State
from orchestrator.core.units import parse_seconds
from orchestrator.views.wording import clipped, duration

EXAMPLES = """
orch wait 12 13 && echo done
orch wait --timeout 60s last
"""
TIMED_OUT = 124
_REDRAW_S = 0.25
_LINE_IN_A_LOG_S = 60
_MOST_COMPLAINTS = 20


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ids", nargs="+", metavar="ID")
    parser.add_argument("--timeout", metavar="TIME", help=f"give up after this long, with exit code {TIMED_OUT}")
    parser.add_argument("--json", action="store_true", help="print each job's record at the end")


class Progress:
    """One line that is redrawn on a terminal, and repeated now and then elsewhere."""

    def __init__(self, targets: Sequence[Target]) -> None:
        self._targets = targets
        self._total = self._count(*State)
        self._live = terminal.takes_escapes(sys.stderr)
        self._began = self._drawn = time.monotonic()
        self._ended_before = self._count(*FINAL)
        self._visible = False

    def _count(self, *states: State) -> int:
        return sum(target.count(*states) for target in self._targets)

    def update(self, *, last: bool = False) -> None:
        now = time.monotonic()
        due = self._visible if last else now - self._drawn >= (_REDRAW_S if self._live else _LINE_IN_A_LOG_S)
        if self._total < 2 or not due:
            return
        ended = self._count(*FINAL)
        rate = (ended - self._ended_before) / (now - self._began)
        line = f"{ended}/{self._total} ended, {self._count(State.RUNNING)} running, {self._count(State.FAILED)} failed"
        if rate:
            line += f", {rate:.1f}/s" if rate >= 1 else f", {rate * 60:.1f}/min"
            line += f", {duration((self._total - ended) / rate)} left" if ended < self._total else ""
        start, end = ("\r", "\x1b[K\n" if last else "\x1b[K") if self._live else ("", "\n")
        # A line that wraps cannot be drawn over.
        line = clipped(line, (terminal.width(sys.stderr) or len(line) + 1) - 1)
        print(start + line, end=end, file=sys.stderr, flush=True)
        self._drawn, self._visible = now, True


def run(arguments: argparse.Namespace) -> int:
    timeout = None if arguments.timeout is None else parse_seconds(arguments.timeout, bare=True)
    with Session() as session:
        targets = session.resolve(arguments.ids)
        progress = Progress(targets)
        for _ in session.follow(targets, timeout=timeout):
            progress.update()
        progress.update(last=True)
    if arguments.json:
        print("\n".join(record(target).as_json() for target in targets))
    unhappy = [target for target in targets if target.state is not State.SUCCEEDED]
    for result in map(record, unhappy[:_MOST_COMPLAINTS]):
        tell(f"job {result.id}: {result.state}. {result.reason or ''}".rstrip())
    if len(unhappy) > _MOST_COMPLAINTS:
        tell(f"{len(unhappy) - _MOST_COMPLAINTS:,} more did not succeed.")
    if failed := next((target for target in unhappy if target.state is State.FAILED), None):
        tell(f"`orch show {failed.id}` tells more.")
    return TIMED_OUT if any(target.state not in FINAL for target in unhappy) else int(bool(unhappy))
