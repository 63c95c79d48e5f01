"""Jobs that are killed, requeued or retried."""

import os
import signal
import subprocess

from tests.field.puppet import Job
from tests.user import held_until, until

NOTICE = "slurmstepd: error: *** JOB 100 ON node7 CANCELLED AT 2026-01-02T03:04:05{} ***"


def started(job):
    process = job.start()
    until(lambda: (job.workspace / ".stdout").exists() and (job.workspace / ".stdout").read_text())
    return process


def kill_outright(process):
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def next_attempt(user, slurm, job):
    return Job(slurm, until(lambda: (record := user.show(job.id))["native_id"] not in (None, job.number) and record))


def first_attempts(user):
    """Waits for each job's first cause, or its last state if it has none. A mishap is tried again."""

    def ends():
        found = [r["cause"] or ("retried" if r["attempt"] > 1 else r["state"]) for r in user.records()]
        return not {"queued", "running"} & set(found) and found

    return until(ends)


def test_a_job_that_is_killed_outright_fails_with_the_schedulers_reason(user, slurm):
    slurm.configure(grace="1s")
    endings = {
        ("OUT_OF_MEMORY", "0:125"): "out_of_memory",
        ("TIMEOUT", "0:0"): "timeout",
        ("NODE_FAIL", "1:0"): "retried",
        ("PREEMPTED", "0:0"): "retried",
        ("CANCELLED by 0", "0:15"): "cancelled",
        ("FAILED", "0:9"): "signal",
        ("COMPLETED", "0:0"): "lost",
    }
    for job, ending in zip(slurm.submit_all(len(endings), "echo up; sleep 100"), endings, strict=True):
        kill_outright(started(job))
        job.account(*ending)
        job.forget()
    assert first_attempts(user) == list(endings.values())


def test_an_exit_of_0_after_the_schedulers_term_is_no_success(user, slurm):
    notices = {" DUE TO TIME LIMIT": "timeout", " DUE TO PREEMPTION": "retried", "": "cancelled"}
    jobs = slurm.submit_all(len(notices), "trap 'exit 0' EXIT TERM; echo up; sleep 100 & wait")
    for job, notice in zip(jobs, notices, strict=True):
        process = started(job)
        job.log(NOTICE.format(notice))
        process.terminate()
        assert process.wait() == 143
    assert first_attempts(user) == list(notices.values())


def test_a_worker_that_ran_out_of_memory_fails_a_job_whose_parent_exits_0(user, slurm):
    by_log, by_queue = slurm.submit_all(2)
    by_log.log("slurmstepd: error: Detected 1 oom-kill event(s) in StepId=100.0 cgroup.")
    by_log.run()
    user("daemon", "stop")
    by_queue.run()
    end_arrives = by_queue.hide(".claim.*.end", ".app_wrapper_e*")
    by_queue.list_as("OUT_OF_MEMORY", "OutOfMemory")
    user("wait", by_log.id, by_queue.id, code=1)
    end_arrives()
    assert [record["cause"] for record in user.records()] == ["out_of_memory"] * 2
    assert (by_log.workspace / ".app_wrapper_exit_code").read_text() == "137\n"


def test_a_stale_listing_takes_no_job_back(user, slurm):
    ended, running = slurm.submit("--", "false"), slurm.submit("--shell", f"echo up; {held_until('gate')}")
    ended.list_as("RUNNING")
    ended.run()
    process = started(running)
    slurm.after_queries()
    assert [(record["state"], record["attempt"]) for record in user.records()] == [("failed", 1), ("running", 1)]
    (user.cwd / "gate").touch()
    process.wait()


def test_a_requeued_job_runs_nothing_twice_and_gets_a_new_attempt(user, slurm):
    job = slurm.submit("--shell", "echo $ORCH_ATTEMPT | tee -a tally; [ $ORCH_ATTEMPT = 2 ] || sleep 100")
    assert "#SBATCH --no-requeue\n" in job.script.read_text()
    kill_outright(started(job))
    job.list_as("PENDING", "BeginTime")
    slurm.after_queries()
    assert len(slurm.calls("sbatch")) == 1
    job.run()
    next_attempt(user, slurm, job).run()
    user("wait", job.id)
    assert (user.cwd / "tally").read_text() == "1\n2\n"


def test_retries_back_off_and_the_node_is_on_record(user):
    run = user("run", "--retries", "2", "--shell", "date +%s.%N; false", code=1)
    _, second, third = map(float, run.stdout.split())
    assert third - second > 2
    assert user.show("1")["node"] == os.uname().nodename


def test_an_attempt_that_never_started_has_no_output(user, slurm):
    job = slurm.submit("--retries", "1", "--shell", "echo $ORCH_ATTEMPT; false")
    job.run()
    job = next_attempt(user, slurm, job)
    job.list_as("BOOT_FAIL")
    next_attempt(user, slurm, job).run()
    user("wait", job.id, code=1)
    assert [user("logs", "--attempt", n, job.id, code=None).stdout for n in "123"] == ["1\n", "", "3\n"]


def test_cancel_signals_no_process_that_a_marker_names(user):
    with subprocess.Popen(["sleep", "100"], start_new_session=True) as bystander:
        forge = "printf '{}' >$ORCH_WORKSPACE/.jobPID; echo >>forged; sleep 100"
        jobs = user.submit_all(forge.format(text) for text in ("", f"{bystander.pid}\\n"))
        until(lambda: (user.cwd / "forged").exists() and (user.cwd / "forged").read_text() == "\n\n")
        user("cancel", *jobs)
        assert [user.finished(job)["state"] for job in jobs] == ["cancelled"] * 2
        assert bystander.poll() is None
        bystander.kill()


def test_a_stopped_job_gets_its_cause_from_a_scheduler_that_is_slow_to_let_it_go(user, slurm):
    slurm.configure(grace="1s")
    job = slurm.submit("--", "sh", "-c", "echo up; sleep 100")
    process = started(job)
    job.list_as("COMPLETING")
    process.terminate()
    process.wait()
    slurm.after_queries(4)
    job.account("TIMEOUT", "0:0")
    job.forget()
    assert first_attempts(user) == ["timeout"]
