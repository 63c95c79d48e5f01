"""python -m tests.chaos.soak [--minutes 30]: one daemon under steady load, with at most 256 open files."""

import argparse
import json
import os
import resource
import shutil
import tempfile
import time
from pathlib import Path

from tests.chaos.rig import Rig

OPEN_FILES = 256
ROUND_S = 5
CONFIG = """
[daemon]
event_file_size = "1M"
event_files = 2

[backends.local]
slots = 4

[backends.slurm]
status_interval = "10s"

[[hooks]]
command = ["true"]
states = ["failed"]
"""
# How much the peak of the last third may exceed that of the middle third. The first is for warming up.
ALLOWED_GROWTH = {"memory_kib": 512, "descriptors": 8, "threads": 2, "log_kib": 64}


def load(rig, number, backends):
    """Returns how many commands this round will run."""
    jobs = rig.submit_many([rig.task(seconds=n % 3) for n in range(8)])
    rig.submit("--retries", 1, after=jobs[0], failures=1)
    match number % 6:
        case 0:
            rig.submit("--array", "0-39", "--pack", 1, "--lanes", 2)
        case 1:
            rig.submit("-b", backends[-1], "--array", "0-3")
        case 2:
            rig.submit(failures=1)
        case 3:
            rig.orch("wait", jobs[0])
        case 4:
            rig.orch("clean", "--older-than", "2m")
    return 10 + {0: 40, 1: 4, 2: 1}.get(number % 6, 0)


def sample(rig, pid):
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())

    def kib(folder):
        return sum(entry.stat().st_size for entry in os.scandir(f"{rig.home.path}/{folder}")) // 1024

    return {
        "memory_kib": int(status["VmRSS"].split()[0]),
        "descriptors": len(os.listdir(f"/proc/{pid}/fd")),
        "threads": int(status["Threads"]),
        "log_kib": kib("daemon"),
        "events_kib": kib("events"),
    }


def soak(directory, minutes):
    backends = ["local", *["slurm"] * bool(os.environ.get("SLURM_CONF"))]
    resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES, OPEN_FILES))
    with Rig(directory, CONFIG) as rig:
        rig.orch("daemon", "start")
        pid, began, samples, expected = rig.daemon_pid(), time.monotonic(), [], 0
        for number in range(round(minutes * 60 / ROUND_S)):
            expected += load(rig, number, backends)
            time.sleep(max(0, began + (number + 1) * ROUND_S - time.monotonic()))
            samples.append(sample(rig, pid))
        rig.finish()
        third = len(samples) // 3
        parts = samples[:third], samples[third : 2 * third], samples[2 * third :]
        peaks = {key: [max(each[key] for each in part) for part in parts] for key in samples[0]}
        starts = [line for line in rig.tally.read_text().splitlines() if line.startswith("start")]
        figures = {
            "back ends": backends,
            "jobs": len(rig.accepted),
            "attempts run": len(starts),
            "peaks by third": peaks,
        }
        print(json.dumps(figures | {"seconds": round(time.monotonic() - began)}), flush=True)
        assert rig.daemon_pid() == pid, "the daemon was replaced"
        assert len(starts) == len(set(starts)) == expected, f"{expected} attempts should have run, each once"
        assert not rig.tracebacks, rig.tracebacks[0]
        for key, allowed in ALLOWED_GROWTH.items():
            assert peaks[key][2] <= peaks[key][1] + allowed, f"{key} grows"
        assert max(peaks["events_kib"]) < 2 * 1024 + 256, "the event log outgrew its two files"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    minutes = parser.parse_args().minutes
    place = tempfile.mkdtemp(prefix="orch-soak-")
    print(f"Working in {place}, which stays if the run fails.", flush=True)
    soak(place, minutes)
    shutil.rmtree(place)
