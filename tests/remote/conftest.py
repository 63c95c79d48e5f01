import shutil
import tempfile
from pathlib import Path

import pytest

from tests.remote.lab import Server


@pytest.fixture(scope="session")
def own_sshd():
    server = Server()
    yield server
    server.close()


@pytest.fixture
def sshd(own_sshd):
    yield own_sshd
    own_sshd.start()
    for path in own_sshd.home.glob(".bash*"):
        path.unlink()


@pytest.fixture
def far():
    """A directory for `remote_root`. The user of `chatty` can write there, but cannot read the test's own files."""
    path = Path(tempfile.mkdtemp(prefix="orch-far-"))
    path.chmod(0o777)
    yield path
    shutil.rmtree(path, ignore_errors=True)


@pytest.fixture
def over_ssh(sshd, user):
    """Gives the user a back end on the test's sshd: a pool, unless it has a type."""

    def configure(**profile):
        user.configure(**{"type": "ssh", "ssh_options": ["-F", sshd.config, "-oConnectTimeout=60"]} | profile)

    return configure
