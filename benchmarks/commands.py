"""Times each command and API call on made-up records, small and large. It needs no scheduler."""

import argparse
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import termios
import time
from pathlib import Path

ORCH = str(Path(sys.executable).with_name("orch"))
# A heading, the number of tasks, and whether they are one sweep.
HOMES = (("10 tasks", 10, True), ("100,000 tasks", 100_000, True), ("10,000 jobs", 10_000, False))
# The label, the call for a sweep, and that for separate jobs. The order matters, as the later ones change the records.
# ALL is each job's id. Job 1 is the sweep, job 8 has failed, and `held` keeps what is submitted from running.
CALLS = (
    ("ls", "ls", "ls"),
    ("ls SWEEP", "ls 1", None),
    ("ls --state failed", "ls --state failed 1", "ls --state failed"),
    ("ls --all", "ls --all 1", "ls --all"),
    ("ls --json", "ls --json 1", "ls --json"),
    ("ls --csv", "ls --csv 1", "ls --csv"),
    ("show", "show 1", "show 8"),
    ("show --all", "show --all 1", None),
    ("show NAME, the oldest", "show simulate", "show simulate-0"),
    ("show NAME, mistyped", "show simulat", "show simulat"),
    ("wait", "wait 1", "wait ALL"),
    ("logs, of one", "logs 1.7", "logs 8"),
    ("logs SWEEP", "logs 1", None),
    ("events", "events", "events"),
    ("events --after, the last ten", "events --after RECENT", "events --after RECENT"),
    ("report", "report -o -", "report -o -"),
    ("top, first screen", "top", "top"),
    ("daemon status", "daemon status", "daemon status"),
    ("clean --dry-run", "clean --older-than 1m --dry-run", "clean --older-than 1m --dry-run"),
    ("submit --dry-run", "submit --dry-run --table table.csv -- echo {sample}", "submit --dry-run --file jobs.jsonl"),
    ("API get", "get(1)", "get(8)"),
    ("API tasks", "tasks(1)", None),
    ("API wait, wait_all", "wait(1)", "wait_all(ALL)"),
    ("API as_completed", "as_completed(1)", "as_completed(ALL)"),
    ("API output", "output('1.7', 'stderr')", "output(8, 'stderr')"),
    ("API events", "events()", "events()"),
    ("retry", "retry 1 --cause out_of_memory --cpus 1 --mem 1M", "retry 8 --cpus 1 --mem 1M"),
    ("API retry", "retry('1.7')", "retry(8)"),
    (
        "submit --table, --file",
        "submit --after held --table table.csv -- true",
        "submit --after held --file jobs.jsonl",
    ),
    ("cancel", "cancel last", "cancel NEW"),
    ("API map, submit_many", "map(['true'], EACH, after='held')", "submit_many([['true']] * N, after='held')"),
    ("API cancel", "cancel('last')", "cancel(NEW)"),
    ("API submit", "submit(['true'], after='held')", "submit(['true'], after='held')"),
    ("clean", "clean --older-than 1m", "clean --older-than 1m"),
)
CHANGING = ("retry", "submit --after", "submit(", "submit_many(", "cancel", "map(", "clean --older-than 1m")
API_CALL = """
import sys, time
from collections.abc import Iterator
from orchestrator.api import Client
orch, N, newest = Client(), *map(int, sys.argv[2:])
EACH, ALL, NEW = range(N), range(1, N + 1), range(newest - N + 1, newest + 1)
began = time.perf_counter(), time.process_time()
if isinstance(result := eval(f"orch.{sys.argv[1]}"), Iterator):
    sum(1 for _ in result)
print(time.perf_counter() - began[0], time.process_time() - began[1])
"""


def furnish(count: int, is_sweep: bool) -> None:
    """In a process of its own, as a child's peak memory starts from its parent's."""
    import msgspec

    from orchestrator.store.events import Event, segment_path
    from orchestrator.store.home import Home
    from tests import history

    home = Home()
    if is_sweep:
        history.big_sweep(home, count)
    else:
        for number, task in enumerate(history.campaign(count, time.time() - 12 * 3600)):
            history.write(home, f"simulate-{number}", [task])
    rest = ("2027-01-01T00:00:00.000000Z", "info", "job.state", "1", "running", "queued", 1, None, None, None, "sim")
    events = [Event(seq, *rest, "cluster", 1, 0) for seq in range(1, count + 1)]
    Path(segment_path(home, 1)).write_bytes(msgspec.json.Encoder().encode_lines(events))
    Path("table.csv").write_text("sample,reads\n" + "".join(f"S{n},{n}.fq\n" for n in range(count)))
    Path("jobs.jsonl").write_text("".join(json.dumps({"command": ["echo", str(n)]}) + "\n" for n in range(count)))


def orch(*words: str) -> str:
    return subprocess.run([ORCH, *words], capture_output=True, text=True, check=False).stdout


def measure(call: str, count: int) -> tuple[float, float, float]:
    """Seconds on the clock, seconds of CPU, and peak MiB. An API call's times leave out the start of Python."""
    newest = int(json.loads(orch("show", "--json", "last"))["id"]) if "NEW" in call else 0
    spelled = {"ALL": range(1, count + 1), "NEW": range(newest - count + 1, newest + 1), "RECENT": [count - 10]}
    argv = [ORCH, *(str(each) for word in call.split() for each in spelled.get(word, [word]))]
    if is_api := call.endswith(")"):
        argv = [sys.executable, "-c", API_CALL, call, str(count), str(newest)]
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    with tempfile.TemporaryFile("w+") as out, open(screen, "r+b", buffering=0) as user, open(terminal) as device:
        began, stream = time.perf_counter(), device if call == "top" else out
        child = subprocess.Popen(argv, stdin=device, stdout=stream, stderr=stream)
        if call == "top":
            seen = b""
            while b"simulate" not in seen:
                seen += user.read(2**16)
            child.kill()
        _, status, usage = os.wait4(child.pid, 0)
        times = time.perf_counter() - began, usage.ru_utime + usage.ru_stime
        child.returncode = os.waitstatus_to_exitcode(status)
        out.seek(max(0, out.seek(0, os.SEEK_END) - 2000))
        said = out.read()
    may_fail = call.startswith(("wait ", "top")) or call == "show simulat"
    if child.returncode and (not may_fail or "Traceback" in said):
        sys.exit(f"{call}: {said}")
    wall, cpu = map(float, said.split()) if is_api else times
    return wall, cpu, usage.ru_maxrss / 1024


def column(count: int, is_sweep: bool, only: str, *, cpu: bool) -> dict[str, str]:
    builder = multiprocessing.get_context("spawn").Process(target=furnish, args=(count, is_sweep))
    builder.start()
    builder.join()
    cells = {}
    held = orch("submit", "--name", "held", "--", "sleep", "600").strip()
    try:
        for label, for_sweep, for_jobs in CALLS:
            if (call := for_sweep if is_sweep else for_jobs) and only in label:
                changes = call.startswith(CHANGING) and "--dry-run" not in call
                runs = [measure(call, count)]
                while not changes and len(runs) < 5 and sum(run[0] for run in runs) < 0.5:
                    runs.append(measure(call, count))
                seconds = statistics.median(run[cpu] for run in runs)
                shown = f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.{seconds < 0.01:d}f} ms"
                cells[label] = shown + (f", {runs[0][2]:.0f} MiB" if runs[0][2] >= 50 else "")
                if call.startswith("retry"):
                    orch("wait", "1" if is_sweep else "8")
    finally:
        orch("cancel", held)
        orch("daemon", "stop")
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", action="store_true", help="print the caller's CPU time, for a busy machine")
    parser.add_argument("--only", default="", metavar="TEXT", help="the calls whose label holds this")
    arguments, columns = parser.parse_args(), []
    for _, count, is_sweep in HOMES:
        with tempfile.TemporaryDirectory(prefix="orch-bench-") as directory:
            os.chdir(directory)
            Path("config.toml").write_text("[backends.local]\nslots = 4\n")
            os.environ.update(ORCH_HOME=f"{directory}/home", ORCH_CONFIG=f"{directory}/config.toml", TERM="xterm")
            os.environ.update(ORCH_BACKEND="local", PYTHONUNBUFFERED="")
            columns.append(column(count, is_sweep, arguments.only, cpu=arguments.cpu))
    print(f"| Call | {' | '.join(heading for heading, _, _ in HOMES)} |\n|---|{'---:|' * len(HOMES)}")
    for label in columns[0]:
        print(f"| {label} | {' | '.join(cells.get(label, '') for cells in columns)} |")


if __name__ == "__main__":
    main()
