import json
import os
import resource
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path

import pytest

from tests.user import held_until, is_alive, until

pytestmark = [pytest.mark.needs("ssh"), pytest.mark.needs("root")]
OUTAGE_S = float(os.environ.get("ORCH_TEST_OUTAGE_S", 3))


def host_of(record):
    return record["native_id"].partition("@")[2]


def test_200_jobs_at_once_share_a_login_for_each_host_and_few_descriptors(user, over_ssh, sshd):
    over_ssh(hosts=["node1", "node2"], slots=100)
    os.mkfifo(user.cwd / "gate")
    gate = os.open(user.cwd / "gate", os.O_RDWR)
    limits, logins, log = resource.getrlimit(resource.RLIMIT_NOFILE), sshd.logins, sshd.log
    resource.setrlimit(resource.RLIMIT_NOFILE, (100, limits[1]))
    try:
        jobs = user.submit_all(f"exec <gate; echo {n} >>ran; read -r _" for n in range(200))
        until(lambda: (user.cwd / "ran").exists() and len((user.cwd / "ran").read_text().split()) == 200)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        os.write(gate, b"\n" * 200)
        os.close(gate)
    user("wait", "--timeout", "90s", *jobs)
    assert sorted(map(int, (user.cwd / "ran").read_text().split())) == list(range(200))
    assert Counter(host_of(user.show(job)) for job in jobs[:10]).keys() == {"node1", "node2"}
    assert sshd.logins - logins == 2
    assert "no more sessions" not in sshd.log[len(log) :]


def test_commands_that_start_together_share_one_login(user, over_ssh, sshd):
    over_ssh(hosts=["node1"])
    logins = sshd.logins
    commands = [user.spawn("init", "--print", "--hosts", "node1", "--ssh-config", sshd.config) for _ in range(12)]
    assert all("\nslots = " in command.communicate()[0] for command in commands)
    assert sshd.logins - logins == 1


@pytest.mark.parametrize("shared", [True, False])
def test_no_job_is_lost_or_run_twice_when_sshd_stops(user, over_ssh, sshd, far, shared):
    over_ssh(hosts=["node1", "node2"], slots=10, remote_root=None if shared else far)
    ran = far / "ran"
    ran.touch()
    scripts = [f"echo {n} >>{ran}; {held_until(far / 'gate') if n < 6 else ':'}; echo said {n}" for n in range(60)]
    (user.cwd / "jobs.jsonl").write_text("".join(json.dumps({"command": ["sh", "-c", s]}) + "\n" for s in scripts))
    submitting = user.spawn("submit", "--file", "jobs.jsonl")
    until(lambda: len(ran.read_text().split()) >= 8)
    sshd.stop()
    jobs = submitting.communicate()[0].split()
    until(lambda: "cannot be reached" in user.show(jobs[0])["reason"])
    (far / "gate").touch()
    time.sleep(OUTAGE_S)
    assert not user.records("--state", "failed")
    sshd.start()
    user("wait", "--timeout", "120s", *jobs)
    assert sorted(map(int, ran.read_text().split())) == list(range(60))
    assert user("logs", jobs[0]).stdout == "said 0\n"


def test_dead_hosts_are_passed_over(user, over_ssh):
    over_ssh(hosts=["down", "mute", "stranger", "node1"], slots=2)
    jobs = [user.submit("--", "true")]
    # `mute` holds its job until the login times out, and nothing else.
    jobs += user.submit("--array", "1-8", "--", "true").split()
    until(lambda: user.show(jobs[1])["counts"].get("succeeded", 0) >= 6, seconds=50)
    assert {host_of(task) for task in user.records(jobs[1]) if task["native_id"]} == {"node1"}


def test_a_job_waits_and_says_why_while_no_host_can_be_used(user, over_ssh):
    over_ssh(hosts=["stranger"])
    job = user.submit("--", "touch", "ran")
    until(lambda: "Host key verification failed" in user.show(job)["reason"])
    assert user.show(job)["state"] == "waiting"
    assert not (user.cwd / "ran").exists()


def test_a_connection_that_the_user_opened_is_used_instead_of_a_login(user, sshd, far):
    options = ["-F", sshd.config, f"-oControlPath={far}/%n"]
    # Only the user can log in, as with a second factor.
    subprocess.run(["ssh", *options, "-oPubkeyAuthentication=yes", "-MNf", "keyless"], check=True)
    try:
        user.configure(type="ssh", hosts=["keyless"], ssh_options=options)
        assert user("run", "--", "echo", "hello").stdout == "hello\n"
    finally:
        subprocess.run(["ssh", *options, "-O", "exit", "keyless"], check=True)


def test_cancel_ends_a_command_that_ignores_term_and_its_children(user, over_ssh):
    over_ssh(hosts=["node1"])
    job = user.submit("--shell", "trap '' TERM; sleep 170 & echo $$ $! >pids; wait")
    pids = until(lambda: (user.cwd / "pids").exists() and (user.cwd / "pids").read_text().split())
    user("cancel", job)
    record = user.finished(job)
    assert record["state"] == "cancelled"
    assert not any(map(is_alive, pids))
    assert Path(record["workspace"], ".app_wrapper_exit_code").read_text() != "0\n"


def test_a_killed_job_file_takes_its_command_along_whatever_its_markers_say(user, over_ssh):
    over_ssh(hosts=["node1"])
    job = user.submit("--shell", "setsid sleep 170 & echo $! >pid; wait")
    pid = until(lambda: (user.cwd / "pid").exists() and (user.cwd / "pid").read_text().strip())
    record = until(lambda: (record := user.show(job))["native_id"] and record)
    with subprocess.Popen(["sleep", "170"]) as bystander:
        Path(record["workspace"], ".jobPID").write_text(f"{bystander.pid}@node1\n")
        os.kill(int(record["native_id"].partition("@")[0]), signal.SIGKILL)
        assert user.finished(job)["cause"] == "lost"
        assert not is_alive(pid)
        assert bystander.poll() is None
        bystander.kill()


def test_ctrl_c_stops_a_sweep_with_submissions_under_way(user, over_ssh):
    over_ssh(hosts=["node1", "node2"], slots=15)
    running = user.spawn("run", "--array", "1-100", "--shell", "echo $$ >>pids; exec sleep 170")
    until((user.cwd / "pids").exists)
    running.send_signal(signal.SIGINT)
    running.communicate()
    assert user.finished("1")["counts"].get("cancelled") == 100
    assert not any(map(is_alive, (user.cwd / "pids").read_text().split()))


def test_a_host_that_does_not_see_the_workspace_refuses_with_the_fix(user, over_ssh):
    over_ssh(hosts=["chatty"])
    assert "set remote_root" in user("submit", "--", "true", code=1).stderr


def test_start_job_passes_over_a_dead_host_and_gets_its_workspace_back(user, over_ssh, far):
    over_ssh(hosts=["down", "chatty"], remote_root=far)
    workspace = user.cwd / "portal"
    (workspace / "work").mkdir(parents=True)
    (workspace / "work" / "in").write_text("data\n")
    user("-d", workspace, "-e", "/bin/cp", "--", "in", "out", program="startJob")
    until((workspace / ".app_wrapper_ended").exists)
    assert (workspace / ".app_wrapper_exit_code").read_text() == "0\n"
    assert (workspace / "work" / "out").read_text() == "data\n"
