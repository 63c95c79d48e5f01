"""Logins: how few, never a prompt, and host keys."""

import subprocess

import pytest

from tests.remote.lab import told

pytestmark = pytest.mark.needs("ssh")


def test_commands_that_start_together_share_one_login(user, sshd):
    logins = sshd.logins
    commands = [user.spawn("init", "--print", "--hosts", "node1", "--ssh-config", sshd.config) for _ in range(12)]
    assert all("\nslots = " in command.communicate()[0] for command in commands)
    assert sshd.logins - logins == 1


def test_nothing_asks_for_a_passphrase_and_a_job_goes_once_an_agent_has_the_key(user, sshd, far):
    """Through a jump host, which ssh's BatchMode does not reach."""
    user.configure(type="ssh", hosts=["barred"], ssh_options=["-F", sshd.config])
    ask = user.cwd / "ask"
    ask.write_text(f"#!/bin/sh\ntouch {user.cwd}/asked\necho passphrase\n")
    ask.chmod(0o755)
    user.env |= {"SSH_ASKPASS": str(ask), "SSH_ASKPASS_REQUIRE": "force", "DISPLAY": ":99"}
    user.env["SSH_AUTH_SOCK"] = str(far / "agent")
    job = user.submit("--", "true")
    assert told(user, job, "Permission denied")["state"] == "waiting"
    assert not (user.cwd / "asked").exists()
    with subprocess.Popen(["ssh-agent", "-Da", far / "agent"], stdout=subprocess.PIPE) as agent:
        try:
            agent.stdout.readline()
            subprocess.run(["ssh-add", sshd.directory / "locked_key"], env=user.env, check=True)
            user("init", "--print", "--hosts", "barred", "--ssh-config", sshd.config)  # ends the rest after a denial
            assert user.finished(job)["state"] == "succeeded"
        finally:
            agent.terminate()


@pytest.mark.parametrize("host", ["stranger", "impostor"])
def test_a_host_with_an_unknown_or_a_changed_key_gets_no_job(user, over_ssh, sshd, host):
    over_ssh(hosts=[host])
    logins, known = sshd.logins, (sshd.directory / "known_hosts").read_text()
    job = user.submit("--", "true")
    assert told(user, job, "Host key verification failed")["state"] == "waiting"
    assert (sshd.logins, (sshd.directory / "known_hosts").read_text()) == (logins, known)


@pytest.mark.parametrize("kind", ["ssh", pytest.param("slurm", marks=pytest.mark.needs("slurm"))])
def test_a_job_waits_for_the_user_to_open_a_connection_and_then_needs_no_login(user, sshd, far, kind):
    options = ["-F", sshd.config, f"-oControlPath={far}/%n"]
    user.configure(type=kind, ssh_options=options, **{"hosts" if kind == "ssh" else "via": ["keyless"]})
    logins, denials = sshd.logins, sshd.log.count("[preauth]")
    job = user.submit("--", "true")
    told(user, job, "Permission denied")
    # Only the user can log in, as with a second factor.
    subprocess.run(["ssh", *options, "-oPubkeyAuthentication=yes", "-MNf", "keyless"], check=True)
    try:
        assert user.finished(job)["state"] == "succeeded"
        assert (sshd.logins - logins, sshd.log.count("[preauth]") - denials) == (1, 1)
        user("daemon", "stop")
    finally:
        subprocess.run(["ssh", *options, "-O", "exit", "keyless"], check=True)
