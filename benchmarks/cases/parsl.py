"""Parsl, tuned: one allocation of four workers, prefetch, no log, no encryption. The pilot is warm."""

import time

import parsl
from parsl.executors import HighThroughputExecutor
from parsl.providers import SlurmProvider

from benchmarks.cases.common import Meter, Result, main


@parsl.bash_app
def true(stdout: str | None = None, stderr: str | None = None) -> str:
    return "/bin/true"


def packed() -> Result:
    executor = HighThroughputExecutor(
        address="127.0.0.1",
        provider=SlurmProvider("main"),
        cores_per_worker=0.01,
        max_workers_per_node=4,
        encrypted=False,
        poll_period=1,
        prefetch_capacity=32,
    )
    with parsl.load(parsl.Config([executor], usage_tracking=0, initialize_logging=False, strategy_period=0.5)):
        true().result()
        time.sleep(1)  # for the other workers to come up
        with Meter() as meter:
            for future in [true(stdout=f"{i}.out", stderr=f"{i}.err") for i in range(10_000)]:
                future.result()
    return meter.rate(10_000)


if __name__ == "__main__":
    main(packed)
