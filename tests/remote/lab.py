"""An sshd that a test may stop."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from tests.user import is_alive, until

TESTBED = Path(__file__).parents[1] / "testbed" / "testbed"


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
