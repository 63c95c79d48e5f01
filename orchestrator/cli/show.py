"""orch show"""

import argparse

from orchestrator.client.records import record
from orchestrator.client.session import Session


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID")
    parser.add_argument("--json", action="store_true")


def run(arguments: argparse.Namespace) -> int:
    with Session() as session:
        [target] = session.current([arguments.id])
    print(record(target).as_json())
    return 0
