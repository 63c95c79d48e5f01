"""A cancelled sweep whose elements the scheduler starts all the same."""

import subprocess

from tests.user import until


def test_no_task_runs_after_its_sweep_was_cancelled_and_one_that_came_first_keeps_its_result(user, slurm):
    sweep = user.submit("--array", "0-649", "--", "touch", "ran.{index}")
    script = (slurm.directory / "jobs" / "100").readlink()

    def start(index):
        env = {"SLURM_JOB_ID": f"{1000 + index}", "SLURM_ARRAY_JOB_ID": "100", "SLURM_ARRAY_TASK_ID": f"{index}"}
        subprocess.run(["sh", script], env=env, check=True)

    # This one keeps the launch's files in place, as it has not ended.
    (claim := script.parent / f".claim.{script.parent.name}.251").write_text("started 100_251 node7\n")
    (script.parent / "gate.1").touch()
    start(450)
    until(lambda: user.show(sweep)["counts"] == {"queued": 648, "running": 1, "succeeded": 1})
    slurm.before("scancel", "exit 0")
    cancel = user.spawn("cancel", sweep)
    until(lambda: user.show(sweep)["counts"] == {"cancelled": 648, "running": 1, "succeeded": 1})
    for index in (0, 199, 200, 399, 400, 451, 600, 649):
        start(index)
    assert [path.name for path in user.cwd.glob("ran.*")] == ["ran.450"]
    assert len(list(script.parent.glob(".claim.*"))) < 410  # those of the two blocks that had been entered
    claim.with_name(f"{claim.name}.end").write_text("143 stopped 0 0\n")
    assert cancel.wait() == 0
    user("wait", sweep, code=1)
    assert user.show(sweep)["counts"] == {"cancelled": 649, "succeeded": 1}
