"""What one scheduler or another does in its own way."""

import os
import subprocess
import tempfile

import pytest

from tests.field.puppet import wrap
from tests.sites import on, outcome, output, submit_jobs
from tests.user import held_until, until

# The testbed's Slurm keeps no accounts, so its memory of ended jobs is moved from squeue to this.
SACCT = r"""
for jobs; do :; done
for job in $(echo "$jobs" | tr , ' '); do
  scontrol -o show job "$job" |
    sed -E 's/^JobId=(\S+) JobName=(\S+) .* JobState=(\S+) .* ExitCode=(\S+) .*/\1|\3|\4|\2/'
done
"""


def id_once_running(site, job):
    return until(lambda: (record := site.show(job))["state"] == "running" and record["native_id"])


@on("slurm")
def test_slurms_accounting_explains_jobs_that_its_queue_has_forgotten(site):
    wrap(site, "squeue", 'real "$@" --states=pending,running,completing')
    wrap(site, "sacct", SACCT)
    killed, removed = site.submit("--", "sh", "-c", "kill -KILL $PPID"), site.submit(*site.held, "--", "true")
    subprocess.run(["scancel", site.show(removed)["native_id"]], check=True)
    assert outcome(site.finished(killed)) == ("failed", "signal", 137)
    assert outcome(site.finished(removed)) == ("cancelled", None, None)


@on("slurm", "pbs", "lsf", "condor")
def test_a_job_that_somebody_else_removes_is_cancelled_and_not_retried(site):
    job = site.submit("--retries", "3", "--", "sleep", "100")
    remove = {"slurm": "scancel", "pbs": "qdel", "lsf": "bkill", "condor": "condor_rm"}[site.kind]
    subprocess.run([remove, id_once_running(site, job)], env=site.env, check=True)
    record = site.finished(job)
    assert (record["state"], record["attempt"]) == ("cancelled", 1)


@on("sge")
def test_somebody_elses_qdel_on_grid_engine_shows_only_as_a_kill(site):
    site.configure(grace="10s")
    job = site.submit("--", "sleep", "100")
    subprocess.run(["qdel", id_once_running(site, job)], check=True)
    assert outcome(site.finished(job)) == ("failed", "signal", 137)


@on("lsf")
def test_lsfs_own_time_limit_is_a_timeout_though_it_comes_as_usr2(site):
    (site.standin / "hurried").touch()
    (site.standin / "late-report").touch()
    site.configure(grace="1h")
    limited = {"directive": "-W 3"}
    records = site.run_all(
        dies={"command": ["sleep", "100"], **limited},
        leaves={"command": ["sh", "-c", "trap 'exit 0' USR2; sleep 100 & wait"], **limited},
        own_doing={"command": ["sh", "-c", "kill -USR2 $$"]},
    )
    assert [record["cause"] for record in records.values()] == ["timeout", "timeout", "signal"]


@on("lsf")
def test_a_suspended_or_unreachable_lsf_job_is_not_submitted_again(site):
    state = site.cwd / "state"
    state.write_text("RUN")
    wrap(site, "bjobs", f'real "$@" | sed "s/|RUN|/|$(cat {state})|/"')
    job = site.submit("--retries", "3", "--shell", held_until("gate"))
    for name in ("SSUSP", "UNKWN"):
        state.write_text(name)
        until(lambda name=name: name in (site.show(job)["reason"] or ""))
    (site.cwd / "gate").touch()
    record = site.finished(job)
    assert (record["state"], record["attempt"]) == ("succeeded", 1)


@on("torque")
def test_a_torque_elements_own_log_is_read(site):
    (site.standin / "no-history").touch()
    sweep = site.submit("--array", "0-1", "--directive=-l walltime=3", "--", "sleep", "100")
    site("wait", sweep, code=1)
    assert [task["cause"] for task in site.records(sweep)] == ["timeout"] * 2


@on("sge")
def test_grid_engines_error_state_fails_the_job_and_frees_the_queue(site):
    record = site.finished(site.submit("--directive=-i /nonexistent/input", "--", "true"))
    assert outcome(record) == ("failed", "rejected", None)
    assert "/nonexistent/input" in record["reason"]
    until(lambda: not site.listed([record]))


@on("sge")
def test_grid_engines_kill_is_forestalled_so_that_the_command_can_tidy_up(site):
    wrap(site, "qacct", "exit 1")
    tidy = {"command": ["sh", "-c", "trap 'echo tidy; exit 1' TERM; echo >>up; sleep 100 & wait"]}
    slow, unwanted = submit_jobs(site, [tidy | {"time": "24s"}, tidy])
    until(lambda: (site.cwd / "up").exists() and (site.cwd / "up").read_text() == "\n\n")
    site("cancel", unwanted)
    ends = [(record["state"], record["cause"], output(record)) for record in map(site.finished, (slow, unwanted))]
    assert ends == [("failed", "timeout", b"tidy\n"), ("cancelled", None, b"tidy\n")]


@on("condor")
def test_a_condor_hold_is_shown_and_may_be_released(site):
    job = site.submit(*site.held, "--", "true")
    record = until(lambda: "held: submitted on hold" in (record := site.show(job))["reason"] and record)
    subprocess.run(["condor_release", record["native_id"]], check=True)
    site("wait", job)


@pytest.mark.needs("nonotify")
def test_an_end_is_noticed_where_writes_raise_no_event(user, slurm):
    login, node = os.environ["TESTBED_FS_LOGIN"], os.environ["TESTBED_FS_NODE"]
    with tempfile.TemporaryDirectory(dir=login, ignore_cleanup_errors=True) as root:
        slurm.configure(workspace_root=root, status_interval="1h")
        job = slurm.submit("--", "echo", "far")
        subprocess.run(["sh"], input=job.script.read_text().replace(login, node), text=True, check=True)
        user("wait", "--timeout", "60s", job.id)
        assert user("logs", job.id).stdout == "far\n"
