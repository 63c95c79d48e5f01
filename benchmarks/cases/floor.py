"""The raw commands."""

from pathlib import Path

from benchmarks.cases.common import Meter, Result, main, shell, wait_for_empty_queue


def differing() -> Result:
    with Meter() as meter:
        shell("seq 500 | xargs -P2 -I@ sbatch -p closed --time @ --wrap '/bin/true @'")
    return meter.rate(500)


def slurm() -> Result:
    with Meter() as meter:
        shell("seq 200 | xargs -I@ sbatch --wrap '/bin/true @'")
        wait_for_empty_queue()
    assert len(list(Path().glob("slurm-*.out"))) == 200
    return meter.rate(200)


def packed() -> Result:
    with Meter() as meter:
        shell("seq 10000 | xargs -P2 -n1 sh -c '/bin/true >$0.out 2>$0.err'")
    return meter.rate(10_000)


main(differing, slurm, packed)
