"""A cancelled sweep whose elements the scheduler starts all the same."""

import subprocess

import pytest

from tests.user import until


def start(script, element):
    env = {"SLURM_JOB_ID": f"{1000 + element}", "SLURM_ARRAY_JOB_ID": "100", "SLURM_ARRAY_TASK_ID": f"{element}"}
    subprocess.run(["sh", script], env=env, check=True)


def test_no_task_runs_after_its_sweep_was_cancelled_and_one_that_came_first_keeps_its_result(user, slurm):
    sweep = user.submit("--array", "0-649", "--", "touch", "ran.{index}")
    script = (slurm.directory / "jobs" / "100").readlink()
    # This one keeps the launch's files in place, as it has not ended.
    (claim := script.parent / f".claim.{script.parent.name}.251").write_text("started 100_251 node7\n")
    (script.parent / "gate.1").touch()
    start(script, 450)
    until(lambda: user.show(sweep)["counts"] == {"queued": 648, "running": 1, "succeeded": 1})
    slurm.before("scancel", "exit 0")
    cancel = user.spawn("cancel", sweep)
    until(lambda: user.show(sweep)["counts"] == {"cancelled": 648, "running": 1, "succeeded": 1})
    for index in (0, 199, 200, 399, 400, 451, 600, 649):
        start(script, index)
    assert [path.name for path in user.cwd.glob("ran.*")] == ["ran.450"]
    assert len(list(script.parent.glob(".claim.*"))) < 410  # those of the two blocks that had been entered
    claim.with_name(f"{claim.name}.end").write_text("143 stopped 0 0\n")
    assert cancel.wait() == 0
    user("wait", sweep, code=1)
    assert user.show(sweep)["counts"] == {"cancelled": 649, "succeeded": 1}


@pytest.mark.parametrize("daemon_is_up", [True, False])
def test_blocks_are_counted_within_an_array_that_begins_amid_its_sweep(user, slurm, daemon_is_up):
    first = user.submit("-b", "local", "--", "sleep", "100")
    sweep = user.submit("--array", "0-649", "--after-any", first, "--", "touch", "ran.{index}")
    user("cancel", *(f"{sweep}.{index}" for index in range(150)))
    user("cancel", first)
    until(lambda: user.show(sweep)["counts"].get("queued") == 500)
    script = (slurm.directory / "jobs" / "100").readlink()
    # The first block's last element has its claim, and has yet to say so.
    (script.parent / "gate.0").touch()
    (claim := script.parent / f".claim.{script.parent.name}.199").touch()
    if not daemon_is_up:
        user("daemon", "stop")
    slurm.before("scancel", "exit 0")
    cancel = user.spawn("cancel", sweep)
    until(lambda: user.show(sweep)["counts"].get("cancelled") == 649)
    assert user.show(f"{sweep}.349")["state"] == "queued"
    for element in (0, 198, 200, 399, 400, 499):
        start(script, element)
    assert not list(user.cwd.glob("ran.*"))
    assert len(list(script.parent.glob(".claim.*"))) < 210
    claim.with_name(f"{claim.name}.end").write_text("143 stopped 0 0\n")
    assert cancel.wait() == 0


def test_lanes_stop_at_a_closed_gate(user):
    script = "echo {index} >>ran; [ {index} -gt 0 ] || sleep 100"
    sweep = user.submit("--array", "0-999", "--pack", "1", "--lanes", "1", "--", "sh", "-c", script)
    until((user.cwd / "ran").exists)
    user("cancel", sweep)
    user("wait", sweep, code=1)
    assert user.show(sweep)["counts"] == {"cancelled": 1000}
    assert (user.cwd / "ran").read_text() == "0\n"
