import signal
import subprocess
import sys
from pathlib import Path

from tests.gria.portal import exit_code, has_no_job, runs
from tests.sites import on
from tests.user import held_until, until

SUBMIT = {"slurm": "sbatch", "pbs": "qsub"}


def _interrupt_at_every_step(site, number):
    """Returns the size of the lock after each interruption."""
    argv = [sys.executable, "-m", "tests.gria.crashing", str(int(number)), site.cwd]
    done = subprocess.run(argv, cwd=Path(__file__).parents[2], env=site.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    workspaces = list(site.cwd.iterdir())
    assert len(workspaces) > 20
    assert not any(exit_code(workspace) for workspace in workspaces)
    _await_all_copies(site)
    jobs = [record for record in site.records() if record["cause"] != "rejected"]
    assert sorted(Path(job["workspace"]) for job in jobs) == sorted(workspaces)
    for workspace in workspaces:
        assert runs(workspace) == 1
        assert (workspace / ".jobPID").read_text().strip()
        assert (workspace / ".job_submitted").read_text() == ""
    return [int(size) for size in done.stdout.split()]


def _await_all_copies(site):
    listing, ours = {
        "local": (["ps", "-Awwo", "args"], f"{site.cwd}/"),
        "slurm": (["squeue", "-ho", "%Z"], f"{site.cwd}/"),
        "pbs": (["qselect"], "."),
    }[site.kind]
    until(lambda: ours not in subprocess.check_output(listing, env=site.env, text=True))


@on("local", "slurm", "pbs")
def test_killed_at_any_step_and_repeated_it_runs_the_job_once(portal, site):
    assert any(_interrupt_at_every_step(site, signal.SIGKILL))


@on("local")
def test_terminated_at_any_step_it_leaves_the_lock_empty(portal, site):
    assert not any(_interrupt_at_every_step(site, signal.SIGTERM))


@on("slurm", "pbs")
def test_a_submission_that_outlives_start_job_cannot_run_beside_its_repeat(portal, site):
    here = site.cwd
    slow = f'mkdir {here}/called || exec "$real" "$@"; {held_until(here / "gate")}; "$real" "$@" && touch {here}/late'
    portal.intercept(SUBMIT[site.kind], slow)
    workspace = portal.workspace()
    with portal.begin(workspace) as first:
        try:
            until((here / "called").exists)
            assert "another startJob" in portal.start(workspace, code=1).stderr
            assert portal.check(workspace).stdout.startswith("state: submitting\n")
            assert (workspace / ".job_submitted").read_text() == f"{first.pid}\n"
        finally:
            first.kill()
    portal.start(workspace)
    (here / "gate").touch()
    until((here / "late").exists)
    _await_all_copies(site)
    assert (exit_code(workspace), runs(workspace)) == (0, 1)


@on("slurm")
def test_a_lost_reply_is_made_good_by_the_token(portal):
    complaint = "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation"
    portal.intercept("sbatch", f'"$real" "$@" >/dev/null; echo "{complaint}" >&2; exit 1')
    workspace = portal.workspace()
    portal.start(workspace)
    assert (exit_code(workspace), runs(workspace)) == (0, 1)
    assert (workspace / ".jobPID").read_text().strip().isdecimal()


@on("pbs")
def test_a_job_that_cannot_be_looked_up_is_a_failure_and_never_runs(portal, site):
    portal.intercept("qsub", f'"$real" -q closed "$@"; touch {site.standin}/down; kill -KILL $$')
    workspace = portal.workspace()
    assert "not submitted" in portal.start(workspace, code=1).stderr
    subprocess.run(["sh", *workspace.glob("job-*")], check=True)
    assert has_no_job(workspace)


@on("pbs")
def test_the_next_command_cleans_up_after_a_dead_start_job(portal, site):
    portal.intercept("qsub", f'mkdir {site.cwd}/called || exec "$real" "$@"; kill -KILL $PPID')
    workspace = portal.workspace()
    portal.start(workspace, code=-signal.SIGKILL)
    assert (workspace / ".job_submitted").read_text()
    assert portal.record(workspace)["cause"] == "rejected"
    assert has_no_job(workspace)
    portal.start(workspace)
    assert (exit_code(workspace), runs(workspace)) == (0, 1)


@on("local")
def test_callers_that_race_make_one_job(portal, site):
    workspace = portal.workspace()
    callers = [portal.begin(workspace) for _ in range(4)]
    assert 0 in [caller.wait() for caller in callers]
    assert (exit_code(workspace), runs(workspace), len(site.records())) == (0, 1, 1)
