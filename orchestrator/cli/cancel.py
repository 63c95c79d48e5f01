"""orch cancel"""

import argparse

from orchestrator.cli.output import tell
from orchestrator.client.records import record
from orchestrator.client.session import Session
from orchestrator.core.states import FINAL

EXAMPLES = """
orch cancel 12 13
orch cancel 14.7
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ids", nargs="+", metavar="ID")
    parser.add_argument("--json", action="store_true", help="print each job's record")


def run(arguments: argparse.Namespace) -> int:
    with Session() as session:
        targets = session.resolve(arguments.ids)
        session.cancel(targets)
    for target in targets:
        if arguments.json:
            print(record(target).as_json())
        if target.state not in FINAL:
            tell(f"job {target.id} has not stopped yet. The cancel is repeated until it has.")
    return 0
