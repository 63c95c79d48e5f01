"""submitit. Tuned, it uses arrays and no srun, and looks every 50 ms."""

import logging
import sys
import time

import submitit
from submitit.helpers import CommandFunction, as_completed

from benchmarks.cases.common import Meter, Result, fresh_process, main, stamp_commands, trues

logging.getLogger("submitit").setLevel(logging.ERROR)

ONE_SHOT = """
import submitit
executor = submitit.AutoExecutor("logs", cluster="slurm")
executor.update_parameters(slurm_partition="closed")
executor.submit(submitit.helpers.CommandFunction(["/bin/true"], verbose=False))
"""


def _start(commands: list[list[str]], partition: str, *, array: bool) -> list[submitit.Job]:
    executor = submitit.AutoExecutor("logs", cluster="slurm")
    executor.update_parameters(slurm_partition=partition, slurm_use_srun=not array)
    executor._executor._throttling = 0  # or it sleeps 0.2 s between submissions
    functions = [CommandFunction(command, verbose=False) for command in commands]
    return executor.submit_array(functions) if array else list(map(executor.submit, functions))


def one_shot() -> Result:
    return fresh_process(lambda _: [sys.executable, "-c", ONE_SHOT])


def submit() -> Result:
    with Meter() as meter:
        assert all(job.job_id for job in _start(trues(500), "closed", array=False))
    return meter.rate(500)


def sweep() -> Result:
    """In arrays of 1,000, Slurm's default limit."""
    with Meter() as meter:
        assert all(job.job_id for _ in range(10) for job in _start(trues(1000), "closed", array=True))
    return meter.rate(10_000)


def notice(how: str) -> Result:
    tuned = how == "tuned"
    with Meter() as meter:
        jobs = _start(stamp_commands(), "main", array=tuned)
        # One second is the period of Job.wait(); as_completed() on its own would use ten.
        seen = {jobs.index(job): time.time() for job in as_completed(jobs, poll_frequency=0.05 if tuned else 1)}
    return meter.notice(seen)


main(one_shot, submit, sweep, notice)
