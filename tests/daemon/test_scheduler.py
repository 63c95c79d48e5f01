"""Sharing a real Slurm, and outliving its troubles."""

import subprocess

import pytest

from tests.daemon.doors import OK, gated, lines, most_at_once
from tests.user import is_alive, until

pytestmark = pytest.mark.needs("slurm")
ONCE = ["sh", "-c", "echo $ORCH_JOB_ID >>ran"]
FULL = "echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit' >&2; exit 1"


def test_one_query_an_interval_serves_all_jobs_commands_and_daemons(user, slurm):
    user.configure(type="slurm", status_interval="1h")
    api = user.api
    jobs = [api.submit(["true"], directive="--hold", time=f"{minutes}m") for minutes in (1, 2)]
    jobs.append(api.submit(["true"], directive="--hold", array=range(50)))
    until(slurm.queries)
    user("ls")
    user("daemon", "stop")
    user("show", jobs[0].id)
    user("daemon", "stop")
    user.add_config("[daemon]\nautostart = false")
    user("daemon", "run", "--once")
    user("wait", "--timeout", "1s", *(job.id for job in jobs), code=124)
    user("show", jobs[2].id)
    assert len(slurm.queries()) == 1


def test_max_queued_counts_jobs_and_tasks_together(user, slurm):
    user.configure(type="slurm", max_queued=3)
    api = user.api
    first, sweep = api.submit(gated()), api.submit(gated(), array=range(4))
    last = api.submit(["true"])
    assert (last.state, last.reason) == ("waiting", "It waits for room: it has max_queued = 3.")
    assert ["max_queued = 3" in task.reason for task in api.tasks(sweep, state="waiting")] == [True, True]
    user.open()
    assert user.ends(first, sweep, last) == [OK] * 3
    assert most_at_once(api, but=sweep.id) == 3


def test_a_full_queue_holds_jobs_back_and_uses_no_retry(user, slurm):
    slurm.fault("sbatch", FULL)
    api = user.api
    jobs = [api.get(user.submit("--", *ONCE)), *api.submit_many([ONCE] * 4)]
    for job in jobs:
        user.reaches(job, "waiting", "QOSMaxSubmitJobPerUserLimit")
    tries = len(slurm.calls("sbatch"))
    until(lambda: len(slurm.calls("sbatch")) > tries)
    # Now there is room for single jobs only.
    slurm.fault("sbatch", f'for file; do :; done; if grep -q "^#SBATCH --array" "$file"; then {FULL}; fi')
    assert user.ends(*jobs) == [OK] * 5
    assert sorted(lines(user.cwd / "ran")) == [job.id for job in jobs]
    assert "failed" not in {event.state for event in api.events()}


def test_an_outage_ends_no_job_and_calls_back_off(user, slurm):
    user.add_config(f'[daemon]\nmetrics_file = "{user.cwd}/orch.prom"')
    api = user.api
    ends, runs = api.submit(gated()), api.submit(gated("later"))
    held, dropped = api.submit(ONCE, directive="--hold"), api.submit(ONCE, directive="--hold")
    user.reaches(ends, "running")
    user.reaches(runs, "running")
    slurm.go_down()
    before = len(slurm.queries())
    until(lambda: user.log("backend.unreachable"))
    new = api.submit(ONCE)
    assert new.state in ("waiting", "submitting")
    assert "Unable to contact" in new.reason
    user.open()
    assert user.ends(ends) == [OK]
    until(lambda: len(slurm.queries()) > before + 3)
    # The second begins after the first has ended, and 2 and 4 intervals follow, however slow the machine.
    assert slurm.queries()[before + 3] - slurm.queries()[before] >= 6
    # Only now, as a cancel looks at the queue too.
    assert [job.state for job in api.cancel(dropped, timeout=1)] in (["cancelled"], ["queued"])
    assert [api.get(job).state for job in (runs, held)] == ["running", "queued"]
    until(lambda: 'orch_backend_up{backend="it"} 0.0' in lines(user.cwd / "orch.prom"))
    slurm.heal()
    user.open("later")
    subprocess.run(["scontrol", "release", held.native_id], check=True)
    assert user.ends(runs, held, new, dropped) == [OK, OK, OK, ("cancelled", None, 1)]
    assert sorted(lines(user.cwd / "ran")) == [held.id, new.id]
    until(lambda: not subprocess.run(["squeue", "-hj", dropped.native_id], capture_output=True, check=False).stdout)


def test_a_hung_squeue_is_killed_and_delays_nothing(user, slurm):
    user.configure(type="slurm", command_timeout="10s")
    slurm.fault("squeue", 'echo $$ >>"$0.pids"; exec sleep 600')
    api = user.api
    running = api.submit(gated())
    [pid] = until(lambda: lines(slurm.directory / "squeue.pids"))
    assert user.ends(api.submit(["true"]), api.submit(["true"], backend="local")) == [OK, OK]
    until(lambda: len(lines(slurm.directory / "squeue.pids")) > 1)
    assert not is_alive(pid)
    assert api.get(running).state == "running"
    user("daemon", "stop")
    assert not any(map(is_alive, lines(slurm.directory / "squeue.pids")))
    user.open()
    assert user.ends(running) == [OK]
