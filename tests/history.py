"""Made-up jobs, written straight into a home: running a hundred thousand would take too long."""

import heapq
import random
import time
from pathlib import Path

from orchestrator.core.job import Attempt, Environment, Job, Recipe, Task
from orchestrator.core.profile import Profile
from orchestrator.core.resources import Resources
from orchestrator.core.states import Cause, State
from orchestrator.store import rows
from orchestrator.store.home import Home
from orchestrator.store.journal import Entry, create_journal, recipe_lines
from orchestrator.store.ledger import Ledger

REQUEST = Resources(memory_mib=8192, time_s=3600, cpus=4)
BAD_NODE = "node17"
BEGAN = time.time() - 7200


def write(home, name, tasks, *, resources=REQUEST, values=None, launcher=()):
    """One task makes a plain job. The job is settled, so no daemon takes it up."""
    [job_id], profile = home.reserve_ids(1), Profile(name="cluster", type="local")
    sweep = {"spans": ((0, len(tasks), 1),)} if len(tasks) > 1 else {}
    if values:
        sweep |= {"columns": ("sample",), "row_blocks": rows.save_rows(home, job_id, [[each] for each in values])}
    created = min((task.past or [task])[0].submitted_at for task in tasks)
    workspace = home.workspace(profile, job_id)
    job = Job(id=job_id, name=name, command=("./sim", name), cwd="/", workspace=workspace, created_at=created, **sweep)
    recipe = Recipe(profile=profile, site="made-up", environment="", umask=0o22, resources=resources, launcher=launcher)
    create_journal(home, job, recipe_lines(recipe, Environment({}, {})), durable=False)
    ledger = Ledger(home, job_id)
    entries = [Entry(task.ended_at or created, task, position) for position, task in enumerate(tasks)]
    with ledger.writing() as append:
        append(sorted(entries, key=lambda entry: entry.at))
    ledger.settle(time.time(), 1)
    if job.is_sweep:
        ledger.save_checkpoint()
    return job


def archive(path, tasks, *, name="old", launcher=(), **resources):
    """Like `write`, for a job that asks only for what is named."""
    return write(Home(path), name, tasks, resources=Resources(**resources), launcher=launcher)


def say(job, position, text, stream=".stderr"):
    workspace = Path(job.task_workspace(position))
    workspace.mkdir(parents=True, exist_ok=True)
    (workspace / stream).write_bytes(text.encode(errors="surrogateescape"))


def ended(cause=None, *, began=BEGAN, seconds=60, **fields):
    state, code = (State.FAILED, 137 if cause is Cause.OUT_OF_MEMORY else 1) if cause else (State.SUCCEEDED, 0)
    times = {"submitted_at": began, "started_at": began + 20, "ended_at": began + 20 + seconds}
    return Task(**({"state": state, "cause": cause, "exit_code": code, "node": "n1"} | times | fields))


def campaign(count, began, seed=1):
    """Each thousandth task runs out of memory, and BAD_NODE fails every tenth of its own."""
    dice, lanes, tasks = random.Random(seed), max(4, count // 100), []
    free = sorted((began + dice.uniform(5, 900), lane) for lane in range(lanes))
    for index in range(count):
        started, lane = heapq.heappop(free)
        run_s, node = dice.lognormvariate(5.3, 0.5), f"node{lane % 40:02}"
        fields = {"peak_mib": round(dice.lognormvariate(7.4, 0.25)), "cpu_s": run_s * dice.uniform(1.2, 1.9)}
        submitted = max(began, started - dice.lognormvariate(4.5, 1))
        if index % 1000 == 7:
            fields |= {"cause": Cause.OUT_OF_MEMORY, "peak_mib": 8192}
            fields["reason"] = "It used more than its 8G of memory."
        elif node == BAD_NODE and index % 10 == 0:
            run_s = dice.uniform(2, 6)
            fields |= {"cause": Cause.EXIT, "reason": "It exited with code 1.", "cpu_s": 0.5}
        elif index % 5000 == 11:
            times = {"submitted_at": began, "started_at": began + 3, "ended_at": began + 4}
            fields |= {"attempt": 2, "past": (Attempt(cause=Cause.PREEMPTED, node=node, **times),)}
        tasks.append(ended(began=submitted, started_at=started, ended_at=started + run_s, node=node, **fields))
        heapq.heappush(free, (started + run_s + 1, lane))
    return tasks


def big_sweep(home, count):
    tasks = campaign(count, time.time() - 12 * 3600)
    job = write(home, "simulate", tasks, values=[f"S{index:06}" for index in range(count)])
    for position, task in enumerate(tasks):
        if task.cause is Cause.EXIT:
            say(job, position, f"loading\nOSError: cannot write /scratch/part-{position}.tmp: No space left\n")
        elif task.cause:
            say(job, position, "allocating\nKilled\n")
    return job, tasks
