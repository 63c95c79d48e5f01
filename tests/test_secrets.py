"""A secret in the environment reaches the job, and nothing that is shown, logged or readable by others."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from tests.gria.portal import WAITS, Portal, exit_code
from tests.sites import on
from tests.user import until

CALLED = {"local": (), "slurm": ("sbatch",), "pbs": ("qsub",), "ssh": ("ssh",)}
SHOWN_TO_ALL = {"slurm": ["scontrol", "show", "job"], "pbs": ["qstat", "-f"]}


@pytest.fixture(autouse=True)
def careless_umask():
    before = os.umask(0)
    yield
    os.umask(before)


def _read(path):
    with suppress(OSError):
        return path.read_bytes() if path.is_file() else b""
    return b""


def _holders(secret, paths):
    return [path for path in paths if secret.encode() in _read(path)]


@on(*CALLED)
def test_a_secret_reaches_only_the_job_and_private_records(site):
    passed, withheld = os.urandom(12).hex(), os.urandom(12).hex()
    site.env |= {"PASSED": passed, "WITHHELD": withheld}
    site.env["HOME"] = str(site.directory)  # a prologue runs in a login shell, which reads the profile there
    portal = Portal(site).configure(daemon=True, pass_env=["PASSED"], prologue=["true"])
    for program in CALLED[site.kind]:  # these are gone too soon to be seen in /proc
        portal.intercept(program, f'echo "$@" >>{site.cwd}/calls; exec "$real" "$@"')
    script = f'echo "${{#PASSED}} ${{#WITHHELD}}" >lengths; {WAITS}; exit 1'
    workspace = portal.running("ws", script)
    job = site.submit("--", "sh", "-c", script)
    until((site.cwd / "running").exists)
    assert (workspace / "work/lengths").read_text() == "24 0\n"
    assert (site.cwd / "lengths").read_text() == "24 24\n"
    assert not _holders(passed, Path("/proc").glob("[0-9]*/cmdline"))
    shown = ""
    if listing := SHOWN_TO_ALL.get(site.kind):
        shown += subprocess.check_output([*listing, site.show(job)["native_id"]], env=site.env, text=True)

    for directory in (site.cwd, workspace / "work"):
        (directory / "gate").touch()
    assert exit_code(workspace) == 1
    for command in (["wait", job], ["show", job], ["events"], ["submit", "--dry-run", "--", "true"]):
        done = site(*command, code=1 if command[0] == "wait" else 0)
        shown += done.stdout + done.stderr
    if site.kind == "local":
        site("report", "-o", "report.html")
    assert passed not in shown + portal.check(workspace).stdout

    assert not _holders(withheld, workspace.rglob("*"))
    holders = _holders(passed, [*site.home.rglob("*"), *site.cwd.rglob("*")])
    assert workspace / ".orch.env" in holders
    for path in holders:
        is_journal = path.is_relative_to(site.home / "active") or path.is_relative_to(site.home / "settled")
        assert is_journal or path.name == ".orch.env"
        with suppress(FileNotFoundError):  # a journal moves when its job is settled
            assert not path.stat().st_mode & 0o077, path
    assert not site.home.stat().st_mode & 0o077
