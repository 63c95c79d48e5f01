"""A launch's files are removed inside the daemon, so no shortage there may end it."""

import subprocess
import sys

import pytest

PROGRAM = """
import os, resource, shutil, threading
import anyio
from orchestrator.system.removal import remove_tree

async def main():
    {}
    await remove_tree("link")
    assert len(os.listdir("launch")) == 1200
    await remove_tree("launch")

anyio.run(main, backend="trio")
"""
SHORTAGES = {
    "descriptors": "resource.setrlimit(resource.RLIMIT_NOFILE, [len(os.listdir('/proc/self/fd')) + 2] * 2)",
    "threads": "threading.stack_size(2**60)",
}


@pytest.mark.parametrize("shortage", SHORTAGES)
def test_removal_follows_no_link_and_bears_a_shortage(tmp_path, shortage):
    launch = tmp_path / "launch"
    launch.mkdir()
    for number in range(1200):
        (launch / str(number)).touch()
    (tmp_path / "link").symlink_to(launch)
    subprocess.run([sys.executable, "-c", PROGRAM.format(SHORTAGES[shortage])], cwd=tmp_path, check=True)
    assert not launch.exists()
