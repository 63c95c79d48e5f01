"""orch submit"""

import argparse
import os
import sys
from collections.abc import Sequence

from orchestrator.cli import job_options
from orchestrator.client import intake
from orchestrator.client.intake import Draft, Intake
from orchestrator.client.options import Options
from orchestrator.client.session import Session, refusal
from orchestrator.core.errors import OrchError, UsageError
from orchestrator.store.config import Config, load_config
lazy from orchestrator.client.dry_run import job_file
lazy from orchestrator.client.records import record
lazy from orchestrator.inputs.job_list import read_job_list

EXAMPLES = """
id=$(orch submit -b slurm --time 1h --mem 2G --retries 2 -- ./sim in.dat)
orch submit --after "$id" -- ./plot
orch submit --array 0-9999 --pack 4 -- ./sim --seed {index}
orch submit --table samples.csv --mem 4G,8G --shell 'bwa mem ref.fa {r1} >{sample}.sam'
orch submit --file jobs.jsonl
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--file", help="a JSON object of options a line; the other options are their defaults")
    job_options.add_all(parser)


def draft_all(arguments: argparse.Namespace, config: Config) -> list[Draft]:
    maker, defaults = Intake(None, config), job_options.given(arguments)
    if getattr(arguments, "file", None) is None:
        return [maker.draft(defaults)]
    drafts = []
    for where, options in read_job_list(arguments.file):
        try:
            drafts.append(maker.draft(defaults | Options(options).given))
        except OrchError as error:
            raise UsageError(f"{where}: {error} Nothing was submitted.") from None
        except RecursionError:  # the parser takes more depth than `repr` does
            raise UsageError(f"{where}: nested too deeply. Nothing was submitted.") from None
    return drafts


def print_job_files(drafts: Sequence[Draft]) -> int:
    for draft in drafts:
        sys.stdout.buffer.write(os.fsencode(job_file(draft)))
    return 0


def run(arguments: argparse.Namespace) -> int:
    config = load_config()
    drafts = draft_all(arguments, config)
    if arguments.dry_run:
        return print_job_files(drafts)
    with Session(config=config) as session:
        job_ids = intake.store(session.home, drafts)
        del drafts
        try:
            targets = session.hand_over(job_ids)
        except KeyboardInterrupt:
            session.cancel(session.resolve(map(str, job_ids)))
            raise
    refused = [(target.id, words) for target in targets if (words := refusal(target.ledger))]
    if arguments.json:
        print("\n".join(record(target).as_json() for target in targets))
    elif arguments.file or not refused:
        print("\n".join(target.id for target in targets))
    if refused:
        raise OrchError("\n".join(f"job {job_id} was refused: {words}" for job_id, words in refused[:20]))
    return 0
