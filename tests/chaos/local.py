"""Chaos that needs nothing but this machine."""

import os
import signal
import subprocess
import time
from contextlib import suppress

from tests.chaos.reckoning import reckon
from tests.chaos.rig import Rig, send
from tests.user import until

CONFIG = "[backends.local]\nslots = 8\n"


def chains(directory, kills, seed=0):
    """Chains of jobs with retries, while daemon after daemon is killed."""
    with Rig(directory, CONFIG, seed) as rig:

        def add_chains():
            links = ()
            for _ in range(4):
                tasks = [rig.task(rig.dice.choice([0, 0, 1, 2]), rig.dice.choice([0, 0.1, 0.5])) for _ in range(8)]
                links = rig.submit_many(tasks, "--retries", 2, after=links)
                assert len(links) == len(tasks), "a job was refused"
            rig.submit("--retries", 1, "--array", "0-9", failures=rig.dice.randrange(2))

        with rig.troubled((add_chains, 0.5)):
            while rig.faults["daemon killed"] < kills:
                daemon = rig.start("daemon", "run", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
                until(lambda own=daemon: rig.daemon_pid() or own.poll() is not None)
                time.sleep(rig.dice.uniform(0, 0.4))
                rig.kill_daemon()
                daemon.kill()
                daemon.communicate()
        rig.finish()
        return reckon(rig)


def packed(directory, tasks, seed=0):
    """A packed sweep whose lanes, allocations and daemon are killed."""
    with Rig(directory, CONFIG, seed) as rig:

        def kill_lane():
            lanes = rig.processes(f"/lanes.sh\0{rig.dice.randrange(3)}\0")
            rig.faults["lane killed"] += bool(lanes and send(rig.dice.choice(lanes), signal.SIGKILL))

        def kill_allocation():
            for pid in rig.processes("/lanes.sh\0")[:1]:
                with suppress(ProcessLookupError):
                    os.killpg(os.getpgid(pid), signal.SIGKILL)
                    rig.faults["allocation killed"] += 1

        def restart_daemon():
            rig.kill_daemon()
            rig.orch("daemon", "start")

        rig.submit("--array", f"0-{tasks - 1}", "--pack", 2, "--lanes", 3, seconds=0.05)
        with rig.troubled((kill_lane, 0.6), (kill_allocation, 3), (restart_daemon, 2)):
            until(lambda: rig.tally.read_text().count("end") >= tasks * 0.9, 120 + tasks)
        rig.finish()
        return reckon(rig, may_be_cut=lambda _: True)
