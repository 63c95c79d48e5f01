"""An application can leave anything under the names of markers and logs."""

import json
import os
import shutil
import subprocess

import pytest

from tests.gria.portal import WAITS, Portal, exit_code
from tests.sites import on
from tests.user import until

PRIVATE = "42\nnot for the portal\n"
# Each runs in the workspace, for the name $n, which it finds free.
LEAVINGS = {
    "link": 'ln -s "$other" "$n"',
    "dangling link": 'ln -s "$other.new" "$n"',
    "pipe": 'mkfifo "$n"',
    "directory": 'mkdir -p "$n/full"',
    "huge": 'truncate -s 200G "$n"',
    "forged": 'printf "started $victim x\\n\\033]0;title\\007\\377" >"$n"; touch -d @99999999999999 "$n"',
    "pid": 'echo "$victim" >"$n"',
}
NAMES = (
    ".job_submitted .jobPID .app_wrapper_started .app_wrapper_exit_code .app_wrapper_ended .app_started .app_ended "
    ".stdout .stderr .orch.log .orch.job .attempts resources.xml .scheduler.* $claim $claim.end"
)


@pytest.fixture
def bystander():
    with subprocess.Popen(["sleep", "600"], start_new_session=True) as process:
        yield process
        process.kill()


def _application(leaving, other, victim):
    """Should a pipe be opened for reading, nothing will ever write to it."""
    return (
        f"other={other} victim={victim}; cd ..; until [ -e .jobPID ] && [ ! -s .job_submitted ]; do sleep 0.1; done\n"
        f'claim=$(echo .claim.*.0); for n in {NAMES}; do rm -rf "$n"; {leaving}; done; cd work; {WAITS}'
    )


def _assert_harmless(output):
    assert "not for the portal" not in output
    assert "\x1b" not in output
    assert len(output) < 2**20


@pytest.fixture
def littered(site, bystander):
    """Gives a function that starts a job for each leaving. Afterwards, sees that no harm was done."""
    other = site.cwd / "other"
    other.write_text(PRIVATE)

    def start(portal):
        workspaces = [portal.workspace(kind) for kind in LEAVINGS]
        for workspace in workspaces:
            portal.start(workspace, _application(LEAVINGS[workspace.name], other, bystander.pid))
        until(lambda: all((workspace / "work/running").exists() for workspace in workspaces))
        return workspaces

    yield start
    assert [record["state"] for record in site.records()] == ["cancelled"] * len(LEAVINGS)
    assert not any(exit_code(site.cwd / kind) in (0, 42) for kind in LEAVINGS)
    assert other.read_text() == PRIVATE
    assert not os.path.lexists(f"{other}.new")
    assert bystander.poll() is None
    shutil.rmtree(site.cwd / "huge")


@on("local")
def test_what_an_application_leaves_harms_no_portal_command(site, littered):
    portal = Portal(site).configure()
    for workspace in littered(portal):
        portal.start(workspace, code=None)
        _assert_harmless(portal.check(workspace).stdout)
        assert json.loads(portal.kill(workspace, "--json").stdout)["state"] == "cancelled", workspace


@on("local")
def test_what_an_application_leaves_harms_neither_orch_nor_the_daemon(site, littered):
    ids = {workspace.name: n for n, workspace in enumerate(littered(Portal(site).configure(daemon=True)), 1)}
    site("cancel", *ids.values())
    commands = [("logs", ids[kind]) for kind in ("link", "pipe")]
    commands += [("show", ids[kind]) for kind in ("link", "pipe", "huge", "forged")]
    for command in (*commands, ["ls"], ["events"], ["report", "-o", "report.html"]):
        done = site(*command)
        _assert_harmless(done.stdout + done.stderr)
    _assert_harmless((site.cwd / "report.html").read_text())


@on("local")
def test_nothing_is_written_through_a_hard_link_or_run_in_a_linked_directory(site):
    portal = Portal(site).configure()
    other = site.cwd / "other"
    other.write_text(PRIVATE)
    workspace = portal.running()
    for name in (".job_submitted", ".orch.log", ".app_wrapper_ended"):
        (workspace / name).unlink(missing_ok=True)
        os.link(other, workspace / name)
    (workspace / "work").rename(workspace / "moved")
    (workspace / "work").symlink_to(site.cwd)
    reader = portal.script("reader", "cat other")
    assert "not a link" in portal.start(workspace, code=1).stderr
    assert portal.check(workspace, reader, code=2).stdout == portal.kill(workspace, reader).stdout == ""
    assert exit_code(workspace) == 143
    assert other.read_text() == PRIVATE


@on("slurm", "pbs")
def test_a_forged_id_cancels_no_other_job(site):
    portal = Portal(site).configure()
    honest, forger = portal.workspace("honest"), portal.running("forger")
    portal.start(honest, "true", "Queue=closed")
    victim = (honest / ".jobPID").read_text().strip()
    for name in (".jobPID", ".orch.job"):
        (forger / name).write_text((honest / name).read_text())
    next(forger.glob(".claim.*.0")).write_text(f"started {victim} node\n")
    portal.kill(forger)
    assert exit_code(forger) != 0
    listing = ["squeue", "-ho", "%i"] if site.kind == "slurm" else ["qselect"]
    assert victim in subprocess.check_output(listing, env=site.env, text=True).split()
    assert portal.record(honest)["state"] == "queued"
