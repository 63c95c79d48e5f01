"""PSI/J. Tuned, it asks Slurm every second."""

import sys
import time
from pathlib import Path

from psij import Job, JobAttributes, JobExecutor, JobSpec, JobState
from psij.executors.batch.slurm import SlurmExecutorConfig

from benchmarks.cases.common import Meter, Result, fresh_process, idle, main, over_the_beat, trues

ONE_SHOT = """
from pathlib import Path
from psij import Job, JobAttributes, JobExecutor, JobSpec
executor = JobExecutor.get_instance("slurm")
executor.work_directory = Path.cwd()
executor.submit(Job(JobSpec(executable="/bin/true", attributes=JobAttributes(queue_name="closed"))))
"""


def _on_slurm(**polling: int) -> JobExecutor:
    return JobExecutor.get_instance("slurm", config=SlurmExecutorConfig(work_directory=Path.cwd(), **polling))


def _start(executor: JobExecutor, count: int, queue: str | None = None) -> list[Job]:
    attributes = JobAttributes(queue_name=queue)
    jobs = [Job(JobSpec(executable=program, arguments=rest, attributes=attributes)) for program, *rest in trues(count)]
    for job in jobs:
        executor.submit(job)
    return jobs


def _run(executor: JobExecutor, count: int) -> Result:
    with Meter() as meter:
        assert all(job.wait().state == JobState.COMPLETED for job in _start(executor, count))
    return meter.rate(count)


def one_shot() -> Result:
    return fresh_process(lambda _: [sys.executable, "-c", ONE_SHOT])


def submit() -> Result:
    executor = _on_slurm()
    with Meter() as meter:
        assert all(job.native_id for job in _start(executor, 500, "closed"))
    return meter.rate(500)


def slurm() -> Result:
    executor = _on_slurm(queue_polling_interval=1, initial_queue_polling_delay=1)
    return over_the_beat(lambda: _run(executor, 200))


def local() -> Result:
    return _run(JobExecutor.get_instance("local"), 1000)


def hold() -> Result:
    jobs = _start(_on_slurm(), 10_000, "closed")
    time.sleep(3)
    result = idle(30)
    assert all(job.status.state == JobState.QUEUED for job in jobs)
    return result


main(one_shot, submit, slurm, local, hold)
