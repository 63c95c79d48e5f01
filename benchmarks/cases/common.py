"""The stopwatch and the workloads that all tools share."""

import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import psutil

Result = dict[str, float]
STAMPS = 20
_STATUS_REQUESTS = r"REQUEST_JOB_(?:INFO|INFO_SINGLE|USER_INFO)\s+\(\s*\d+\)\s+count:(\d+)"


def shell(command: str) -> str:
    return subprocess.run(command, shell=True, check=True, stdout=subprocess.PIPE, text=True).stdout


def _status_requests() -> int:
    return sum(map(int, re.findall(_STATUS_REQUESTS, shell("sdiag"))))


class Meter:
    """The wall time of a `with` block, and the status requests that Slurm served meanwhile."""

    def __enter__(self) -> Self:
        self._before = _status_requests()
        self.start = time.time()
        return self

    def __exit__(self, *error: object) -> None:
        self.seconds = time.time() - self.start
        self.queries = _status_requests() - self._before

    def rate(self, count: int) -> Result:
        return {"seconds": self.seconds, "per_s": count / self.seconds}

    def notice(self, seen: Mapping[int, float]) -> Result:
        """`seen` has the time at which the client knew of each stamp job's end."""
        delays = [seen[i] - float(Path(f"stamp{i}").read_text()) for i in range(STAMPS)]
        return {"ms": 1000 * statistics.median(delays), "queries": self.queries, "seconds": self.seconds}


def over_the_beat(case: Callable[[], Result], repeats: int = 5) -> Result:
    """Slurm starts jobs once a second. A short case is begun at moments spread over that beat, and averaged."""
    results = []
    for number in range(repeats + 1):
        results.append(case())
        wait_for_empty_queue()
        time.sleep((number + 0.5) / repeats)
    # The first run only puts us in step with the beat.
    return {"per_s": statistics.harmonic_mean(result["per_s"] for result in results[1:])}


def trues(count: int) -> list[list[str]]:
    return [["/bin/true", str(i)] for i in range(count)]


def stamp_commands(lead: float = 2) -> list[list[str]]:
    """Their last act writes the time. The ends are spread over 6 s, off any whole-second beat."""
    return [
        ["/bin/sh", "-c", f"sleep {lead + 6 * (i * 0.6180339887 % 1):.3f}; date +%s.%N >{Path.cwd()}/stamp{i}"]
        for i in range(STAMPS)
    ]


def fresh_process(argv: Callable[[int], Sequence[str | Path]], rounds: int = 21) -> Result:
    """The median time of a command, after one run to warm the caches. `argv` may prepare each round."""
    times = []
    for number in range(rounds + 1):
        command = argv(number)
        began = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        times.append(time.perf_counter() - began)
    return {"ms": 1000 * statistics.median(times[1:])}


def idle(seconds: float, pid: int | None = None) -> Result:
    """A process over a quiet window. Its CPU time includes the status commands that it ran."""
    process = psutil.Process(pid)
    before = sum(process.cpu_times()[:4])
    time.sleep(seconds)
    used = sum(process.cpu_times()[:4]) - before
    return {"mib": process.memory_info().rss / 2**20, "cpu_percent": 100 * used / seconds}


def wait_for_empty_queue() -> None:
    while shell("squeue -h"):
        time.sleep(0.1)


def main(*cases: Callable[..., Result], finish: Callable[[], Any] = lambda: None) -> None:
    """The arguments are a case's name, then its own. It runs in a fresh directory."""
    if "ClusterName=testbed" not in Path(os.environ["SLURM_CONF"]).read_text():
        sys.exit("SLURM_CONF must name a testbed cluster: every job on it gets cancelled")
    directory = tempfile.mkdtemp(prefix="orch-bench-")
    os.chdir(directory)
    try:
        result = {case.__name__: case for case in cases}[sys.argv[1]](*sys.argv[2:])
        print(json.dumps(result), flush=True)
    finally:
        finish()
        shell("scancel --partition closed; scancel --partition main")
        wait_for_empty_queue()
        shutil.rmtree(directory, ignore_errors=True)
