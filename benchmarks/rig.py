"""Installs the peers, starts a cluster of our own, and runs one case."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[1]
TESTBED = ROOT / "tests" / "testbed" / "testbed"
PEERS = {
    "psij": ["psij-python"],
    "submitit": ["submitit"],
    "parsl": ["parsl"],
    "hyperqueue": ["hyperqueue"],
    "ert": ["ert", "setuptools<80"],  # its dependencies import pkg_resources
}
_OLDER_PYTHON = {"ert": "python3.14", "parsl": "python3.14"}  # these do not run on 3.15


def _venv(tool: str) -> Path:
    return ROOT / "benchmarks" / ".peers" / (tool if tool in PEERS else "orch")


def _pip_install(venv: Path, *requirements: str | Path) -> None:
    if not venv.exists():
        subprocess.run([_OLDER_PYTHON.get(venv.name, sys.executable), "-m", "venv", venv], check=True)
    subprocess.run([venv / "bin" / "pip", "install", "--quiet", "psutil", *requirements], check=True)
    (venv / "installed").touch()


def install(peers: list[str]) -> None:
    """All that needs the network: the peers, Orch as users install it, and the testbed's packages."""
    for tool in peers:
        if not (_venv(tool) / "installed").exists():
            print(f"installing {tool}", file=sys.stderr)
            _pip_install(_venv(tool), *PEERS[tool])
    _pip_install(_venv("orch"), "--constraint", ROOT / "constraints.txt", ROOT)
    with cluster():
        pass


@cache
def version(tool: str) -> str:
    code = f"import importlib.metadata as m; print(m.version({PEERS[tool][0]!r}))"
    return subprocess.check_output([_venv(tool) / "bin" / "python", "-c", code], text=True).strip()


@contextmanager
def cluster() -> Iterator[None]:
    """A fresh Slurm, so that no case pays for the jobs of another. Its node has its own view of the file stand-in."""
    with tempfile.TemporaryDirectory(prefix="orch-cluster-") as directory:
        os.environ.update(TESTBED_DIR=directory, TESTBED_PORT="17900")  # clear of a testbed that may be up
        up = """
            "$0" up nonotify && eval "$("$0" env nonotify slurm)" &&
              unshare --mount sh -c 'mount --bind "$TESTBED_FS_NODE" "$TESTBED_FS_LOGIN" && "$0" up slurm' "$0" &&
              env -0
        """
        try:
            listing = subprocess.run(["bash", "-c", up, TESTBED], check=True, capture_output=True, text=True).stdout
            os.environ.update(entry.split("=", 1) for entry in listing.split("\0") if entry)
            # A controller that has just started takes seconds over its first job.
            subprocess.run(["srun", "--quiet", "true"], check=True)
            time.sleep(2)
            yield
        finally:
            subprocess.run([TESTBED, "down", "slurm", "nonotify"], check=True)


def measure(case: str) -> dict[str, float]:
    """`case` is a tool, a function of its module, and that function's arguments."""
    tool, *arguments = case.split()
    programs = _venv(tool) / "bin"
    with cluster():
        env = {name: value for name, value in os.environ.items() if not name.startswith(("ORCH_", "PYTHON"))}
        env |= {"PATH": f"{programs}:{env['PATH']}", "TQDM_DISABLE": "1"}
        argv = [programs / "python", "-m", f"benchmarks.cases.{tool}", *arguments]
        output = subprocess.run(argv, cwd=ROOT, env=env, check=True, stdout=subprocess.PIPE, timeout=900).stdout
    result: dict[str, float] = json.loads(output.splitlines()[-1])
    return result
