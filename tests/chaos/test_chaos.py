import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.chaos import local
from tests.chaos.cancels import check_cancels, record_cancels
from tests.chaos.reckoning import reckon
from tests.chaos.rig import Rig
from tests.chaos.storm import storm
from tests.user import until


def test_chains_with_retries_outlive_daemon_after_daemon(tmp_path):
    figures = local.chains(tmp_path, kills=15)
    assert figures["attempts run"] > figures["tasks"] > 0


def test_a_packed_sweep_outlives_its_lanes_allocations_and_daemon(tmp_path):
    figures = local.packed(tmp_path, tasks=400)
    assert figures["states"] == {"succeeded": 400}
    assert figures["attempts that a fault ended"] > 0


def test_of_daemons_started_at_once_one_serves(tmp_path):
    with Rig(tmp_path, local.CONFIG) as rig:
        daemons = [rig.start("daemon", "run", stderr=subprocess.DEVNULL) for _ in range(3)]
        rig.submit_many([rig.task(failures=n % 2) for n in range(20)], "--retries", 1)
        until(lambda: sum(daemon.poll() is None for daemon in daemons) <= 1)
        rig.finish()
        assert reckon(rig)["attempts run"] == 30
    for daemon in daemons:
        daemon.communicate()


def test_commands_work_beside_a_frozen_daemon_which_wakes_to_no_harm(tmp_path):
    with Rig(tmp_path, local.CONFIG) as rig:
        first = rig.submit("--retries", 1, failures=1, seconds=0.5)
        second = rig.submit(after=first)
        with rig.frozen("daemon", until(rig.daemon_pid)):
            third = rig.submit()
            until(lambda: f"end {third} 1 0" in rig.tally.read_text())
        assert rig.orch("wait", first, second, third).returncode == 0
        rig.finish()
        assert reckon(rig)["attempts run"] == 4


def test_a_frozen_daemon_that_lost_its_lease_wakes_beside_its_successor_and_leaves(tmp_path):
    with Rig(tmp_path, local.CONFIG) as rig:
        first = rig.start("daemon", "run", stderr=subprocess.DEVNULL)
        until(rig.daemon_pid)
        rig.submit_many([rig.task(failures=1, seconds=0.3)] * 6, "--retries", 1)
        with rig.frozen("daemon", first.pid):
            os.unlink(f"{rig.home.path}/daemon/lease")  # as a file server drops the locks of a silent host
            second = rig.start("daemon", "run", stderr=subprocess.DEVNULL)
            until(lambda: rig.daemon_pid() == second.pid)
            rig.submit("--retries", 1, failures=1)
        first.communicate(timeout=90)
        assert rig.daemon_pid() == second.pid
        rig.finish()
        assert reckon(rig)["attempts run"] == 14
    second.communicate()


def test_copies_of_one_job_file_run_the_command_once_thanks_to_the_claim(tmp_path):
    with Rig(tmp_path, local.CONFIG) as rig:
        job_id = rig.submit(seconds=0.5)
        workspace = rig.record(job_id)["workspace"]
        (script,) = (name for name in os.listdir(workspace) if name.startswith("job-"))
        until(rig.tally.read_text)
        copies = [subprocess.Popen(["/bin/sh", f"{workspace}/{script}"]) for _ in range(5)]
        assert [copy.wait() for copy in copies] == [0] * 5
        rig.finish()
        assert reckon(rig)["attempts run"] == 1
        without_claim = tmp_path / "mutant.sh"
        without_claim.write_text(Path(workspace, script).read_text().replace("set -C", ":"))
        subprocess.run(["/bin/sh", without_claim], check=True)
        with pytest.raises(AssertionError, match="ran twice"):
            reckon(rig)


_UNREACHABLE = "echo 'error: Unable to contact slurm controller (connect failure)' >&2; exit 1"
_FULL = (
    "echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit' >&2; echo 'sbatch: error: Batch job submission failed: "
    "Job violates accounting/QOS policy (job submit limit, user'\\''s size and/or time limits)' >&2; exit 1"
)
TROUBLES = {
    "outage": {"sbatch": _UNREACHABLE, "squeue": _UNREACHABLE},
    "hung squeue": {"squeue": "exec sleep 60"},
    "full queue": {"sbatch": _FULL},
    "lost reply": {"sbatch": '"$real" "$@" >/dev/null; exec sleep 60'},
    "repeated submission": {"sbatch": '"$real" "$@" >/dev/null; sleep 0.5; exec "$real" "$@"'},
}


@pytest.mark.needs("slurm")
@pytest.mark.parametrize("trouble", TROUBLES)
def test_trouble_with_the_scheduler_ends_no_job_and_uses_no_retry(tmp_path, trouble):
    config = '[backends.slurm]\nstatus_interval = "1s"\ngrace = "1s"\ncommand_timeout = "2s"\n'
    flag, hits, shims = tmp_path / "trouble", tmp_path / "hits", tmp_path / "bin"
    shims.mkdir()
    hits.touch()
    for name, misdeed in TROUBLES[trouble].items():
        lines = f"real={shutil.which(name)}", f"if [ -e '{flag}' ]; then echo >>'{hits}'; {misdeed}; fi"
        (shims / name).write_text("\n".join(["#!/bin/sh", *lines, 'exec "$real" "$@"\n']))
        (shims / name).chmod(0o755)
    with Rig(tmp_path, config) as rig:
        rig.env["PATH"] = f"{shims}:{rig.env['PATH']}"
        rig.submit("-b", "slurm", "--retries", 1, seconds=5)
        flag.touch()
        for _ in range(2):
            rig.submit("-b", "slurm", "--retries", 1, seconds=4)
        until(lambda: len(hits.read_text()) >= 2)
        flag.unlink()
        rig.finish()
        figures = reckon(rig)
    assert (figures["states"], figures["attempts run"]) == ({"succeeded": 3}, 3)


@pytest.mark.needs("slurm")
def test_the_storms_record_of_cancels_shows_a_stray_one(tmp_path):
    with Rig(tmp_path) as rig:
        record_cancels(rig)
        unwanted, bystander = rig.submit_many([rig.task()] * 2, "-b", "slurm", "--directive=--hold")
        rig.cancelled.add(unwanted)
        rig.orch("cancel", unwanted)
        until(lambda: check_cancels(rig) == 1)
        subprocess.run(["scancel", rig.record(bystander)["native_id"]], env=rig.env, check=True)
        with pytest.raises(AssertionError, match="not to be cancelled"):
            check_cancels(rig)


@pytest.mark.needs("slurm", "ssh", "nonotify", "root")
@pytest.mark.timeout(600)  # Slurm may sit on a job for minutes after its controller was killed
def test_a_short_storm():
    # Sockets' paths must be short, which pytest's own directories are not.
    with tempfile.TemporaryDirectory(prefix="orch-chaos-") as directory:
        assert storm(directory, jobs=100, pause=5)["jobs"] >= 100
