import pytest

from tests.user import held_until, until

pytestmark = [pytest.mark.needs("ssh"), pytest.mark.needs("root"), pytest.mark.needs("slurm")]


def test_the_next_login_node_takes_over_and_the_laptop_needs_no_scheduler(user, over_ssh, sshd, far):
    over_ssh(type="slurm", via=["down", "node1"], remote_root=far)
    user.env["SLURM_CONF"] = "/dev/null/none"
    job = user.submit("--output", "id", "--shell", f"echo $SLURM_JOB_ID >id; {held_until(far / 'gate')}")
    until(lambda: user.show(job)["state"] == "running")
    sshd.drop_connections()
    (far / "gate").touch()
    record = user.finished(job)
    assert (record["state"], record["attempt"]) == ("succeeded", 1)
    assert (user.cwd / "id").read_text() == f"{record['native_id']}\n"


def test_a_refusal_comes_in_the_schedulers_words(user, over_ssh, far):
    over_ssh(type="slurm", via="node1", remote_root=far)
    assert "nvalid partition" in user("submit", "--queue", "nosuch", "--", "true", code=1).stderr


def test_an_array_is_staged_there_and_back(user, over_ssh, far):
    over_ssh(type="slurm", via="node1", remote_root=far)
    (user.cwd / "ref").write_text("ref ")
    arguments = ["--array", "1-2", "--input", "ref", "--output", "out/{index}"]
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
