"""orch ls"""

import argparse
import sys
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice

from orchestrator.cli import terminal
from orchestrator.cli.output import tell
from orchestrator.client import references
from orchestrator.client.records import of_task, record
from orchestrator.client.references import Target
from orchestrator.client.session import Session
from orchestrator.core.errors import UsageError, suggest
from orchestrator.core.states import FINAL, State
from orchestrator.core.units import parse_count
from orchestrator.store import rows
from orchestrator.store.ledger import Ledger, codes_of
from orchestrator.views import listing
from orchestrator.views.wording import counted

EXAMPLES = """
orch ls
orch ls --state running,queued
orch ls --state failed 14          # the failed tasks of sweep 14
orch ls --csv 14 > tasks.csv
"""
_ROWS = 20
_MOST_SYNCED = 200
_COUNTED_EXACTLY = 200


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", nargs="?", metavar="ID", help="list the tasks of this sweep")
    parser.add_argument("--state", action="append", metavar="STATES", help=f"only these, of: {', '.join(State)}")
    amount = parser.add_mutually_exclusive_group()
    amount.add_argument("-n", "--limit", metavar="N", help=f"the newest N jobs, or first N tasks (a table has {_ROWS})")
    amount.add_argument("-a", "--all", action="store_true", help="leave none out of the table")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print all records, one a line")
    form.add_argument("--csv", action="store_true", help="print all records for a spreadsheet")


def _states(texts: Sequence[str] | None) -> set[State]:
    names = [name.strip().lower() for text in texts or State for name in text.split(",")]
    for name in names:
        if name not in list(State):
            raise UsageError(f"--state: there is no state {name!r}. {suggest(name, map(str, State))}")
    return set(map(State, names))


def run(arguments: argparse.Namespace) -> int:
    states = _states(arguments.state)
    limit = None if arguments.all or arguments.json or arguments.csv else _ROWS
    limit = limit if arguments.limit is None else parse_count(arguments.limit)
    with Session() as session:
        if arguments.id is None:
            _list_jobs(arguments, session, states, limit)
            return 0
        [target] = session.current([arguments.id])
    if target.ledger.job.is_sweep:
        _list_tasks(arguments, target, states, limit)
    else:
        _print_jobs(arguments, [target.ledger] if target.state in states else [])
    return 0


def _list_jobs(arguments: argparse.Namespace, session: Session, states: Collection[State], limit: int | None) -> None:
    home = session.home
    active = home.active_ids()
    session.link.sync(active[-_MOST_SYNCED:])
    ids = iter(active[::-1]) if FINAL.isdisjoint(states) else home.ids_newest_first()

    def chosen(job_ids: Iterable[int]) -> Iterator[Ledger]:
        return (
            each for each in references.readable(home, job_ids, tell) if each.state in states and not each.job.serves
        )

    if limit is None:
        _print_jobs(arguments, chosen(reversed(list(ids))))
        return
    newest = list(islice(chosen(ids), limit))
    _print_jobs(arguments, reversed(newest))
    if not (arguments.json or arguments.csv):
        hidden, unread = sum(1 for _ in chosen(islice(ids, _COUNTED_EXACTLY))), sum(1 for _ in ids)
        if hidden or unread:
            bound = "" if not unread else "up to " if arguments.state else "about "
            busy = 0 if arguments.state else sum(job_id < newest[-1].job.id for job_id in active)
            busy_note = f", {busy:,} of them active" if busy else ""
            tell(f"{bound}{counted(hidden + unread, 'older job')} not shown{busy_note}. Add --all or --state.")


def _print_jobs(arguments: argparse.Namespace, ledgers: Iterable[Ledger]) -> None:
    records = (record(Target(each)) for each in ledgers)
    if arguments.json:
        sys.stdout.writelines(f"{each.as_json()}\n" for each in records)
    elif arguments.csv:
        from orchestrator.views.spreadsheet import write_jobs

        write_jobs(sys.stdout, records)
    else:
        nothing = "no job is in that state." if arguments.state else "no jobs yet. Try `orch run -- echo hello`."
        _print_table([listing.job_row(each, time.time()) for each in ledgers], nothing)


def _list_tasks(arguments: argparse.Namespace, target: Target, states: Collection[State], limit: int | None) -> None:
    ledger, job = target.ledger, target.ledger.job
    spans = ledger.spans(codes_of(states), *target.bounds)
    positions = islice((position for span in spans for position in range(*span)), limit)
    if arguments.json:
        sys.stdout.writelines(f"{of_task(ledger, at, ledger.task(at)).as_json()}\n" for at in positions)
    elif arguments.csv:
        from orchestrator.views.spreadsheet import write_tasks

        tasks = ((of_task(ledger, at, ledger.task(at)), rows.row(ledger.home, job, at)) for at in positions)
        write_tasks(sys.stdout, job.columns, tasks)
    else:
        table = [listing.task_row(ledger, position, time.time()) for position in positions]
        _print_table(table, f"no task of {target.id} is in that state.")
        if target.is_sweep and (hidden := ledger.count(*states) - len(table)):
            tell(f"{counted(hidden, 'more task')} not shown. Add --all or --state.")


def _print_table(table: Sequence[listing.Row], nothing: str) -> None:
    if not table:
        tell(nothing)
        return
    heading, *body = listing.fitted(table, terminal.width())
    print(terminal.styled("  ".join(heading.values()).rstrip(), "bold"))
    for row in body:
        row["STATE"] = terminal.styled(row["STATE"], row["STATE"].rstrip())
        print("  ".join(row.values()).rstrip())
    sys.stdout.flush()
