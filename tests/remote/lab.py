"""An sshd that a test may stop, and a user who works with it."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

TESTBED = Path(__file__).parents[1] / "testbed" / "testbed"
ORCH = Path(sys.executable).with_name("orch")


def until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return result


def is_alive(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


class Server:
    """The testbed's hosts, and more: `down` refuses, `mute` never answers, and `stranger` has an unknown key."""

    def __init__(self):
        self.root = Path(tempfile.mkdtemp(prefix="orch-sshd-"))
        self.directory = self.root / "ssh"
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self._env = os.environ | {"TESTBED_DIR": str(self.root), "TESTBED_PORT": str(port - 10)}
        if slurm := os.environ.get("SLURM_CONF"):
            (self.root / "slurm").symlink_to(Path(slurm).parent)
        subprocess.run([TESTBED, "up", "ssh"], env=self._env, check=True, capture_output=True)
        self._down, self._mute = socket.socket(), socket.create_server(("127.0.0.1", 0))
        self._down.bind(("127.0.0.1", 0))
        self.config = self.directory / "ssh_config"
        self.config.write_text(
            f"Host down\n  Port {self._down.getsockname()[1]}\nHost mute\n  Port {self._mute.getsockname()[1]}\n"
            "Host stranger\n  HostKeyAlias stranger\nHost keyless\n  PubkeyAuthentication no\n"
            + self.config.read_text().replace("Host node1 node2 chatty", "Host *")
        )

    @property
    def log(self):
        return (self.directory / "sshd.log").read_text()

    @property
    def logins(self):
        return self.log.count("Accepted publickey")

    def drop_connections(self):
        pid = (self.directory / "sshd.pid").read_text().strip()
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            with suppress(ProcessLookupError):
                os.kill(int(child), signal.SIGKILL)

    def stop(self):
        pid = int((self.directory / "sshd.pid").read_text())
        os.kill(pid, signal.SIGSTOP)  # so that no new connection slips in
        self.drop_connections()
        os.kill(pid, signal.SIGKILL)
        until(lambda: not is_alive(pid))
        (self.directory / "sshd.pid").unlink()

    def start(self):
        if not (self.directory / "sshd.pid").exists():
            argv = ["/usr/sbin/sshd", "-f", self.directory / "sshd_config", "-E", self.directory / "sshd.log"]
            subprocess.run(argv, check=True)
            until((self.directory / "sshd.pid").exists)

    def close(self):
        subprocess.run([TESTBED, "down", "ssh"], env=self._env, check=True)
        self._down.close()
        self._mute.close()
        shutil.rmtree(self.root)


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
        self.config.write_text("")

    def configure(self, **profile):
        profile = {"status_interval": "1s", "grace": "1s"} | profile
        lines = (f"{key} = {json.dumps(value, default=str)}\n" for key, value in profile.items() if value is not None)
        self.config.write_text('default = "it"\n[backends.it]\n' + "".join(lines))

    def __call__(self, *arguments, code=0, stdin=None, program=ORCH):
        argv = [program, *map(str, arguments)]
        done = subprocess.run(
            argv, cwd=self.cwd, env=self.env, input=stdin, capture_output=True, text=True, timeout=200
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
