"""`orch retry`: reviving what failed, and the jobs that failed for want of it."""

import time
from collections.abc import Collection
from itertools import takewhile

from msgspec.structs import replace

from orchestrator.client import intake, references
from orchestrator.client.options import Options, amend, given_variables
from orchestrator.client.references import Target
from orchestrator.client.session import Session, edit
from orchestrator.core import verdicts
from orchestrator.core.errors import OrchError, UsageError
from orchestrator.core.job import Task
from orchestrator.core.states import Cause, State
from orchestrator.store.journal import Edit, entries_for
from orchestrator.store.ledger import Ledger, codes_of

_RETRIED = (State.FAILED, State.CANCELLED)


def retry(session: Session, target: Target, causes: Collection[str], options: Options) -> dict[str, int]:
    """Returns how many tasks were revived, by the id of each job touched."""
    ledger = target.ledger
    if ledger.job.serves:
        raise OrchError(f"job {target.id} is an allocation of sweep {ledger.job.serves}. Retry that.")
    with ledger.writing() as append:
        runs = [run for run in ledger.runs(codes_of(_RETRIED), *target.bounds) if not causes or run[2].cause in causes]
        if not runs:
            wanted = f"failed with cause {' or '.join(causes)}" if causes else "failed or was cancelled"
            raise OrchError(f"nothing in job {target.id} {wanted}; it is {target.state}.")
        recipe = None
        if options.given:
            append([_amended(session, ledger, runs[0][2], options)])
            recipe = len(ledger.recipes) - 1
        edits = [Edit(first, stop, task, verdicts.revived(task, first, recipe)) for first, stop, task in runs]
        append(entries_for(edits, time.time()))
    revived = {target.id: sum(each.stop - each.first for each in edits)} | _revive_dependants(session, ledger)
    session.link.sync([int(reference.partition(".")[0]) for reference in revived])
    return revived


def _amended(session: Session, ledger: Ledger, task: Task, options: Options) -> bytes:
    recipe, environment = ledger.recipes[task.recipe], ledger.environment(task.recipe)
    # It goes on from the step of the ladders that it had reached.
    recipe = replace(
        recipe,
        resources=recipe.resources_for(task),
        memory_ladder=recipe.memory_ladder[task.memory_step :],
        time_ladder=recipe.time_ladder[task.time_step :],
    )
    environment = replace(environment, given=environment.given | given_variables(options))
    if options.text("backend") and (profile := options.parsed("backend", session.link.config.profile)):
        recipe = intake.placed(recipe, profile, environment)
    recipe = amend(recipe, options)
    if (recipe.packing or recipe.max_running) and not ledger.job.is_sweep:
        raise UsageError("--pack and --max-running are for sweeps.")
    return intake.with_lines(recipe, environment)[1]


def _revive_dependants(session: Session, root: Ledger) -> dict[str, int]:
    """The daemon fails again those whose own needs are still not met."""
    later = list(takewhile(lambda job_id: job_id > root.job.id, session.home.ids_newest_first()))
    parents, revived = {root.job.id}, {}
    for job in references.headers(session.home, reversed(later)):
        if parents.isdisjoint(int(reference.partition(".")[0]) for reference in (*job.after, *job.after_each)):
            continue
        for ledger in references.readable(session.home, [job.id]):
            if count := edit(Target(ledger), [State.FAILED], _if_orphaned):
                parents.add(job.id)
                revived[str(job.id)] = count
    return revived


def _if_orphaned(position: int, task: Task) -> Task:
    return verdicts.revived(task, position, None) if task.cause is Cause.DEPENDENCY else task
