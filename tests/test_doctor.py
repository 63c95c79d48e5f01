"""`orch init` and `orch doctor`."""

import os
import re
import shutil
import tomllib
from pathlib import Path

import pytest

from tests import standins
from tests.remote.conftest import far, over_ssh, own_sshd, sshd  # noqa: F401

# ruff: noqa: F811


def verdicts(done):
    return set(re.findall(r"(?m)^(\w+) +(\w+)", done.stdout))


def only_programs(user, *names):
    (user.cwd / "bin").mkdir()
    for name in names:
        (user.cwd / "bin" / name).symlink_to(shutil.which("true"))
    user.env["PATH"] = str(user.cwd / "bin")


@pytest.mark.parametrize(
    ("programs", "kind"),
    [
        ("", "local"),
        ("sbatch qsub", "slurm"),
        ("qsub pbs_rstat", "pbs"),
        ("qsub qchkpt", "torque"),
        ("qsub qconf", "sge"),
        ("bsub bjobs", "lsf"),
        ("condor_submit", "condor"),
    ],
)
def test_init_finds_the_scheduler_and_its_comments_are_valid_settings(user, programs, kind):
    only_programs(user, *programs.split())
    user.config.unlink()
    user("init")
    config = tomllib.loads(user.config.read_text())
    assert config["backends"][config["default"]] == {"type": kind}
    user.config.write_text(re.sub(r"(?m)^# (?=(?!workspace_root)\w+ = )", "", user.config.read_text()))
    assert user("submit", "--dry-run", "--", "true").stdout.count("module load gcc")


def test_init_never_loses_a_config(user):
    user.config.write_text("# mine\n")
    assert "--force" in user("init", code=1).stderr
    user("init", "--force")
    user("init", "--force")
    assert Path(f"{user.config}.old1").read_text() == "# mine\n"


@pytest.mark.parametrize(
    ("profile", "complaint"),
    [
        ({"type": "ssh"}, "needs hosts"),
        ({"type": "ssh", "hosts": ["-V"]}, "is not a host"),
        ({"type": "ssh", "hosts": "down, mute"}, "is not a host"),
        ({"type": "ssh", "hosts": "down", "remote_root": "~/orch"}, "absolute path"),
        ({"type": "slurm", "remote_root": "/scratch"}, "set via"),
        ({"type": "local", "via": "down"}, "via is for schedulers"),
        ({"type": "slurn"}, "Did you mean 'slurm'"),
    ],
)
def test_a_profile_that_cannot_work_is_refused(user, profile, complaint):
    user.configure(**profile)
    assert complaint in user("doctor", code=1).stderr


def test_doctor_passes_on_this_machine(user):
    found = verdicts(user("doctor", "-b", "local"))
    assert found >= {("ok", check) for check in ("job", "workspace", "clock", "events", "cancel")}


def test_doctor_names_missing_commands(user):
    only_programs(user)
    assert "sbatch is not on PATH" in user("doctor", "-b", "slurm", code=1).stdout


def test_doctor_tells_a_silent_scheduler_from_a_refusal_and_a_closed_queue(user):
    user.env |= standins.install("pbs", user.cwd / "pbs")
    assert ("FAIL", "job") in verdicts(user("doctor", "-b", "pbs", "--queue", "nosuch", code=1))
    assert "still queued" in user("doctor", "-b", "pbs", "--queue", "closed", "--timeout", "1s", code=1).stdout
    assert user.finished("2")["state"] == "cancelled"
    (user.cwd / "pbs" / "down").touch()
    assert "the scheduler does not answer" in user("doctor", "-b", "pbs", code=1).stdout


def test_doctor_sees_a_nodes_wrong_clock(user):
    (user.cwd / "date").write_text(f"#!/bin/sh\nexec {shutil.which('date')} -d '1 hour' \"$@\"\n")
    (user.cwd / "date").chmod(0o755)
    user.env["PATH"] = f"{user.cwd}{os.pathsep}{user.env['PATH']}"
    assert re.search(r"FAIL +clock .* 3\d\d\d s ahead", user("doctor", "-b", "local", code=1).stdout)


@pytest.mark.needs("ssh")
@pytest.mark.needs("root")
def test_doctor_has_a_fix_for_each_broken_host(user, over_ssh):
    over_ssh(hosts=["down", "stranger", "keyless", "chatty"])
    said = user("doctor", code=1).stdout
    for finding, fix in [
        ("Connection refused", "host is up"),
        ("Host key verification failed", "fingerprint"),
        ("Permission denied", "second factor"),
        ("chatty does not see", "remote_root"),
    ]:
        assert re.search(rf"FAIL .*{finding}.*\n +Fix: .*{fix}", said), said


@pytest.mark.needs("ssh")
@pytest.mark.needs("root")
@pytest.mark.needs("slurm")
def test_what_init_writes_for_a_login_node_passes_doctor(user, sshd, far):
    user("init", "--force", "--via", "node1", "--remote-root", far, "--ssh-config", sshd.config)
    assert verdicts(user("doctor")) >= {("ok", check) for check in ("ssh", "commands", "job", "cancel")}
