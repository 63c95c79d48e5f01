"""Nodes that are not like this machine."""

import signal
import subprocess

import pytest

from tests.field.puppet import Job
from tests.sites import outcome, output, submit_jobs
from tests.user import is_alive, until


@pytest.mark.parametrize("node", ["bash as sh", "no ps"])
def test_the_job_file_works_on_a_node_with(user, slurm, node):
    user.env["HOME"] = str(user.cwd)
    jobs = [
        {"shell": "echo $A; exit 3", "setup": "export A=set", "time": "1h"},
        {"command": ["no-such-program"]},
        {"shell": "setsid sleep 100 & echo $!; wait", "time": "3s"},
        {"shell": "trap 'echo saved; kill $!; exit 0' USR1; sleep 100 & wait", "time": "120s", "signal": "USR1@117s"},
        {"shell": "trap 'kill $!; exit 5' USR2; sleep 100 & touch up; wait", "time": "2h"},
        {"command": ["sh", "-c", "kill -INT $$"], "time": "3h"},
    ]
    submit_jobs(user, jobs)
    processes = []
    for job in (Job(slurm, record) for record in user.records()):
        if node == "no ps":
            job.alter("command -p ps ", "command -p no-ps ")
        processes.append(job.start("bash" if node == "bash as sh" else "sh"))
    until((user.cwd / "up").exists)
    processes[4].send_signal(signal.SIGUSR2)
    assert [process.wait() for process in processes] == [3, 127, 143, 0, 5, 130]
    user("wait", *"123456", code=1)
    records = user.records()
    assert [outcome(record)[1] for record in records] == ["exit", "exit", "timeout", None, "exit", "signal"]
    assert (output(records[0]), output(records[3])) == (b"set\n", b"saved\n")
    assert not is_alive(int(output(records[2])))


def test_a_kill_by_the_kernel_counts_if_the_cgroup_is_the_jobs_own(user, slurm):
    cases = [  # the job file's cgroup, where the kill is counted, and the cause
        ("4:memory:/job_{}/step_batch", "memory/job_{}/step_batch/memory.oom_control", "out_of_memory"),
        ("0::/job_{}/step_batch", "job_{}/memory.events", "out_of_memory"),
        ("0::/shared", "shared/memory.events", None),
    ]
    jobs = slurm.submit_all(len(cases), "echo oom_kill 3 >$(cat $ORCH_WORKSPACE/counter)")
    for job, (membership, counter, _) in zip(jobs, cases, strict=True):
        root = user.cwd / job.number
        counter = root / counter.format(job.number)
        for path in (counter, root / membership.format(job.number).partition(":/")[2] / "memory.events"):
            if path.name == counter.name:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text("oom_kill 2\n")
        (root / "self").write_text(f"{membership.format(job.number)}\n")
        (job.workspace / "counter").write_text(str(counter))
        job.alter("/proc/self/cgroup", f"{root}/self")
        job.alter("/sys/fs/cgroup", str(root))
        job.run()
    assert [user.finished(job.id)["cause"] for job in jobs] == [cause for _, _, cause in cases]


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_an_exit_code_survives_a_signal_that_comes_in_the_same_instant(user, slurm, shell):
    # The job file leads the session, and its clock ticks by ALRM.
    last_act = "read -r _ _ _ _ _ leader _ </proc/$$/stat; kill -ALRM $leader; exit $0"
    sweep = user.submit("--array", "0-29", "--", "sh", "-c", last_act, "{index}")
    script = (slurm.directory / "jobs" / "100").readlink()
    for index in range(30):
        env = {"SLURM_ARRAY_JOB_ID": "100", "SLURM_ARRAY_TASK_ID": str(index)}
        subprocess.run(["sh", script], executable=shell, env=env, start_new_session=True, timeout=30)
    user("wait", "--timeout", "60s", sweep, code=1)
    assert [task["exit_code"] for task in user.records(sweep)] == list(range(30))
