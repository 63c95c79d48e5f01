"""Runs startJob, and signals it just before its Nth change to the system, for every N; then runs it again.

    python -m tests.gria.crashing SIGNAL DIRECTORY

Each N gets a workspace of that name. The runs are forks of this process, which spares each its imports.
"""

import itertools
import os
import sys
from pathlib import Path
from signal import SIGKILL

import anyio

from orchestrator.gria import start, submission  # noqa: F401

CHANGES = {"write", "pwrite", "ftruncate", "fsync", "utime", "mkdir", "rename", "unlink", "flock", "fork_exec", "_exit"}


def start_job(workspace, signal=0, step=0):
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    steps = itertools.count(1)

    def before_call(_frame, event, function):
        if event == "c_call" and function.__name__ in CHANGES and function.__module__ and next(steps) == step:
            os.kill(os.getpid(), signal)

    sys.argv = ["startJob", "-d", str(workspace), "-e", "/bin/sh", "--", "-c", "echo ran >>tally"]
    sys.setprofile(before_call if signal else None)
    return start.main()


def main(signal, directory):
    anyio.run(anyio.sleep, 0)
    assert start_job(_made(directory / "0")) == 0  # makes the home, so that all the others take the same steps
    for step in itertools.count(1):
        workspace = _made(directory / str(step))
        if start_job(workspace, signal, step) == 0:
            return
        print((workspace / ".job_submitted").stat().st_size, flush=True)
        if signal == SIGKILL:
            start_job(workspace, signal, step)  # the recovery can be cut short too
        assert start_job(workspace) == 0, step


def _made(path):
    path.mkdir()
    return path


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
