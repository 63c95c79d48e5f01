"""What all tests share: the `user`, and the testbed's parts, for which a test asks with `needs`."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.user import User

pytest_plugins = ["tests.sites"]

TESTBED = Path(__file__).parent / "testbed" / "testbed"
PARTS = ("slurm", "ssh", "sge", "condor", "nonotify")
PROGRAMS = ("chromium", "fish", "jq", "zsh")
_HOW = {"root": "root"} | {name: f"{name} on PATH" for name in PROGRAMS}
_present = set()


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test whose needs are not met")


def pytest_configure(config):
    config.addinivalue_line("markers", f"needs(*names): any of {', '.join((*PARTS, *_HOW))}")
    _present.update(filter(shutil.which, PROGRAMS))
    if os.geteuid() == 0:  # the testbed is root's
        _present.update(("root", *join_testbed()))


def join_testbed():
    """Points this process at the parts that are up, and names them. A real scheduler of this machine is left alone."""
    up = [part for part in PARTS if Path(os.environ.get("TESTBED_DIR", "/var/tmp/testbed"), part).is_dir()]
    if up:
        script = 'eval "$("$0" env "$@")" && env -0'
        listing = subprocess.run(["bash", "-c", script, TESTBED, *up], capture_output=True, text=True, check=True)
        os.environ.update(entry.split("=", 1) for entry in listing.stdout.split("\0") if entry)
    return up


def pytest_runtest_setup(item):
    for name in (name for mark in item.iter_markers("needs") for name in mark.args):
        if name not in _present:
            give_up = pytest.fail if item.config.getoption("--no-skips") else pytest.skip
            give_up(f"needs {_HOW.get(name, f'{name}: as root, tests/testbed/testbed up {name}')}")


@pytest.fixture
def user(tmp_path):
    user = User(tmp_path)
    yield user
    user.close()
