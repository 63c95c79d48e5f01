import shutil

import pytest

from tests import standins
from tests.remote.lab import words_in
from tests.user import held_until, until

pytestmark = pytest.mark.needs("ssh", "slurm")


def test_the_next_login_node_takes_over_and_the_laptop_needs_no_scheduler(user, over_ssh, sshd, far):
    over_ssh(type="slurm", via=["down", "node1", "spare"], remote_root=far)
    user.env["SLURM_CONF"] = "/dev/null/none"
    job = user.submit("--output", "id", "--shell", f"echo $SLURM_JOB_ID >id; {held_until(far / 'gate')}")
    until(lambda: list(far.glob("*/0/1/id")))
    sshd.stop()
    (far / "gate").touch()
    record = user.finished(job)
    assert (record["state"], record["attempt"]) == ("succeeded", 1)
    assert (user.cwd / "id").read_text() == f"{record['native_id']}\n"


def test_an_array_is_found_through_the_next_login_node_if_the_first_dies_as_it_submits(user, over_ssh, sshd, far):
    over_ssh(type="slurm", via=["node1", "spare"])
    (far / "sbatch").write_text(
        f'#!/bin/sh\n{shutil.which("sbatch")} "$@" >{far}/accepted\n{held_until(far / "gate")}\n'
    )
    (far / "sbatch").chmod(0o755)
    (sshd.home / ".bashrc").write_text(f"PATH={far}:$PATH\n")
    submitting = user.spawn("submit", "--array", "1-2", "--shell", "echo $SLURM_ARRAY_JOB_ID.{index} >>ran")
    (native_id,) = until(lambda: words_in(far / "accepted"))
    sshd.stop()
    (far / "gate").touch()
    assert user.finished(submitting.communicate()[0].strip())["state"] == "succeeded"
    assert sorted(words_in(user.cwd / "ran")) == [f"{native_id}.1", f"{native_id}.2"]


def test_a_scheduler_that_only_a_login_shell_knows_is_found_and_used(user, sshd, far):
    (sshd.home / ".bash_profile").write_text(f"echo Welcome; PATH={standins.install('pbs', far / 'pbs')['PATH']}\n")
    user("init", "--force", "--via", "node1", "--type", "pbs", "--remote-root", far, "--ssh-config", sshd.config)
    sweep = user.submit("--array", "1-2", "--output", "out{index}", "--shell", "echo {index} >out{index}")
    assert user.finished(sweep)["state"] == "succeeded"
    assert [words_in(user.cwd / f"out{n}") for n in "12"] == [["1"], ["2"]]


def test_a_packed_sweep_on_a_shared_file_system_has_the_callers_environment(user, over_ssh):
    over_ssh(type="slurm", via="node1")
    user.env["MINE"] = "mine"
    user("run", "--array", "1-3", "--pack", "1", "--shell", "echo $MINE-{index} >>ran")
    assert sorted(words_in(user.cwd / "ran")) == ["mine-1", "mine-2", "mine-3"]


def test_a_refusal_comes_in_the_schedulers_words(user, over_ssh, far):
    over_ssh(type="slurm", via="node1", remote_root=far)
    assert "nvalid partition" in user("submit", "--queue", "nosuch", "--", "true", code=1).stderr


@pytest.mark.parametrize(
    ("kind", "packing"),
    [
        *(pytest.param(kind, [], marks=pytest.mark.needs(kind), id=kind) for kind in ("slurm", "sge", "condor")),
        pytest.param("slurm", ["--pack", "1"], id="packed"),
    ],
)
def test_a_sweep_is_staged_there_and_back(user, over_ssh, far, kind, packing):
    over_ssh(type=kind, via="guest" if kind == "condor" else "chatty", remote_root=far)
    (user.cwd / "ref").write_text("ref ")
    arguments = ["--array", "1-2", *packing, "--input", "ref", "--output", "out/{index}"]
    job = user.submit(*arguments, "--shell", "{ cat ref; echo {index}; } >out/{index}")
    assert user.finished(job)["state"] == "succeeded"
    assert [(user.cwd / "out" / n).read_text() for n in "12"] == ["ref 1\n", "ref 2\n"]
    until(lambda: not list(far.glob("*/launches/*")))


def test_a_job_that_is_cancelled_in_the_queue_can_never_start_there(user, over_ssh, far):
    over_ssh(type="slurm", via="node1", remote_root=far)
    job = user.submit("--directive=--hold", "--", "true")
    user("cancel", job)
    assert user.finished(job)["state"] == "cancelled"
    assert [claim.is_dir() for claim in far.glob("*/0/1/.claim.*")] == [True]
