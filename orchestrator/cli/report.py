"""orch report"""

import argparse
import sys
import time
from itertools import islice
from pathlib import Path

from orchestrator.cli.output import tell
from orchestrator.client import references
from orchestrator.client.references import Target
from orchestrator.client.session import Session
from orchestrator.core.errors import OrchError
lazy from orchestrator.views.report_page import render

EXAMPLES = """
orch report last
orch report 12 13 14 -o pipeline.html
"""
MOST_JOBS = 20_000


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "ids", nargs="*", metavar="ID", help=f"jobs, sweeps or tasks (default: the newest {MOST_JOBS:,} jobs)"
    )
    parser.add_argument(
        "-o", "--output", metavar="FILE", default="report.html", help="- is stdout (default: %(default)s)"
    )


def _named(session: Session, ids: list[str]) -> list[Target]:
    """Each task counts once, also if its sweep is named too."""
    named = {target.id: target for target in session.current(ids)}
    kept = (each for each in named.values() if each.position is None or str(each.ledger.job.id) not in named)
    return sorted(kept, key=lambda each: (each.ledger.job.id, each.bounds))


def run(arguments: argparse.Namespace) -> int:
    note = ""
    with Session() as session:
        if arguments.ids:
            targets = _named(session, arguments.ids)
        else:
            session.link.sync(everything=True)
            jobs = (Target(each) for each in references.newest_first(session.home, tell) if not each.job.serves)
            targets = list(islice(jobs, MOST_JOBS))[::-1]
            note = "Older jobs are left out." if next(jobs, None) else ""
    if not targets:
        raise OrchError(f"there are no jobs in {session.home.path} to report on.")
    page = render(targets, time.time(), note).encode()
    if arguments.output == "-":
        sys.stdout.buffer.write(page)
    else:
        Path(arguments.output).write_bytes(page)
        print(arguments.output)
    return 0
