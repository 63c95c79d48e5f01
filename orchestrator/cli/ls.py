"""orch ls"""

import argparse
import sys
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from itertools import islice

from orchestrator.cli import terminal
from orchestrator.cli.output import tell
from orchestrator.client import references
from orchestrator.client.records import of_task, record
from orchestrator.client.references import Target
from orchestrator.client.session import Session
from orchestrator.core.errors import OrchError, UsageError, suggest
from orchestrator.core.states import FINAL, State
from orchestrator.core.units import parse_count
from orchestrator.store import rows
from orchestrator.store.config import load_config
from orchestrator.store.ledger import Ledger
from orchestrator.views import listing
from orchestrator.views.wording import counted
lazy from orchestrator.client.options import naming
lazy from orchestrator.views.spreadsheet import write_jobs, write_tasks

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
    limit = limit if arguments.limit is None else naming("limit", parse_count, arguments.limit)
    with Session() as session:
        if arguments.id is None:
            _list_jobs(arguments, session, states, limit)
        elif (target := session.current([arguments.id])[0]).ledger.job.is_sweep:
            _list_tasks(arguments, target, states, limit)
        else:
            _print_jobs(arguments, [target.ledger] if target.state in states else [])
    try:
        load_config()
    except OrchError as error:  # the list needs none, but the next submission or daemon will
        tell(error)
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
        _print_lines(each.as_json() for each in records)
    elif arguments.csv:
        write_jobs(sys.stdout, records)
    else:
        nothing = "no job is in that state." if arguments.state else "no jobs yet. Try `orch run -- echo hello`."
        _print_table((listing.job_row(each, time.time()) for each in ledgers), nothing)


def _list_tasks(arguments: argparse.Namespace, target: Target, states: Collection[State], limit: int | None) -> None:
    ledger, job = target.ledger, target.ledger.job
    tasks, now = islice(target.tasks(states), limit), time.time()
    if arguments.json:
        _print_lines(of_task(ledger, at, task).as_json() for at, task in tasks)
    elif arguments.csv:
        table = ((of_task(ledger, at, task), rows.row(ledger.home, job, at)) for at, task in tasks)
        write_tasks(sys.stdout, job.columns, table)
    else:
        nothing = f"no task of {target.id} is in that state."
        _print_table((listing.task_row(ledger, at, task, now) for at, task in tasks), nothing)
        if target.is_sweep and limit and (hidden := ledger.count(*states) - limit) > 0:
            tell(f"{counted(hidden, 'more task')} not shown. Add --all or --state.")


def _print_table(table: Iterable[listing.Row], nothing: str) -> None:
    if not (cells := listing.by_column(table)):
        tell(nothing)
        return
    columns = listing.fitted(cells, terminal.width())
    print(terminal.styled("  ".join(map(next, columns.values())).rstrip(), "bold"))
    columns["STATE"] = map(cache(lambda cell: terminal.styled(cell, cell.rstrip())), columns["STATE"])
    _print_lines("  ".join(row).rstrip() for row in zip(*columns.values(), strict=True))


def _print_lines(lines: Iterable[str]) -> None:
    sys.stdout.writelines(f"{line}\n" for line in lines)
    sys.stdout.flush()  # before any note on stderr
