"""What the daemon's tests look through."""

import json
import re
import shutil
import subprocess
from pathlib import Path

from orchestrator.api import Client
from tests.user import ORCH, User, held_until, until

ROOT = Path(__file__).parents[2]
PATIENCE = 120


class Operator(User):
    def __init__(self, directory):
        super().__init__(directory)
        self._children = []

    @property
    def api(self):
        """With the config as it is now."""
        return Client()

    def add_config(self, text):
        self.config.write_text(f"{self.config.read_text()}\n{text}\n")

    def start(self, *arguments, wrapper=(), env=None, **options):
        argv = [*wrapper, ORCH, *arguments]
        self._children.append(subprocess.Popen(argv, cwd=self.cwd, env=self.env | (env or {}), text=True, **options))
        return self._children[-1]

    def run_daemon(self, **options):
        """In the foreground, with its log where an on-demand daemon has it."""
        before = len(self.log("daemon.ready"))
        (self.home / "daemon").mkdir(parents=True, exist_ok=True)
        with open(self.home / "daemon" / "log.jsonl", "a") as log:
            daemon = self.start("daemon", "run", stderr=log, **options)
        until(lambda: len(self.log("daemon.ready")) > before or daemon.poll() is not None)
        assert daemon.poll() is None, self.log()
        return daemon

    def status(self):
        return json.loads(self("daemon", "status", "--json", code=None).stdout)

    def log(self, event=None):
        entries = map(json.loads, lines(self.home / "daemon" / "log.jsonl"))
        return [entry for entry in entries if event in (None, entry["event"])]

    def events(self, *arguments):
        return [json.loads(line) for line in self("events", *arguments).stdout.splitlines()]

    def reaches(self, job, state, reason=""):
        def look():
            record = self.api.get(job)
            return record if record.state == state and re.search(reason, record.reason or "") else None

        try:
            return until(look)
        except AssertionError:
            raise AssertionError(f"not {state} ({reason}): {self.api.get(job)}") from None

    def ends(self, *jobs):
        """The state, cause and attempt of each, once all have ended."""
        return [(each.state, each.cause, each.attempt) for each in self.api.wait_all(jobs, timeout=PATIENCE)]

    def open(self, gate="gate"):
        (self.cwd / gate).touch()

    def close(self):
        for child in self._children:
            with child:
                child.kill()
        super().close()
        assert not self.log("daemon.crashed")


OK = ("succeeded", None, 1)


def gated(gate="gate", then="true"):
    return ["sh", "-c", f"{held_until(gate)}; {then}"]


def lines(path):
    """Only whole ones, as the file may be growing."""
    return path.read_text().split("\n")[:-1] if path.exists() else []


def most_at_once(api, but=None):
    flying, most = set(), 0
    for event in api.events():
        (flying.add if event.state in ("submitting", "queued", "running") else flying.discard)(event.id)
        most = max(most, len(flying - {but}))
    return most


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text())


class Slurm:
    """Stands in front of the testbed's commands: it counts their calls, and makes them fail or hang on request."""

    def __init__(self, directory):
        self.directory = directory
        directory.mkdir()
        for program in ("sbatch", "squeue", "scancel"):
            path = directory / program
            path.write_text(
                f'#!/bin/sh\necho "$(date +%s.%N) $*" >>"$0.calls"\n'
                f'[ -e "$0.fault" ] && . "$0.fault"\nexec {shutil.which(program)} "$@"\n'
            )
            path.chmod(0o755)

    def calls(self, program):
        return lines(self.directory / f"{program}.calls")

    def queries(self):
        """When each began. A search for a token is no query."""
        return [float(call.split()[0]) for call in self.calls("squeue") if "--name=" not in call]

    def fault(self, program, script):
        (self.directory / "new").write_text(script)
        (self.directory / "new").rename(self.directory / f"{program}.fault")

    def go_down(self):
        for program in ("sbatch", "squeue", "scancel"):
            self.fault(
                program, f"echo '{program}: error: Unable to contact slurm controller (connect failure)' >&2; exit 1"
            )

    def heal(self):
        for path in self.directory.glob("*.fault"):
            path.unlink()
