"""orch clean"""

import argparse
import time

from orchestrator.cli.output import tell
from orchestrator.client.cleaning import clean
from orchestrator.client.session import Session
from orchestrator.core.errors import OrchError
from orchestrator.core.units import parse_seconds
from orchestrator.views.wording import counted

EXAMPLES = "orch clean --older-than 30d"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--older-than", required=True, metavar="TIME", help="jobs that ended longer ago than this")
    parser.add_argument("--dry-run", action="store_true", help="print their ids and remove nothing")


def run(arguments: argparse.Namespace) -> int:
    before = time.time() - parse_seconds(arguments.older_than)
    problems: list[OrchError] = []
    with Session() as session:
        session.link.sync(session.home.active_ids()[:1000])
        removed = sorted(clean(session.home, before, problems.append, dry_run=arguments.dry_run))
    for job_id in removed:
        print(job_id)
    for problem in problems:
        tell(problem)
    tell(f"{'would remove' if arguments.dry_run else 'removed'} {counted(len(removed), 'job')}.")
    return int(bool(problems))
