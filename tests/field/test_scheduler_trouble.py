"""A scheduler that is slow, full, down or wrong."""

import resource
import signal
import subprocess

from tests.field.puppet import Job
from tests.sites import submit_jobs
from tests.user import ORCH, is_alive, until


def complain(text, code=1):
    return f"echo '{text}' >&2; exit {code}"


def test_a_job_that_was_queued_despite_an_error_is_found_and_not_submitted_again(user, slurm):
    timed_out = "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation"
    slurm.before("sbatch", f"accept; {complain(timed_out)}")
    job = user.submit("--", "true")
    Job(slurm, until(lambda: (record := user.show(job))["native_id"] and record)).run()
    user("wait", job)
    assert len(slurm.calls("sbatch")) == 1


def test_a_queue_limit_is_waited_out_and_a_wrong_account_is_not(user, slurm):
    policy = "sbatch: error: Batch job submission failed: Job violates accounting/QOS policy"
    slurm.before("sbatch", complain("sbatch: error: Invalid account or account/partition combination specified"))
    assert "Invalid account" in user("submit", "--retries", "3", "--", "true", code=1).stderr
    slurm.before("sbatch", complain(f"sbatch: error: AssocMaxSubmitJobLimit\n{policy}"))
    job = user.submit("--", "true")
    until(lambda: "AssocMaxSubmitJobLimit" in user.show(job)["reason"])
    slurm.before("sbatch", "")
    until(lambda: user.show(job)["state"] == "queued")
    assert [(r["state"], r["cause"], r["attempt"]) for r in user.records()] == [
        ("failed", "rejected", 1),
        ("queued", None, 1),
    ]


def test_while_queries_fail_states_stand_and_markers_are_read(user, slurm):
    slurm.configure(grace="0s")
    waits, ends = slurm.submit_all(2)
    for failure in (complain("squeue: error: Munge encode failed"), "exit 1"):
        slurm.before("squeue", failure)
        slurm.after_queries(1)
    ends.run()
    user("wait", ends.id)
    assert user.show(waits.id)["state"] == "queued"


def test_a_command_that_hangs_is_killed_and_holds_up_nothing(user, slurm):
    slurm.configure(command_timeout="3s")
    pids = user.cwd / "pids"
    slurm.before("squeue", f"sleep 100 & echo $$ $! >>{pids}; wait")
    first = slurm.submit("--", "true")
    hung = until(lambda: pids.exists() and pids.read_text().split())
    second = slurm.submit("--", "true")
    second.run()
    user("wait", second.id)
    until(lambda: not any(map(is_alive, hung)))
    assert user.show(first.id)["state"] == "queued"
    user("daemon", "stop")
    until(lambda: not any(map(is_alive, pids.read_text().split())), 30)


def test_a_new_job_that_is_not_listed_yet_is_not_lost(user, slurm):
    slurm.before("squeue", "exit 0")
    job = slurm.submit("--", "true")
    slurm.after_queries()
    slurm.before("squeue", "")
    until(lambda: "Priority" in user.show(job.id)["reason"])
    job.run()
    user("wait", job.id)


def test_an_old_job_with_the_same_id_says_nothing_about_ours(user, slurm):
    slurm.configure(grace="1s")
    listed, gone = slurm.submit_all(2)
    for job in (listed, gone):
        job.account("TIMEOUT", "0:0", name="years_ago")
    gone.forget()
    assert user.finished(gone.id)["cause"] == "lost"
    assert user.show(listed.id)["state"] == "queued"


def test_a_cancel_goes_only_to_the_job_that_has_the_id_now(user, slurm):
    first, second = slurm.submit_all(2)
    first.give_up_id()
    heir = slurm.submit("--", "true")
    assert heir.number == first.number
    user("cancel", first.id)
    until(lambda: not (user.home / "active" / first.id).exists())
    assert not slurm.calls("scancel")
    second.give_up_id()
    user("retry", first.id)
    until(lambda: user.show(first.id)["native_id"] == second.number)
    user("cancel", first.id, second.id)
    until(lambda: [path.name for path in (slurm.directory / "queue").iterdir()] == [heir.number])


def test_without_accounting_jobs_settle_and_sacct_is_left_alone(user, slurm):
    slurm.configure(grace="3s")
    slurm.before("sacct", complain("Slurm accounting storage is disabled"))
    job = slurm.submit("--", "true")
    job.forget()
    assert user.finished(job.id)["cause"] == "lost"
    assert len(slurm.calls("sacct")) == 1
    assert "".join(path.read_text() for path in user.home.glob("daemon/*log*")).count("no accounting") == 1


def test_a_job_that_waits_for_a_person_says_so(user, slurm):
    reasons = {"launch failed requeued held": True, "AssocMaxWallDurationPerJobLimit": True, "Resources": False}
    for job, reason in zip(slurm.submit_all(len(reasons)), reasons, strict=True):
        job.list_as("PENDING", reason)
    until(lambda: all(reason in record["reason"] for record, reason in zip(user.records(), reasons, strict=True)))
    assert ["a person" in record["reason"] for record in user.records()] == list(reasons.values())


def test_with_a_deadline_a_job_that_waits_for_a_person_is_removed_and_fails(user, slurm):
    slurm.configure(held_timeout="1s")
    held, waiting = slurm.submit_all(2)
    held.list_as("PENDING", "launch failed requeued held")
    record = user.finished(held.id)
    assert (record["cause"], "requeued held" in record["reason"]) == ("rejected", True)
    until(lambda: slurm.calls("scancel"))
    assert user.show(waiting.id)["state"] == "queued"


def test_a_sweep_is_split_to_fit_the_sites_largest_array(user, slurm):
    refusal = complain("sbatch: error: Batch job submission failed: Invalid job array specification")
    slurm.before("sbatch", f"""if grep -Eq '^#SBATCH --array=0-([4-9]|..)' "$script"; then {refusal}; fi""")
    sweep = user.submit("--array", "1001-1010", "--shell", "echo {index} >>tally")
    tasks = until(lambda: (tasks := user.records(sweep)) and all(task["state"] == "queued" for task in tasks) and tasks)
    slurm.after_queries(1)
    assert user.show(sweep)["counts"]["queued"] == 10
    for task in tasks:
        number, _, index = task["native_id"].partition("_")
        script = (slurm.directory / "jobs" / number).readlink()
        subprocess.run(
            ["/bin/sh", script], env={"SLURM_ARRAY_JOB_ID": number, "SLURM_ARRAY_TASK_ID": index}, check=True
        )
    user("wait", sweep)
    assert (user.cwd / "tally").read_text().split() == [str(index) for index in range(1001, 1011)]


def test_ctrl_c_stops_submitting_and_cancels_in_batches_also_what_is_in_flight(user, slurm):
    slurm.configure(max_array=2)
    gate = user.cwd / "gate"
    slurm.before(
        "sbatch", f"accept; [ $number -lt 110 ] || until [ -e {gate} ]; do sleep 0.1; done; echo $number; exit"
    )
    run = user.spawn("run", "--array", "1-200", "--", "true")
    until((slurm.directory / "queue" / "110").exists)
    run.send_signal(signal.SIGINT)
    until(lambda: user.records()[0]["counts"].get("cancelled"))
    gate.touch()
    run.communicate()
    assert run.returncode in (130, -signal.SIGINT)
    until(lambda: not any((slurm.directory / "queue").iterdir()))
    assert user.records()[0]["counts"]["cancelled"] == 200
    assert len(slurm.calls("scancel")) < len(slurm.calls("sbatch")) < 30


def test_many_submissions_at_once_need_few_descriptors(user, slurm):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))

    subprocess.run([ORCH, "daemon", "start"], env=user.env, preexec_fn=limit, check=True)
    slurm.before("sbatch", "echo $$; exit")
    submit_jobs(user, [{"command": ["true"], "time": f"{n}m"} for n in range(1, 101)])
    assert [record["state"] for record in user.records()] == ["queued"] * 100
    assert len(slurm.calls("sbatch")) == 100
