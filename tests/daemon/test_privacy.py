"""Another user of the machine, played by `nobody`, against a home that the test makes."""

import os
import shutil
import socket
import stat
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.daemon.doors import PATIENCE, Operator, gated

NOBODY = 65534


@pytest.fixture
def exposed():
    """A careless user: anybody may enter the directory around their home, and their umask hides nothing."""
    directory = Path(tempfile.mkdtemp(prefix="orch-privacy-", dir="/tmp"))
    directory.chmod(0o755)
    before = os.umask(0)
    user = Operator(directory)
    user.home.mkdir(0o777)
    user.env["SECRET"] = "swordfish"
    yield user
    user.close()
    os.umask(before)
    shutil.rmtree(directory)


def as_nobody(*argv):
    return subprocess.run(argv, user=NOBODY, group=NOBODY, extra_groups=[], capture_output=True, check=False)


@contextmanager
def being_nobody():
    os.seteuid(NOBODY)
    try:
        yield
    finally:
        os.seteuid(0)


def of_each(look, paths):
    """The daemon moves and closes files meanwhile."""
    found = {}
    for path in paths:
        with suppress(FileNotFoundError):
            found[path] = look(path)
    return found


def test_the_state_is_private_whatever_the_umask(exposed):
    exposed("wait", exposed.submit("--array", "0-1", "--", "true"))
    exposed.submit("--", *gated())
    paths = [
        exposed.home,
        *(path for path in exposed.home.rglob("*") if not path.is_relative_to(exposed.home / "work")),
    ]
    assert any(path.is_socket() for path in paths)
    statuses = of_each(os.lstat, [*paths, exposed.home / "work"])
    assert [path for path, status in statuses.items() if stat.S_IMODE(status.st_mode) & 0o077] == []
    descriptors = set(of_each(os.readlink, Path(f"/proc/{exposed.status()['pid']}/fd").iterdir()).values())
    tables = [Path(f"/proc/net/{name}") for name in ("tcp", "tcp6")]
    ports = {
        f"socket:[{row.split()[9]}]" for table in tables if table.exists() for row in table.read_text().splitlines()
    }
    assert not descriptors & ports


@pytest.mark.needs("root")
def test_another_user_can_neither_read_the_state_nor_use_the_socket(exposed):
    job = exposed.submit("--", *gated())
    journal, [path] = exposed.home / "active" / job, exposed.home.glob("daemon/*.sock")
    assert "swordfish" in journal.read_text()
    assert as_nobody("cat", exposed.config).returncode == 0
    for argv in (["ls", exposed.home], ["cat", journal], ["touch", exposed.home / "active" / "9"]):
        assert b"Permission denied" in as_nobody("env", "LC_ALL=C", *argv).stderr
    with socket.socket(socket.AF_UNIX) as stranger, being_nobody(), pytest.raises(PermissionError):
        stranger.connect(str(path))
    # Even if its owner opens the way, the daemon checks who calls.
    for each in (exposed.home, path.parent, path):
        each.chmod(0o777)
    with socket.socket(socket.AF_UNIX) as stranger, socket.socket(socket.AF_UNIX) as owner:
        with being_nobody():
            stranger.connect(str(path))
        stranger.settimeout(PATIENCE)
        assert stranger.recv(100) == b""
        owner.connect(str(path))
        owner.sendall(b"{}\n")
        assert b"answered" in owner.recv(100)
    (exposed.cwd / "gate").touch()
    exposed("wait", job)
    assert stat.S_IMODE(exposed.home.stat().st_mode) == 0o700
