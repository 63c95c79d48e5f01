"""A Slurm that does only what the test tells it to. The test also plays the node."""

import os
import re
import subprocess
from pathlib import Path

from tests.sites import submit_jobs
from tests.user import until

# `before.NAME` is sh that runs first, and may answer in the command's place.
_COMMANDS = {
    "sbatch": "accept; echo $number",
    "squeue": 'cat "$here"/queue/* 2>/dev/null; true',
    "sacct": 'cat "$here"/accounting/* 2>/dev/null; true',
    "scancel": 'for job; do rm -f "$here/queue/${job%%_*}"; done',
}
_ACCEPT = """
for script; do :; done
accept() {
  number=100
  until ln -s "$script" "$here/jobs/$number" 2>/dev/null; do number=$((number + 1)); done
  name=$(sed -n 's/^#SBATCH --job-name=//p' "$script")
  array=$(sed -n 's/^#SBATCH --array=\\(.*\\)/_[\\1]/p' "$script")
  echo "$number$array|PENDING|Priority|$name" >"$here/queue/$number"
}
"""


def wrap(user, name, text):
    """Puts a script of sh in front of a command, which it can call as `real`."""
    directory = user.cwd.parent / "wrapped"
    if not directory.exists():
        directory.mkdir()
        user.env["PATH"] = f"{directory}{os.pathsep}{user.env['PATH']}"
    (directory / name).write_text(f'#!/bin/sh\nreal() {{ PATH=${{PATH#*:}} {name} "$@"; }}\n{text}\n')
    (directory / name).chmod(0o755)


class Puppet:
    def __init__(self, user):
        self.user, self.directory = user, user.cwd.parent / "puppet"
        for name in ("jobs", "queue", "accounting"):
            (self.directory / name).mkdir(parents=True)
        for name, answer in _COMMANDS.items():
            hook = f'[ ! -e "$here/before.{name}" ] || . "$here/before.{name}"'
            wrap(user, name, f'here={self.directory}\n{_ACCEPT}echo "{name} $*" >>"$here/calls"\n{hook}\n{answer}')
        self.configure()

    def configure(self, **profile):
        self.user.configure(**{"type": "slurm", "grace": "1h"} | profile)

    def before(self, name, text):
        self._write(f"before.{name}", text)

    def calls(self, name):
        return [line for line in (self.directory / "calls").read_text().splitlines() if line.startswith(f"{name} ")]

    def after_queries(self, count=2):
        """Returns once that many more queries have been answered and taken in."""
        goal = len(self.calls("squeue")) + count + 1
        until(lambda: len(self.calls("squeue")) >= goal)

    def submit(self, *arguments):
        return Job(self, self.user.show(self.user.submit(*arguments)))

    def submit_all(self, count, script="true", **options):
        """Each with a time limit of its own, so that they do not travel as one array."""
        jobs = [{"command": ["sh", "-c", script], "time": f"{n + 1}h", **options} for n in range(count)]
        ids = submit_jobs(self.user, jobs)
        return [Job(self, record) for record in self.user.records() if record["id"] in ids]

    def _write(self, name, text):
        (self.directory / "draft").write_text(f"{text}\n")
        (self.directory / "draft").replace(self.directory / name)


class Job:
    def __init__(self, puppet, record):
        self.puppet, self.id, self.number = puppet, record["id"], record["native_id"]
        self.workspace = Path(record["workspace"])
        self.script = (puppet.directory / "jobs" / self.number).readlink()
        self.name = re.search(r"--job-name=(.*)", self.script.read_text())[1]

    def start(self, shell="/bin/sh"):
        env = {"SLURM_JOB_ID": self.number}
        return subprocess.Popen(
            ["sh", self.script], executable=shell, env=env, stderr=subprocess.DEVNULL, start_new_session=True
        )

    def alter(self, old, new):
        """Stands in for a node that differs from this machine."""
        text = self.script.read_text()
        assert old in text
        self.script.write_text(text.replace(old, new))

    def run(self):
        self.start().wait()

    def list_as(self, state, reason="None"):
        self.puppet._write(f"queue/{self.number}", f"{self.number}|{state}|{reason}|{self.name}")

    def forget(self):
        (self.puppet.directory / "queue" / self.number).unlink()

    def give_up_id(self):
        """As a killed controller does, which gives the id to the next job."""
        self.forget()
        (self.puppet.directory / "jobs" / self.number).unlink()

    def account(self, state, exit_code, name=None):
        self.puppet._write(f"accounting/{self.number}", f"{self.number}|{state}|{exit_code}|{name or self.name}")

    def log(self, line):
        Path(re.search(r'--output="(.*)"', self.script.read_text())[1]).write_text(f"{line}\n")

    def hide(self, *patterns):
        """Takes files away, as a network file system may. Returns the function that brings them back."""
        paths = {path for pattern in patterns for path in self.workspace.glob(pattern)}
        moved = {path: path.rename(self.puppet.directory / f"{self.number}{path.name}") for path in paths}
        assert moved
        return lambda: [aside.replace(path) for path, aside in moved.items()]
