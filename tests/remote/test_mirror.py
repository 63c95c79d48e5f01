"""`remote_root`, on a host whose user has tcsh and a greeting, and cannot read our files."""

import os

import pytest

from tests.user import held_until, until

pytestmark = [pytest.mark.needs("ssh"), pytest.mark.needs("root")]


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


@pytest.mark.parametrize("script", ["true", "ln -s .stdout result", "mkdir result; echo >result/x; chmod 0 result/x"])
def test_a_job_whose_output_does_not_come_back_has_failed(user, script):
    job = user.submit("--output", "result", "--shell", script)
    assert user.finished(job)["cause"] == "missing_output"


@pytest.mark.parametrize(
    ("option", "path", "complaint"),
    [("--input", "nosuch", "nosuch"), ("--input", "../config.toml", "outside"), ("--output", "../x", "outside")],
)
def test_a_path_that_cannot_cross_is_refused(user, option, path, complaint):
    done = user("submit", option, path, "--", "true", code=None)
    assert done.returncode and complaint in done.stderr


def test_each_attempt_keeps_its_own_log(user):
    job = user.submit("--retries", "1", "--shell", "echo attempt $ORCH_ATTEMPT; [ $ORCH_ATTEMPT = 2 ]")
    record = user.finished(job)
    assert (record["state"], user("logs", job).stdout) == ("succeeded", "attempt 2\n")
    with open(f"{record['workspace']}/.attempts/1/.stdout") as earlier:
        assert earlier.read() == "attempt 1\n"


def test_a_packed_sweep_stays_on_one_host(user, over_ssh, far):
    over_ssh(hosts=["node1", "node2"], slots=2, remote_root=far)
    (user.cwd / "ref").write_text("ref ")
    arguments = ["--array", "0-99", "--pack", "2", "--lanes", "1", "--input", "ref", "--creates", "out/{index}"]
    job = user.submit(*arguments, "--shell", "{ cat ref; echo {index}; } >out/{index}")
    assert user.finished(job)["counts"]["succeeded"] == 100
    assert all((user.cwd / "out" / str(n)).read_text() == f"ref {n}\n" for n in range(100))
    assert {user.show(allocation)["native_id"].partition("@")[2] for allocation in ("2", "3")} == {"node1"}


def test_a_job_that_ends_without_the_daemon_is_caught_up_with(user, far):
    job = user.submit("--output", "out", "--shell", f"{held_until(far / 'gate')}; echo late | tee out")
    user("daemon", "stop")
    user.config.write_text(user.config.read_text() + "[daemon]\nautostart = false\n")
    (far / "gate").touch()
    until(lambda: user.show(job)["state"] == "succeeded")
    assert (user.cwd / "out").read_text() == user("logs", job).stdout == "late\n"
