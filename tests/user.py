"""Somebody with a home of their own, who types our commands."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

ORCH = Path(sys.executable).with_name("orch")


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


def is_alive(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def close_connections(home):
    directory = Path(home) / "sites" / "ssh"
    for path in directory.glob("*"):
        if path.is_socket():
            argv = ["ssh", "-F", os.devnull, "-S", path.name, "-O", "exit", "host"]
            subprocess.run(argv, cwd=directory, capture_output=True, check=False)


class User:
    def __init__(self, directory):
        self.cwd, self.home, self.config = directory / "cwd", directory / "home", directory / "config.toml"
        self.cwd.mkdir()
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("ORCH_")}
        self.env |= {"ORCH_HOME": str(self.home), "ORCH_CONFIG": str(self.config)}
        self.env |= {"HOME": str(directory), "XDG_CONFIG_HOME": str(directory / "xdg")}  # no profile of the tester's
        self.config.write_text("")

    def configure(self, **profile):
        profile = {"status_interval": "1s", "grace": "1s"} | profile
        lines = (f"{key} = {json.dumps(value, default=str)}\n" for key, value in profile.items() if value is not None)
        self.config.write_text('default = "it"\n[backends.it]\n' + "".join(lines))

    def __call__(self, *arguments, code=0, stdin=None, program="orch", cwd=None):
        argv = [ORCH.parent / program, *map(str, arguments)]
        done = subprocess.run(
            argv, cwd=cwd or self.cwd, env=self.env, input=stdin, capture_output=True, text=True, timeout=200
        )
        assert code in (None, done.returncode), done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    def spawn(self, *arguments):
        return subprocess.Popen([ORCH, *arguments], cwd=self.cwd, env=self.env, stdout=subprocess.PIPE, text=True)

    def submit(self, *arguments):
        return self("submit", *arguments).stdout.strip()

    def submit_all(self, scripts):
        lines = "".join(json.dumps({"command": ["sh", "-c", script]}) + "\n" for script in scripts)
        (self.cwd / "jobs.jsonl").write_text(lines)
        return self.submit("--file", "jobs.jsonl").split()

    def show(self, job):
        return json.loads(self("show", "--json", job).stdout)

    def records(self, *arguments):
        return [json.loads(line) for line in self("ls", "--json", *arguments).stdout.splitlines()]

    def finished(self, job):
        self("wait", "--timeout", "90s", job, code=None)
        return self.show(job)

    def close(self):
        if active := [path.name for path in self.home.glob("active/[0-9]*")]:
            self("cancel", *active, code=None)
        self("daemon", "stop", code=None)
        close_connections(self.home)


def held_until(gate):
    """A line of sh that waits for a file, but not for ever."""
    return f"for _ in $(seq 900); do [ -e {gate} ] && break; sleep 0.2; done"
