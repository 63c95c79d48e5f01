"""An sshd that a test may stop."""

import os
import re
import select
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from tests.user import is_alive, until

TESTBED = Path(__file__).parents[1] / "testbed" / "testbed"


def told(user, job, phrase):
    """The job's record, once its reason holds the phrase."""

    def record():
        shown = user.show(job)
        return shown if phrase in (shown["reason"] or "") else time.sleep(0.4)

    return until(record)


def words_in(path):
    return path.read_text().split() if path.exists() else []


class Server:
    """The testbed's hosts, and more.

    `down` refuses and `mute` never answers. `stranger` has an unknown key and `impostor` a changed one. We have no key
    for `keyless`, and that of `locked` needs a passphrase. `behind` is reached through `node1`, and `barred` through
    `locked`. `guest` is the only account whose jobs the testbed's HTCondor can run. `spare` is the testbed's own sshd,
    which stays up. Root's startup files on the others are in `home`.
    """

    def __init__(self):
        self.root = Path(tempfile.mkdtemp(prefix="orch-sshd-"))
        self.directory = self.root / "ssh"
        self.home = self.directory / "home"
        # Bound but not listening, this keeps the port from others while sshd is stopped, and lets sshd have it.
        self._reserved = socket.socket()
        self._reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reserved.bind(("127.0.0.1", 0))
        port = self._reserved.getsockname()[1]
        self._env = os.environ | {"TESTBED_DIR": str(self.root), "TESTBED_PORT": str(port - 10)}
        if slurm := os.environ.get("SLURM_CONF"):
            (self.root / "slurm").symlink_to(Path(slurm).parent)
        subprocess.run([TESTBED, "up", "ssh"], env=self._env, check=True, capture_output=True)
        # `chatty` and `guest` are also login nodes of the other schedulers.
        locators = [f'"{name}={value}"' for name, value in os.environ.items() if re.match("SGE_|CONDOR_|PATH$", name)]
        served = self.directory / "sshd_config"
        served.write_text(served.read_text().replace("SetEnv", " ".join(["SetEnv", *locators]), 1))
        self.stop()
        self.start()
        self._down, self._mute = socket.socket(), socket.create_server(("127.0.0.1", 0))
        self._down.bind(("127.0.0.1", 0))
        self.config = self.directory / "ssh_config"
        locked = shutil.copy(self.directory / "client_key", self.directory / "locked_key")
        subprocess.run(["ssh-keygen", "-qp", "-a1", "-N", "passphrase", "-f", locked], check=True, capture_output=True)
        with open(self.directory / "known_hosts", "a") as known:
            known.write(f"impostor {(self.directory / 'client_key.pub').read_text()}")
        settings = {
            "down": f"Port {self._down.getsockname()[1]}",
            "mute": f"Port {self._mute.getsockname()[1]}",
            "stranger": "HostKeyAlias stranger",
            "impostor": "HostKeyAlias impostor",
            "keyless": "PubkeyAuthentication no",
            "locked": f"IdentityFile {locked}",
            "guest": "User testbed",
            "behind": "ProxyJump node1",
            "barred": "ProxyJump locked",
        }
        hosts = "Host node1 node2 chatty"
        own, shared = self.config.read_text(), Path(os.environ["TESTBED_SSH_CONFIG"]).read_text()
        self.config.write_text(
            "".join(f"Host {host}\n  {setting}\n" for host, setting in settings.items())
            + shared.replace(hosts, "Host spare")
            + own.replace(hosts, "Host * !locked")
            + re.sub(r".*IdentityFile.*\n", "", own.replace(hosts, "Host locked"))
        )

    @property
    def log(self):
        return (self.directory / "sshd.log").read_text()

    @property
    def logins(self):
        return self.log.count("Accepted publickey")

    def hang_up(self):
        """Ends the wait of those who are calling `mute`."""
        while select.select([self._mute], [], [], 0)[0]:
            self._mute.accept()[0].close()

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
            until(lambda: words_in(self.directory / "sshd.pid"))

    def close(self):
        subprocess.run([TESTBED, "down", "ssh"], env=self._env, check=True)
        for held in (self._reserved, self._down, self._mute):
            held.close()
        shutil.rmtree(self.root)
