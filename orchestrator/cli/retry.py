"""orch retry"""

import argparse

from orchestrator.cli import job_options
from orchestrator.cli.output import tell
from orchestrator.client.options import RESOURCES, RUNNING, Options
from orchestrator.client.records import record
from orchestrator.client.retry import retry
from orchestrator.client.session import Session
from orchestrator.core.errors import OrchError
from orchestrator.core.states import Cause, State
from orchestrator.store.ledger import Ledger, codes_of

EXAMPLES = """
orch retry 12
orch retry 14 --cause out_of_memory --mem 32G
"""
_BEFORE_A_START = (Cause.DEPENDENCY, Cause.REJECTED)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s ID [--cause CAUSE] [options]"
    parser.add_argument("id", metavar="ID")
    causes = [cause.value for cause in Cause]
    parser.add_argument(
        "--cause", action="append", choices=causes, metavar="CAUSE", help="only what failed for this cause"
    )
    parser.add_argument("--json", action="store_true", help="print the job's record")
    job_options.add_group(parser, "resources", RESOURCES)
    job_options.add_group(parser, "running, retries and packing", RUNNING)


def _some_ran(sweep: Ledger, succeeded_before: int) -> bool:
    failed = sweep.runs(codes_of([State.FAILED]))
    return sweep.count(State.SUCCEEDED) > succeeded_before or any(run[2].cause not in _BEFORE_A_START for run in failed)


def run(arguments: argparse.Namespace) -> int:
    with Session() as session:
        [target] = session.current([arguments.id])
        succeeded = target.ledger.count(State.SUCCEEDED)
        revived = retry(session, target, arguments.cause or (), Options(job_options.given(arguments)))
    target.ledger.refresh()
    now = record(target)
    if now.cause in _BEFORE_A_START and not (target.is_sweep and _some_ran(target.ledger, succeeded)):
        raise OrchError(f"job {target.id} cannot run again. {now.reason}")
    for job_id, count in revived.items():
        tell(f"job {job_id} runs again" + (f" for {count} tasks." if count > 1 else "."))
    print(now.as_json() if arguments.json else target.id)
    return 0
