"""orch ls"""

import argparse

from orchestrator.cli.output import tell
from orchestrator.client import references
from orchestrator.client.records import record, task_records
from orchestrator.client.references import Target
from orchestrator.client.session import Session
from orchestrator.core.states import State


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", nargs="?", metavar="ID")
    parser.add_argument("--state", action="append", choices=[state.value for state in State])
    parser.add_argument("--json", action="store_true")


def run(arguments: argparse.Namespace) -> int:
    states = [State(name) for name in arguments.state or State]
    with Session() as session:
        if arguments.id:
            [target] = session.current([arguments.id])
            records = list(task_records(target.ledger, states)) if target.is_sweep else [record(target)]
        else:
            session.link.sync(session.home.active_ids()[-200:])
            ledgers = references.newest_first(session.home, tell)
            records = [record(Target(each)) for each in ledgers if each.state in states and not each.job.serves][::-1]
    for each in records:
        print(each.as_json())
    return 0
