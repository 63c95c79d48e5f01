"""Jobs written straight into a home, for more history than a test has time to run."""

import time
from pathlib import Path

from orchestrator.core.job import Environment, Job, Recipe, Task
from orchestrator.core.profile import Profile
from orchestrator.core.resources import Resources
from orchestrator.core.states import Cause, State
from orchestrator.store.home import Home
from orchestrator.store.journal import Entry, create_journal, recipe_lines
from orchestrator.store.ledger import Ledger

PROFILE = Profile(name="local", type="local")
BEGAN = time.time() - 7200


def ended(cause=None, *, seconds=60, node="n1", **more):
    state, code = (State.FAILED, 137 if cause is Cause.OUT_OF_MEMORY else 1) if cause else (State.SUCCEEDED, 0)
    times = {"submitted_at": BEGAN, "started_at": BEGAN + 5, "ended_at": BEGAN + 5 + seconds}
    return Task(state=state, cause=cause, exit_code=code, node=node, **times, **more)


def archive(path, tasks, *, name="old", launcher=(), **resources):
    """One settled job: a sweep, if there are several tasks."""
    home = Home(path)
    [job_id] = home.reserve_ids(1)
    spans = ((0, len(tasks), 1),) if len(tasks) > 1 else ()
    workspace = home.workspace(PROFILE, job_id)
    job = Job(id=job_id, name=name, command=("true",), cwd="/", workspace=workspace, created_at=BEGAN, spans=spans)
    recipe = Recipe(
        profile=PROFILE, site="local", environment="", umask=0o22, launcher=launcher, resources=Resources(**resources)
    )
    create_journal(home, job, recipe_lines(recipe, Environment({}, {})), durable=False)
    ledger = Ledger(home, job_id)
    with ledger.writing() as append:
        append([Entry(task.ended_at, task, position) for position, task in enumerate(tasks)])
    ledger.settle(time.time(), 1)
    if spans:
        ledger.save_checkpoint()
    return job


def write_stderr(job, position, text):
    workspace = Path(job.task_workspace(position))
    workspace.mkdir(parents=True, exist_ok=True)
    (workspace / ".stderr").write_text(text)
