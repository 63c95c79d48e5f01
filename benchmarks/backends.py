"""Each real back end beside its raw commands: `python -m benchmarks.backends [KIND...]`. Needs the testbed."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.cases.common import STAMPS, stamp_commands
from tests.conftest import join_testbed
from tests.sites import AS_GUEST, Site, python_for_guests

JOBS = 100
# Each submits the script $1, which waits in the queue if $2 is set, and prints an id. Then: what lists the live ids,
# and what removes jobs.
_DETACHED = 'setsid sh "$1" </dev/null >/dev/null 2>&1 & echo $!'
_SSH = 'ssh -F "$TESTBED_SSH_CONFIG" -oControlMaster=auto -oControlPersist=20 -S master node1'
_CONDOR = r"printf 'executable=%s\nshould_transfer_files=NO\nhold=%s\nqueue\n' $1 ${2:-false} | condor_submit -terse -"
RAW = {
    "local": (_DETACHED, "ps -A -o pid= -o stat= | grep -v Z", "true"),
    "ssh": (f"{_SSH} sh -s $1 <<'E'\n{_DETACHED}\nE", f"{_SSH} ps -A -o pid= -o stat= | grep -v Z", "true"),
    "slurm": ("sbatch --parsable ${2:+--hold} $1", "squeue -h -o %i", "scancel"),
    "sge": ("qsub -terse -cwd -S /bin/sh ${2:+-h} $1", "qstat", "qdel"),
    "condor": (f"{_CONDOR} | cut -d. -f1", "condor_q -af ClusterId", "condor_rm"),
}


def raw(site: Site, script: str, *arguments: object) -> str:
    argv = [*AS_GUEST * (site.kind == "condor"), "sh", "-c", script, "sh", *map(str, arguments)]
    return subprocess.run(argv, cwd=site.cwd, env=site.env, check=True, stdout=subprocess.PIPE, text=True).stdout


def write_script(site: Site, name: str, line: str) -> Path:
    path = site.cwd / name
    path.write_text(f"#!/bin/sh\n{line}\n")
    path.chmod(0o755)
    return path


def rate(submit: Callable[[], str]) -> tuple[float, list[str]]:
    began = time.perf_counter()
    ids = submit().split()
    assert len(ids) == JOBS
    return JOBS / (time.perf_counter() - began), ids


def raw_rate(site: Site) -> float:
    submit, _, remove = RAW[site.kind]
    loop = f"one() {{\n{submit}\n}}\nfor _ in $(seq {JOBS}); do one $1 true; done"
    result, ids = rate(lambda: raw(site, loop, write_script(site, "true.sh", "true")))
    raw(site, f'{remove} "$@"', *ids)
    return result


def our_rate(site: Site, *, alike: bool) -> float:
    jobs = ({"command": ["/bin/true"], "time": f"{1 if alike else number + 1}m"} for number in range(JOBS))
    (site.cwd / "jobs.jsonl").write_text("\n".join(map(json.dumps, jobs)))
    result, ids = rate(lambda: site.submit(*(site.held if site.scheduler else ()), "--file", "jobs.jsonl"))
    site("cancel" if site.scheduler else "wait", *ids)
    return result


def median_delay(seen: dict[int, float]) -> float:
    return 1000 * statistics.median(seen[i] - float(Path(f"stamp{i}").read_text()) for i in range(STAMPS))


def raw_notice(site: Site) -> float:
    """The status command, ten times a second."""
    submit, status, _ = RAW[site.kind]
    scripts = [write_script(site, f"job{i}.sh", command[-1]) for i, command in enumerate(stamp_commands(lead=4))]
    ids, seen = [raw(site, submit, script).strip() for script in scripts], {}
    while len(seen) < STAMPS:
        live = {line.split()[0] for line in raw(site, status).splitlines() if line.strip()}
        seen = {i: time.time() for i, native_id in enumerate(ids) if native_id not in live} | seen
        time.sleep(0.1)
    return median_delay(seen)


def our_notice(site: Site) -> float:
    seen = {}
    with site.spawn("events", "-f") as events:
        ids = site.submit_all(command[-1] for command in stamp_commands(lead=4))
        while len(seen) < STAMPS:
            event, now = json.loads(events.stdout.readline()), time.time()
            assert event["state"] != "failed", event
            if event["state"] == "succeeded" and event["id"] in ids:
                seen[ids.index(event["id"])] = now
        events.terminate()
    return median_delay(seen)


def main() -> None:
    join_testbed()
    print("| Back end | Raw loop, jobs/s | Orch, all differ | Orch, alike | Raw polling, ms | Orch, ms |")
    print("|---|---:|---:|---:|---:|---:|")
    for kind in sys.argv[1:] or RAW:
        with tempfile.TemporaryDirectory(prefix="orch-bench-") as directory, python_for_guests() as guests:
            site = Site(kind, Path(directory))
            if kind == "condor":
                site.become_guest(*guests)
            site.configure(status_interval=None, grace=None, slots=None if site.scheduler else JOBS)
            os.chdir(site.cwd)
            try:
                site("run", "--", "true")  # starts the daemon, and logs in
                figures = raw_rate(site), our_rate(site, alike=False), our_rate(site, alike=True)
                figures += raw_notice(site), our_notice(site)
            finally:
                site.close()
        print(f"| `{kind}` | {' | '.join(f'{figure:,.0f}' for figure in figures)} |", flush=True)


main()
