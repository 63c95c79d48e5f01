"""A home of its own, the commands that work on it, and the means to hurt them."""

import json
import os
import random
import signal
import subprocess
import sys
import threading
import traceback
from collections import Counter
from contextlib import contextmanager, suppress
from itertools import zip_longest
from pathlib import Path

from orchestrator.store import lease
from orchestrator.store.home import Home
from tests.user import close_connections, until

ORCH = str(Path(sys.executable).with_name("orch"))
TASK = str(Path(__file__).with_name("task.sh"))


def send(pid, number):
    """False if the process has gone."""
    try:
        os.kill(pid, number)
    except ProcessLookupError:
        return False
    return True


class Rig:
    def __init__(self, directory, config="", seed=0):
        self.directory = Path(directory)
        self.dice = random.Random(seed)
        self.home = Home(self.directory / "home")
        self.tally = self.directory / "tally"
        self.tally.touch()
        (self.directory / "config.toml").write_text(config)
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("ORCH_")} | {
            "ORCH_HOME": self.home.path,
            "ORCH_CONFIG": str(self.directory / "config.toml"),
        }
        self.accepted = set()  # the ids that a command has printed
        self.parents = {}
        self.cancelled = set()
        self.faults = Counter()
        self.clients = set()
        self.tracebacks = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if unfinished := self.home.active_ids():
            self.orch("cancel", *unfinished)
        self.orch("daemon", "stop")
        close_connections(self.home.path)

    def start(self, *arguments, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        return subprocess.Popen([ORCH, *map(str, arguments)], env=self.env, cwd=self.directory, text=True, **pipes)

    def orch(self, *arguments, stdin=None):
        client = self.start(*arguments)
        self.clients.add(client)
        out, err = client.communicate(stdin)
        self.clients.discard(client)
        if "Traceback" in err:
            self.tracebacks.append(err)
        return subprocess.CompletedProcess(client.args, client.returncode, out, err)

    def task(self, failures=0, seconds=0):
        return ["/bin/sh", TASK, str(self.tally), str(failures), str(seconds)]

    def submit(self, *options, after=None, failures=0, seconds=0):
        """The job's id, or None if the command did not get as far as printing it."""
        order = ["--after", after] if after else []
        job_id = self.orch("submit", *options, *order, "--", *self.task(failures, seconds)).stdout.strip()
        if job_id:
            self.accepted.add(job_id)
            self.parents[job_id] = after
        return job_id or None

    def submit_many(self, commands, *options, after=()):
        """`after` gives each its parent."""
        jobs = ({"command": command, "after": parent} for command, parent in zip_longest(commands, after))
        lines = "".join(json.dumps(job) + "\n" for job in jobs)
        printed = self.orch("submit", *options, "--file", "-", stdin=lines).stdout
        job_ids = printed.split("\n")[:-1]
        self.accepted.update(job_ids)
        self.parents.update(zip(job_ids, after, strict=False))
        return job_ids

    def json_lines(self, *arguments):
        done = self.orch(*arguments)
        assert done.returncode == 0, done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]

    def record(self, job_id):
        return self.json_lines("show", "--json", job_id)[0]

    def daemon_pid(self):
        holder = lease.holder(self.home)
        return holder and holder.pid

    def finish(self, seconds=200):
        self.orch("daemon", "start")
        until(lambda: not self.home.has_active_jobs(), seconds)

    def kill_daemon(self):
        if (pid := self.daemon_pid()) and send(pid, signal.SIGKILL):
            self.faults["daemon killed"] += 1

    def kill_client(self):
        for client in list(self.clients)[:1]:
            client.kill()
            self.faults["client killed"] += 1

    @contextmanager
    def frozen(self, what, *pids):
        stopped = [pid for pid in pids if pid and send(pid, signal.SIGSTOP)]
        self.faults[f"{what} frozen"] += bool(stopped)
        try:
            yield
        finally:
            for pid in stopped:
                send(pid, signal.SIGCONT)

    def processes(self, *parts):
        """Those that run a file of this rig, with all of `parts` in their command lines."""
        found = []
        for pid in filter(str.isdecimal, os.listdir("/proc")):
            with suppress(OSError):
                line = Path(f"/proc/{pid}/cmdline").read_text(errors="replace")
                if line.startswith(f"/bin/sh\0{self.home.path}/") and all(part in line for part in parts):
                    found.append(int(pid))
        return found

    @contextmanager
    def troubled(self, *troubles):
        """Calls each function over and over, with a random pause of up to so many seconds before it."""
        errors, calm = [], threading.Event()

        def repeat(trouble, pause):
            try:
                while not calm.wait(self.dice.uniform(0, pause)):
                    trouble()
            except Exception as error:
                traceback.print_exc()  # at once, as the run may now stall
                errors.append(error)

        threads = [threading.Thread(target=repeat, args=pair) for pair in troubles]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            calm.set()
            for thread in threads:
                thread.join()
        if errors:
            raise errors[0]
