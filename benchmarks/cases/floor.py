"""The raw commands."""

import os
import tempfile
import time
from pathlib import Path

from benchmarks.cases.common import Meter, Result, main, over_the_beat, shell, wait_for_empty_queue


def _tasks(count: int) -> str:
    return f"seq {count} | xargs -P2 -n1 sh -c '/bin/true >$0.out 2>$0.err'"


def differing() -> Result:
    with Meter() as meter:
        shell("seq 500 | xargs -P2 -I@ sbatch -p closed --time @ --wrap '/bin/true @'")
    return meter.rate(500)


def slurm() -> Result:
    def once() -> Result:
        directory = Path(tempfile.mkdtemp(dir=os.getcwd()))
        with Meter() as meter:
            shell(f"cd {directory} && seq 200 | xargs -I@ sbatch --wrap '/bin/true @'")
            wait_for_empty_queue()
        assert len(list(directory.glob("slurm-*.out"))) == 200
        return meter.rate(200)

    return over_the_beat(once)


def packed() -> Result:
    with Meter() as meter:
        shell(_tasks(10_000))
    return meter.rate(10_000)


def few_packed() -> Result:
    def once() -> Result:
        directory = Path(tempfile.mkdtemp(dir=os.getcwd()))
        (directory / "job").write_text(f"#!/bin/sh\n{_tasks(200)} && : >done\n")
        with Meter() as meter:
            shell(f"cd {directory} && sbatch job")
            while not (directory / "done").exists():
                time.sleep(0.005)
        return meter.rate(200)

    return over_the_beat(once)


main(differing, slurm, packed, few_packed)
