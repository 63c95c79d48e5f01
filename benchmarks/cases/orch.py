"""Orch, through its commands, at default settings. The daemon is running unless a case says otherwise."""

import json
import os
import subprocess
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from benchmarks.cases.common import (
    STAMPS,
    Meter,
    Result,
    fresh_process,
    idle,
    main,
    over_the_beat,
    shell,
    stamp_commands,
    trues,
)

CLOSED = "-b slurm --queue closed"


def begin(config: str = "", *, daemon: bool = True) -> None:
    Path("config.toml").write_text(config)
    os.environ.update(ORCH_HOME=os.path.abspath("home"), ORCH_CONFIG=os.path.abspath("config.toml"))
    if daemon:
        shell("orch daemon start")


def job_list(jobs: Iterable[dict[str, Any]]) -> str:
    Path("jobs.jsonl").write_text("".join(f"{json.dumps(job)}\n" for job in jobs))
    return "--file jobs.jsonl"


def like_jobs(count: int) -> str:
    return job_list({"command": command} for command in trues(count))


def _daemon_pid() -> int:
    return int(json.loads(shell("orch daemon status --json"))["pid"])


def _until_slurm_has(count: int, options: str) -> Result:
    begin()
    with Meter() as meter:
        shell(f"orch submit {CLOSED} {options}")
    assert len(shell("squeue -h -r -o %i").split()) == count
    return meter.rate(count)


def _start_to_end(count: int, options: str) -> Result:
    begin()
    with Meter() as meter:
        shell(f"orch wait $(orch submit {options})")
    return meter.rate(count)


def start_job(daemon: str) -> Result:
    begin('default = "it"\n[backends.it]\ntype = "slurm"\nqueue = "closed"\n', daemon=daemon == "warm")

    def prepare(number: int) -> list[str | Path]:
        if daemon == "cold" and number:
            shell("until orch daemon status; do sleep 0.1; done; orch daemon stop")
        Path(f"workspace{number}").mkdir()
        return ["startJob", "-d", Path(f"workspace{number}").absolute(), "-e", "/bin/true"]

    return fresh_process(prepare)


def one_shot() -> Result:
    begin()
    return fresh_process(lambda _: ["orch", "submit", *CLOSED.split(), "--", "/bin/true"])


def submit() -> Result:
    return _until_slurm_has(500, like_jobs(500))


def differing() -> Result:
    jobs = ({"command": command, "time": f"{number}m"} for number, command in enumerate(trues(500), 1))
    return _until_slurm_has(500, job_list(jobs))


def sweep() -> Result:
    return _until_slurm_has(10_000, "--array 1-10000 -- /bin/true {index}")


def slurm() -> Result:
    return over_the_beat(lambda: _start_to_end(200, f"-b slurm {like_jobs(200)}"))


def packed(count: int = 10_000) -> Result:
    return _start_to_end(count, f"-b slurm --array 1-{count} --pack 1 --lanes 4 -- /bin/true {{index}}")


def few_packed() -> Result:
    return over_the_beat(lambda: packed(200))


def local() -> Result:
    return _start_to_end(1000, like_jobs(1000))


def notice(files: str) -> Result:
    """From each job's last act until its event is read from `orch events -f`."""
    root = f'workspace_root = "{os.environ["TESTBED_FS_LOGIN"]}"' if files == "network" else ""
    begin(f'[backends.it]\ntype = "slurm"\n{root}\n')
    with subprocess.Popen(["orch", "events", "-f"], stdout=subprocess.PIPE) as events, Meter() as meter:
        ids = shell(f"orch submit -b it {job_list({'command': c} for c in stamp_commands())}").split()
        seen = {}
        for line in events.stdout or ():
            now, event = time.time(), json.loads(line)
            assert event["state"] != "failed", event
            if event["state"] == "succeeded":
                seen[ids.index(event["id"])] = now
            if len(seen) == STAMPS:
                events.terminate()
    return meter.notice(seen)


def hold(count: str) -> Result:
    begin()
    with Meter() as meter:
        shell(f"orch submit {CLOSED} {like_jobs(int(count))}")
    # Idleness begins once every job has been given Slurm's reason for its wait.
    shell("until orch show --json last | grep PartitionDown; do sleep 2; done")
    time.sleep(10)
    result = meter.rate(int(count)) | idle(60, _daemon_pid())  # a whole period of its queries
    shell("orch daemon stop")
    began = time.perf_counter()
    shell("orch daemon start")
    return result | {"restart_s": time.perf_counter() - began}


def million() -> Result:
    begin()
    with Meter() as meter:
        shell(f"orch submit {CLOSED} --array 1-1000000 -- /bin/true {{index}}")
    time.sleep(10)
    return meter.rate(1_000_000) | idle(60, _daemon_pid())


def commands(count: str) -> Result:
    """With a sweep of `count` tasks on record, of which Slurm holds as many as it is given."""
    begin()
    shell(f"orch submit {CLOSED} --array 1-{count} -- /bin/true {{index}}")
    time.sleep(3)
    result = {
        "ls": fresh_process(lambda _: ["orch", "ls"])["ms"],
        "show": fresh_process(lambda _: ["orch", "show", "1"])["ms"],
        "cancel_task": fresh_process(lambda number: ["orch", "cancel", f"1.{number + 1}"], rounds=7)["ms"],
    }
    began = time.perf_counter()
    shell("orch cancel 1")
    return result | {"cancel_all": 1000 * (time.perf_counter() - began)}


def stop_daemon() -> None:
    if "ORCH_HOME" in os.environ:
        shell("orch daemon stop")


if __name__ == "__main__":
    main(
        *(start_job, one_shot, submit, differing, sweep, slurm, packed, few_packed, local),
        *(notice, hold, million, commands),
        finish=stop_daemon,
    )
