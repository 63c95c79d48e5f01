"""The files by which a job tells its fate. Whoever runs the job can write here, so nothing is taken on trust."""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress

from orchestrator.core.evidence import Claim, End, Why
from orchestrator.core.job import Job, Task, Travel
from orchestrator.core.units import ceil_div
from orchestrator.system import files

SUBMITTED = ".job_submitted"
NATIVE_ID = ".jobPID"
STARTED = ".app_wrapper_started"
EXIT_CODE = ".app_wrapper_exit_code"
ENDED = ".app_wrapper_ended"
APP_STARTED = (".app_started", ".app-start")
APP_ENDED = (".app_ended", ".app-end")
STDOUT = ".stdout"
STDERR = ".stderr"
LOG = ".orch.log"
JOB_ID = ".orch.job"
ENVIRONMENT = ".orch.env"
EARLIER_ATTEMPTS = ".attempts"
UNKNOWN_CODE = 255
_READABLE = 0o644

_CLAIM = re.compile(rb"started ([\w.;\[\]@-]{0,200}) ([\w.-]{0,255})\n")
_END = re.compile(rb"(\d{1,3}) (%s) ([01]) (\d{1,15})\n" % "|".join(Why).encode())
# The last line that the shell's `times` prints: the CPU time of its children.
_CHILD_TIMES = re.compile(rb"(\d{1,9})m(\d{1,2}[.,]\d{1,9})s (\d{1,9})m(\d{1,2}[.,]\d{1,9})s\n\Z")
_VOID = Claim(void=True)
_INCOMPLETE = Claim()


def launch_directory(job: Job, position: int, task: Task) -> str:
    return task.launch_directory or job.task_workspace(position)


def claim_prefix(directory: str, token: str | None) -> str:
    return f"{directory}/.claim.{token}."


def claim_path(job: Job, position: int, task: Task) -> str:
    return f"{claim_prefix(launch_directory(job, position, task), task.token)}{position + task.first_slot}"


def gate_prefix(directory: str) -> str:
    return f"{directory}/gate."


def scheduler_log(directory: str, token: str | None) -> str:
    return f"{directory}/.scheduler.{token}.log"


def attempt_log(job: Job, position: int, task: Task, element_log: Callable[[str, int], str]) -> str:
    """The scheduler's log of one attempt. `element_log` is the back end's."""
    log = scheduler_log(launch_directory(job, position, task), task.token)
    return element_log(log, position + task.first_slot) if task.travel is Travel.ARRAY else log


def read_attempt(claim_file: str, *, expect_end: bool = True) -> tuple[Claim | None, End | None]:
    """Without `expect_end` the end is not looked for: network file systems remember a name as missing."""
    # The end first: then a complete end always comes with its claim, unless the file system reorders them.
    ended = files.read_regular(f"{claim_file}.end", 1024) if expect_end else None
    claimed = files.read_regular(claim_file, 1024)
    claim = None
    if claimed:
        line = _CLAIM.match(claimed[0])
        claim = Claim(False, claimed[1], line[1].decode() or None, line[2].decode() or None) if line else _INCOMPLETE
    elif os.path.lexists(claim_file):
        claim = _VOID if os.path.isdir(claim_file) else _INCOMPLETE
    if not (ended and (line := _END.match(ended[0]))):
        return claim, None
    before, after = _child_seconds(claimed[0]) if claimed else None, _child_seconds(ended[0])
    cpu_s = None if before is None or after is None else round(max(0, after - before), 3)
    peak_mib = ceil_div(int(line[4]), 1024) or None
    return claim, End(int(line[1]), Why(line[2].decode()), line[3] == b"1", ended[1], cpu_s, peak_mib)


def _child_seconds(content: bytes) -> float | None:
    found = _CHILD_TIMES.search(content)
    if not found:
        return None
    return (
        60 * (int(found[1]) + int(found[3])) + float(found[2].replace(b",", b".")) + float(found[4].replace(b",", b"."))
    )


def read_exit_marker(workspace: str) -> End | None:
    """The end by GRIA's names. Only a complete line counts."""
    for name in (EXIT_CODE, ENDED):
        found = files.read_regular(f"{workspace}/{name}", 16)
        if found and re.fullmatch(rb"\d{1,3}\r?\n", found[0]):
            return End(int(found[0]), at=found[1])
    return None


def read_tail(path: str, limit: int = 4096) -> str:
    found = files.read_regular(path, limit, tail=True)
    return found[0].decode(errors="replace") if found else ""


def void(claims: Iterable[str]) -> None:
    # A directory is made in one step, so a crash cannot leave it looking like a job's claim.
    for claim in claims:
        with suppress(FileExistsError, FileNotFoundError, NotADirectoryError):
            os.mkdir(claim, files.PRIVATE_DIRECTORY)


def request_stop(claims: Iterable[str]) -> None:
    for claim in claims:
        with suppress(OSError):
            files.create(f"{claim}.stop")


def write_marker(workspace: str, name: str, value: object) -> None:
    """Replaces whatever file, link or pipe has the name."""
    files.replace(f"{workspace}/{name}", f"{value}\n".encode(), _READABLE)


def mark_failure(workspace: str, exit_code: int | None) -> None:
    """Sees to it that a caller who reads only GRIA's files finds an end, and not a success."""
    for name in (EXIT_CODE, ENDED):
        found = files.read_regular(f"{workspace}/{name}", 16)
        if not (found and re.fullmatch(rb"[1-9]\d{0,2}\n", found[0])):
            with suppress(FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError):
                write_marker(workspace, name, exit_code or UNKNOWN_CODE)


def output_path(workspace: str, attempt: int, name: str) -> str:
    """The job file moves an attempt's files aside when the next one starts."""
    earlier = f"{workspace}/{EARLIER_ATTEMPTS}"
    if os.path.isdir(f"{earlier}/{attempt}") and not any(map(os.path.islink, (earlier, f"{earlier}/{attempt}"))):
        return f"{earlier}/{attempt}/{name}"
    return f"{workspace}/{name}"


def fold(workspace: str) -> None:
    """Removes a succeeded task's workspace if it holds only our files and empty output. The journal has the rest."""
    try:
        directory = os.open(workspace, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except OSError:
        return
    try:
        names = os.listdir(directory)
        for name in names:
            if name in (STDOUT, STDERR) or name.startswith(".scheduler."):
                if not files.is_empty(f"{workspace}/{name}"):
                    return
            elif name not in (STARTED, EXIT_CODE, ENDED, ENVIRONMENT) and not name.startswith((".claim.", "job-task-")):
                return
        # The environment goes first: without it a late copy of the job file stops, even if it finds no claim.
        for name in sorted(names, key=lambda name: name != ENVIRONMENT):
            os.unlink(name, dir_fd=directory)
        os.rmdir(workspace)
    except OSError:
        return
    finally:
        os.close(directory)
