"""`remote_root`, on a host whose user has tcsh and a greeting, and cannot read our files."""

import fcntl
import json
import os
import shutil
import signal

import pytest

from tests.remote.lab import words_in
from tests.user import held_until, until

pytestmark = pytest.mark.needs("ssh")


@pytest.fixture(autouse=True)
def mirrored(over_ssh, far):
    over_ssh(hosts=["chatty"], slots=4, remote_root=far)


def test_inputs_go_there_and_outputs_come_back_whatever_their_names(user):
    name, content = "-it's a \\ $name!\n\udcff*", os.urandom(300_000)
    (user.cwd / "data").mkdir()
    (user.cwd / "data" / name).write_bytes(content)
    (user.cwd / "tool").write_text("#!/bin/sh\ncp -r data made; ln made/* made/twin; touch unasked\n")
    (user.cwd / "tool").chmod(0o755)
    user("run", "--input", "tool", "--input", "data/", "--output", "made", "--", "./tool")
    assert {path.name: path.read_bytes() for path in (user.cwd / "made").iterdir()} == {name: content, "twin": content}
    assert not (user.cwd / "unasked").exists()


def test_the_job_has_the_logins_environment_and_runs_in_its_remote_workspace(user, far):
    user.env["PRIVATE"] = "only-here"
    said = user(
        "run", "--env", "GIVEN=a'b!", "--shell", 'echo "$USER $GIVEN ${PRIVATE-unset}"; pwd'
    ).stdout.splitlines()
    assert said[0] == "testbed-csh a'b! unset"
    assert said[1].startswith(str(far))
    assert not any(b"only-here" in path.read_bytes() for path in far.rglob("*") if path.is_file())
    assert not any(path.stat().st_mode & 0o077 for path in far.iterdir())


def test_logs_can_be_followed(user, far):
    job = user.submit("--shell", f"echo one; {held_until(far / 'a')}; echo two; {held_until(far / 'b')}; printf end")
    following = user.spawn("logs", "-f", job)
    for line, gate in (("one\n", "a"), ("two\n", "b")):
        assert following.stdout.readline() == line
        (far / gate).touch()
    assert following.communicate()[0] == "end"


def test_links_and_pipes_do_not_come_back(user):
    script = "mkdir out; echo kept >out/file; ln -s .. out/up; mkfifo out/pipe"
    assert "out/up stays on the host" in user("run", "--output", "out", "--shell", script).stderr
    assert os.listdir(user.cwd / "out") == ["file"]


def test_a_task_whose_output_does_not_come_back_has_failed(user):
    scripts = ["true", "ln -s .stdout out1", "mkdir out2; echo >out2/x; chmod 0 out2/x", "echo >out3", "touch out4"]
    (user.cwd / "scripts").write_text("\n".join(scripts))
    (user.cwd / "out3").mkdir()
    sweep = user.submit("--each", "scripts", "--output", "out{index}", "--", "sh", "-c", "{item}")
    user.finished(sweep)
    assert [task["cause"] for task in user.records(sweep)] == [*["missing_output"] * 4, None]


def test_a_path_that_cannot_cross_is_refused(user):
    (user.cwd / "loop").mkdir()
    (user.cwd / "loop" / "up").symlink_to(".")
    for option, complaint in [
        ("--input=nosuch", "nosuch"),
        ("--input=../config.toml", "outside"),
        ("--output=../x", "outside"),
        ("--input=loop", "a link to a directory that holds it"),
    ]:
        done = user("submit", option, "--", "true", code=None)
        assert done.returncode and complaint in done.stderr


def test_each_attempt_keeps_its_own_log(user):
    job = user.submit("--retries", "1", "--shell", "echo attempt $ORCH_ATTEMPT; [ $ORCH_ATTEMPT = 2 ]")
    record = user.finished(job)
    assert (record["state"], user("logs", job).stdout) == ("succeeded", "attempt 2\n")
    with open(f"{record['workspace']}/.attempts/1/.stdout") as earlier:
        assert earlier.read() == "attempt 1\n"


def test_a_packed_sweep_is_staged_there_and_back(user):
    (user.cwd / "ref").write_text("ref ")
    arguments = ["--array", "0-99", "--pack", "2", "--lanes", "1", "--input", "ref", "--creates", "out/{index}"]
    job = user.submit(*arguments, "--shell", "{ cat ref; echo {index}; } >out/{index}")
    assert user.finished(job)["counts"]["succeeded"] == 100
    assert all((user.cwd / "out" / str(n)).read_text() == f"ref {n}\n" for n in range(100))


def test_one_round_trip_brings_the_news_of_all_jobs(user, over_ssh, sshd, far):
    over_ssh(hosts=["node1"], slots=20, remote_root=far, status_interval="1h")
    with open(far / "gate", "w") as gate:
        fcntl.flock(gate, fcntl.LOCK_EX)
        jobs = user.submit_all([f"echo . >>{far}/ran; flock -s {far}/gate echo said"] * 20)
        until(lambda: len(words_in(far / "ran")) == 20)
        user("daemon", "stop")
    until(lambda: len(list(far.glob("*/0/*/.claim.*.end"))) == 20)
    (sshd.home / ".bashrc").write_text(f"echo . >>{far}/calls\n")
    user("wait", "--timeout", "90s", *jobs)
    assert user("logs", jobs[-1]).stdout == "said\n"
    # The daemon's own report, and at most one query: a look at the processes, a clear-up and its report.
    assert 1 <= len(words_in(far / "calls")) <= 4


def test_a_job_goes_again_if_the_daemon_dies_while_its_files_cross(user, over_ssh, sshd, far):
    over_ssh(hosts=["node1"], remote_root=far)
    cut_short = f'mkdir {far}/cut 2>/dev/null || exec {shutil.which("tar")} "$@"; {held_until(far / "gate")}; exit 1'
    (far / "tar").write_text(f"#!/bin/sh\n{cut_short}\n")
    (far / "tar").chmod(0o755)
    (sshd.home / ".bashrc").write_text(f"PATH={far}:$PATH\n")
    submitting = user.spawn("submit", "--shell", f"echo once >>{far}/ran")
    until((far / "cut").exists)
    os.kill(json.loads(user("daemon", "status", "--json").stdout)["pid"], signal.SIGKILL)
    (far / "gate").touch()
    assert user.finished(submitting.communicate()[0].strip())["state"] == "succeeded"
    assert words_in(far / "ran") == ["once"]


def test_a_damaged_plan_costs_only_its_own_job(user, far):
    jobs = [user.submit("--shell", held_until(far / "gate")) for _ in range(2)]
    user("daemon", "stop")
    plan = min(user.home.glob("sites/*/*.plan"), key=os.path.getmtime)
    plan.write_text("{")
    (far / "gate").touch()
    assert [user.finished(job)["cause"] for job in jobs] == ["lost", None]
    assert f"{plan}.damaged" in (user.home / "daemon" / "log.jsonl").read_text()


def test_a_job_that_ends_without_the_daemon_is_caught_up_with(user, far):
    job = user.submit("--output", "out", "--shell", f"{held_until(far / 'gate')}; echo late | tee out")
    user("daemon", "stop")
    user.config.write_text(user.config.read_text() + "[daemon]\nautostart = false\n")
    (far / "gate").touch()
    until(lambda: user.show(job)["state"] == "succeeded")
    assert (user.cwd / "out").read_text() == user("logs", job).stdout == "late\n"


def test_clean_removes_remote_workspaces_and_names_a_host_that_it_cannot_reach(user, over_ssh, far):
    over_ssh(hosts=["down", "chatty"], slots=4, remote_root=far)
    running = user.submit("--shell", f"touch kept; {held_until(far / 'gate')}")
    user("run", "--array", "1-2", "--", "touch", "left")
    until(lambda: os.listdir(user.home / "active") == [running] and list(far.rglob("kept")))
    user("clean", "--older-than", "0s", "--dry-run")
    assert len(list(far.rglob("left"))) == 2
    assert "on down: " in user("clean", "--older-than", "0s", code=1).stderr
    assert [path.name for path in far.glob("*/0/*")] == [running]


def test_files_cross_where_no_thread_is_to_be_had(user):
    (user.cwd / "sitecustomize.py").write_text("import threading\nthreading.stack_size(2**60)\n")
    user.env["PYTHONPATH"] = str(user.cwd)
    assert user.finished(user.submit("--output", "out", "--", "touch", "out"))["state"] == "succeeded"
