"""A launch's files are removed inside the daemon, so no shortage there may end it."""

import subprocess
import sys

SHORT_OF_DESCRIPTORS = """
import os, resource, shutil, sys
import anyio
from orchestrator.system.removal import remove_tree

async def main():
    await remove_tree("link")
    assert len(os.listdir("launch")) == 1200
    spare = len(os.listdir("/proc/self/fd")) + 2
    resource.setrlimit(resource.RLIMIT_NOFILE, (spare, spare))
    await remove_tree("launch")

anyio.run(main, backend="trio")
"""


def test_removal_follows_no_link_and_bears_a_shortage_of_descriptors(tmp_path):
    launch = tmp_path / "launch"
    launch.mkdir()
    for number in range(1200):
        (launch / str(number)).touch()
    (tmp_path / "link").symlink_to(launch)
    subprocess.run([sys.executable, "-c", SHORT_OF_DESCRIPTORS], cwd=tmp_path, check=True)
    assert not launch.exists()
