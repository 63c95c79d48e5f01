"""Markers on a shared file system: late, out of order, cut short, or never written."""

import os
import resource
import subprocess

from tests.user import ORCH, until

END = (".claim.*.end", ".app_wrapper_exit_code", ".app_wrapper_ended")


def run_unseen(user, jobs):
    user("daemon", "stop")
    for job in jobs:
        job.run()


def test_markers_may_come_late_and_in_any_order(user, slurm):
    jobs = all_late, end_late, claim_late = slurm.submit_all(3)
    run_unseen(user, jobs)
    arrivals = [all_late.hide(".claim.*", ".app_*"), end_late.hide(*END), claim_late.hide(".claim.*.0", ".app_*")]
    for job in jobs:
        job.list_as("COMPLETED")
    until(lambda: all("markers" in (record["reason"] or "") for record in user.records()[:2]))
    for job in jobs:
        job.forget()
    slurm.after_queries()
    assert [record["state"] for record in user.records()] == ["queued", "running", "succeeded"]
    for arrive in arrivals:
        arrive()
    user("wait", *(job.id for job in jobs))


def test_output_that_comes_after_the_end_is_still_followed(user, slurm):
    job = slurm.submit("--shell", "echo late; echo early >&2")
    run_unseen(user, [job])
    end_arrives, output_arrives = job.hide(*END), job.hide(".stdout")
    argv = [ORCH, "logs", "-f", job.id]
    with subprocess.Popen(argv, env=user.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as follower:
        assert follower.stderr.readline() == b"early\n"
        end_arrives()
        user("wait", job.id)
        output_arrives()
        assert follower.stdout.read() == b"late\n"


def test_an_end_that_stays_incomplete_is_no_success(user, slurm):
    slurm.configure(grace="1s")
    torn = ["", "0", "\0\0", "0 exit"]
    jobs = slurm.submit_all(len(torn))
    run_unseen(user, jobs)
    for job, text in zip(jobs, torn, strict=True):
        for pattern in END:
            next(job.workspace.glob(pattern)).write_text(text)
        job.list_as("COMPLETED")
    user("wait", *(job.id for job in jobs), code=1)
    assert {(r["state"], r["cause"], r["exit_code"]) for r in user.records()} == {("failed", "lost", 255)}


def test_a_job_that_runs_and_leaves_during_a_query_is_not_lost(user, slurm):
    slurm.configure(grace="0s")
    job = slurm.submit("--", "true")
    # With no doorbell, only another look at the markers can tell.
    job.alter("\no_bell=", "\no_bell=/dev/null")
    slurm.before("squeue", f"SLURM_JOB_ID={job.number} sh {job.script}; exit 0")
    user("wait", job.id)


def test_a_nodes_clock_decides_nothing(user, slurm):
    times = [(2e9, 2e9 - 0.001), (4e9, 1000), (1000, 4e9)]
    jobs = slurm.submit_all(len(times))
    run_unseen(user, jobs)
    for job, (start, end) in zip(jobs, times, strict=True):
        for pattern, when in ((".*", start), *((pattern, end) for pattern in END)):
            for path in job.workspace.glob(pattern):
                os.utime(path, (when, when))
    user("wait", *(job.id for job in jobs))
    assert all(record["started_at"] <= record["ended_at"] for record in user.records())


def test_a_job_that_could_write_nothing_fails_with_its_log_whatever_the_scheduler_says(user, slurm):
    slurm.configure(grace="1s")
    job = slurm.submit("--", "true")
    job.log("cat: write error: Disk quota exceeded")
    job.list_as("COMPLETED")
    record = user.finished(job.id)
    assert (record["state"], record["cause"]) == ("failed", "lost")
    assert "Disk quota exceeded" in record["reason"]


def test_a_submission_that_cannot_be_written_says_so_and_harms_no_other_job(user, slurm):
    job = slurm.submit("--", "true")
    full = subprocess.run(
        [ORCH, "submit", "--", "true"],
        env=user.env,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
    )
    assert (full.returncode, full.stdout) == (1, "")
    assert "File too large" in full.stderr and "Traceback" not in full.stderr
    job.run()
    user("wait", job.id)
    assert [record["id"] for record in user.records()] == [job.id]
