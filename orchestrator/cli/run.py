"""orch run"""

import argparse
import signal

from orchestrator.cli import job_options
from orchestrator.cli.logs import relay
from orchestrator.cli.output import tell
from orchestrator.cli.submit import draft_all, print_job_files
from orchestrator.client import intake, logs
from orchestrator.client.records import record
from orchestrator.client.references import Target
from orchestrator.client.session import Session, refusal
from orchestrator.core.errors import OrchError
from orchestrator.core.states import FINAL, Cause, State
from orchestrator.store.config import load_config

EXAMPLES = """
orch run -- echo hello
orch run -b slurm --time 1h --mem 2G -- ./sim in.dat
orch run --setup 'module load samtools' --shell 'samtools view a.bam | wc -l'
"""

configure = job_options.add_all


def run(arguments: argparse.Namespace) -> int:
    config = load_config()
    drafts = draft_all(arguments, config)
    if arguments.dry_run:
        return print_job_files(drafts)
    # A lost terminal (HUP) leaves the job running, and `orch logs -f` picks it up again.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with Session(config=config) as session:
        job_ids = intake.store(session.home, drafts)
        try:
            [target] = session.hand_over(job_ids)
            if words := refusal(target.ledger):
                raise OrchError(f"job {target.id} was refused: {words}")
            _attend(session, target, quiet=arguments.json)
        except KeyboardInterrupt, BrokenPipeError:
            session.cancel(session.resolve(map(str, job_ids)))
            raise
    result = record(target)
    if arguments.json:
        print(result.as_json())
    if target.state is State.SUCCEEDED:
        if result.reason:
            tell(f"job {result.id}: {result.reason}")
        return 0
    if result.cause != Cause.EXIT or target.is_sweep:
        tell(f"job {result.id} {result.state}{f' ({result.cause})' if result.cause else ''}. {result.reason}")
    return result.exit_code or 1


def _attend(session: Session, target: Target, *, quiet: bool) -> None:
    if target.state is State.WAITING:
        tell(f"job {target.id}: {record(target).reason}")
    if not target.is_sweep:
        return relay(logs.follow(session, target, from_first=True), stdout_to_stderr=quiet)
    shown = 0  # each task's output whole, in their order
    for _ in session.follow([target]):
        while shown < target.ledger.job.size and target.ledger.state_at(shown) in FINAL:
            task = Target(target.ledger, shown)
            if attempt := logs.last_started_attempt(task):
                relay(logs.Output(task, attempt).read(), stdout_to_stderr=quiet)
            shown += 1
    return None
