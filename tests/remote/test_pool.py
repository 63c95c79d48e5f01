import json
import os
import resource
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path

import pytest

from tests.remote.lab import told, words_in
from tests.user import held_until, is_alive, until

pytestmark = pytest.mark.needs("ssh")
OUTAGE_S = float(os.environ.get("ORCH_TEST_OUTAGE_S", 3))
OUTAGE_JOBS = 200 if OUTAGE_S >= 60 else 30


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
        until(lambda: len(words_in(user.cwd / "ran")) == 200)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        os.write(gate, b"\n" * 200)
        os.close(gate)
    user("wait", "--timeout", "90s", *jobs)
    assert sorted(map(int, (user.cwd / "ran").read_text().split())) == list(range(200))
    assert Counter(map(host_of, user.records())) == {"node1": 100, "node2": 100}
    assert sshd.logins - logins == 2
    assert "no more sessions" not in sshd.log[len(log) :]


def test_the_least_busy_host_gets_the_job_and_slots_bind(user, over_ssh):
    over_ssh(hosts=["node1", "node2"], slots=3)
    for cpus in "2111":
        user.submit("--cpus", cpus, "--shell", held_until("gate"))
    last = user.submit("--cpus", "2", "--", "true")
    told(user, last, "free CPUs")
    first, *others = (host_of(record) for record in user.records() if record["native_id"])
    assert [host == first for host in others[:2]] == [False, False]
    assert "slots is 3" in user("submit", "--cpus", "4", "--", "true", code=None).stderr
    (user.cwd / "gate").touch()
    assert user.finished(last)["state"] == "succeeded"


@pytest.mark.parametrize("shared", [True, False])
def test_no_job_is_lost_or_run_twice_when_sshd_stops(user, over_ssh, sshd, far, shared):
    over_ssh(hosts=["node1", "node2"], slots=10, remote_root=None if shared else far)
    ran = far / "ran"
    ran.touch()
    scripts = [
        f"echo {n} >>{ran}; {held_until(far / 'gate') if n < 6 else ':'}; echo said {n}" for n in range(OUTAGE_JOBS)
    ]
    first = user.submit("--shell", scripts.pop(0))  # by itself, so that its host has surely answered for it
    (user.cwd / "jobs.jsonl").write_text("".join(json.dumps({"command": ["sh", "-c", s]}) + "\n" for s in scripts))
    submitting = user.spawn("submit", "--file", "jobs.jsonl")
    until(lambda: len(ran.read_text().split()) >= 8)
    sshd.stop()
    jobs = submitting.communicate()[0].split()
    told(user, first, "cannot be reached")
    (far / "gate").touch()
    time.sleep(OUTAGE_S)
    assert not user.records("--state", "failed")
    sshd.start()
    user("wait", "--timeout", "120s", first, *jobs)
    assert sorted(map(int, ran.read_text().split())) == list(range(OUTAGE_JOBS))
    assert user("logs", first).stdout == "said 0\n"


def test_dead_hosts_are_passed_over(user, over_ssh, sshd):
    over_ssh(hosts=["down", "mute", "stranger", "node1"], slots=2)
    submitting = user.spawn("submit", "--array", "1-8", "--shell", "echo {index} >>ran")
    # `mute` holds what it was given until the login times out, and nothing else.
    until(lambda: len(words_in(user.cwd / "ran")) >= 6, seconds=50)
    until(lambda: sshd.hang_up() or len(words_in(user.cwd / "ran")) == 8)
    sweep = submitting.communicate()[0].strip()
    user("wait", "--timeout", "90s", sweep)
    assert {(host_of(task), task["attempt"]) for task in user.records(sweep)} == {("node1", 1)}


def test_a_job_does_not_read_the_logins_startup_file(user, over_ssh, sshd):
    over_ssh(hosts=["node1"])
    user.env["HOME"] = str(sshd.home)
    (sshd.home / ".bashrc").write_text("echo Welcome; export GIVEN=theirs\n")
    assert user("run", "--env", "GIVEN=ours", "--shell", "echo $GIVEN").stdout == "ours\n"


@pytest.mark.parametrize("shared", [True, False])
def test_a_packed_sweep_passes_over_a_dead_host_and_outlives_its_connections(user, over_ssh, sshd, far, shared):
    over_ssh(hosts=["down", "node1", "node2"], slots=1 if shared else 2, remote_root=None if shared else far)
    script = f"echo {{index}} >>{far}/ran; [ {{index}} -gt 1 ] || {held_until(far / 'gate')}"
    sweep = user.submit("--array", "0-19", "--pack", "2", "--lanes", "1", "--shell", script)
    until(lambda: len(words_in(far / "ran")) == 2)
    until(lambda: all(user.show(allocation)["native_id"] for allocation in "23"))
    sshd.drop_connections()
    (far / "gate").touch()
    assert user.finished(sweep)["state"] == "succeeded"
    assert sorted(map(int, words_in(far / "ran"))) == list(range(20))
    hosts = {host_of(user.show(allocation)) for allocation in "23"}
    assert hosts == ({"node1", "node2"} if shared else {"node1"})


def test_a_job_whose_start_is_never_answered_is_found_again(user, over_ssh, sshd):
    over_ssh(hosts=["node1"])
    # The first call loses all its output.
    (sshd.home / ".bashrc").write_text(f"mkdir {user.cwd}/cut 2>/dev/null && exec >/dev/null\n")
    job = user.submit("--shell", f"echo $PPID >>ran; {held_until('gate')}")
    record = until(lambda: (record := user.show(job))["native_id"] and record)
    (user.cwd / "gate").touch()
    assert user.finished(job)["state"] == "succeeded"
    assert [f"{pid}@node1" for pid in words_in(user.cwd / "ran")] == [record["native_id"]]


def test_cancel_ends_a_command_that_ignores_term_and_its_children(user, over_ssh):
    over_ssh(hosts=["node1"])
    job = user.submit("--shell", "trap '' TERM; sleep 170 & echo $$ $! >pids; wait")
    pids = until(lambda: words_in(user.cwd / "pids"))
    user("cancel", job)
    record = user.finished(job)
    assert record["state"] == "cancelled"
    assert not any(map(is_alive, pids))
    assert Path(record["workspace"], ".app_wrapper_exit_code").read_text() != "0\n"


def test_a_killed_job_file_takes_its_command_along_whatever_its_markers_say(user, over_ssh):
    over_ssh(hosts=["node1"])
    job = user.submit("--shell", "setsid sleep 170 & echo $! >pid; wait")
    (pid,) = until(lambda: words_in(user.cwd / "pid"))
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
