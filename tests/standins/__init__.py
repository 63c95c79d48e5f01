"""Stand-ins for schedulers that cannot be installed. They really run the job file.

The queue `closed` accepts jobs and never starts them, and `nosuch` is refused. A file of one of these names in the
stand-in's directory changes its behaviour: `down` (no server), `full` (a queue limit), `no-history` (ended jobs are
forgotten), `hurried` (LSF's minutes last a second), `late-report` (an ended job is listed as running for two more
seconds, and only then reported in its log). Every call is a line in the file `calls` there.
"""

import os
import shlex
import sys

PROGRAMS = {
    "pbs": ("qsub", "qstat", "qselect", "qdel", "pbs_rstat"),
    "torque": ("qsub", "qstat", "qselect", "qdel", "qchkpt"),
    "lsf": ("bsub", "bjobs", "bkill"),
}


def install(kind, directory):
    """Creates the scheduler's commands under `directory`, and returns the variables that lead to them."""
    from pathlib import Path  # the commands import this module too, and must start fast

    directory = Path(directory).absolute()
    for name in ("bin", "jobs"):
        (directory / name).mkdir(parents=True, exist_ok=True)
    for program in PROGRAMS[kind]:
        path = directory / "bin" / program
        code = (
            f"import sys; sys.path.append({str(Path(__file__).parent.parent)!r}); "
            f"from standins.{kind} import Commands; Commands({str(directory)!r}).main({program!r}, sys.argv[1:])"
        )
        path.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-IS", "-c", code])} "$@"\n')
        path.chmod(0o755)
    return {"PATH": f"{directory / 'bin'}{os.pathsep}{os.environ['PATH']}"}
