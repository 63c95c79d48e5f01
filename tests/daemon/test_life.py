"""Starting, stopping and supervising the daemon itself."""

import os
import select
import shutil
import signal
import socket
import sys

import anyio
import pytest

from orchestrator.api import AsyncClient
from tests.daemon.doors import OK, PATIENCE, gated, lines
from tests.user import is_alive, until


def test_start_status_stop(user):
    assert "not running" in user("daemon", "status", code=3).stdout
    user("daemon", "stop")
    user("daemon", "start")
    pid = user.status()["pid"]
    user("daemon", "start")
    assert f"PID {pid} " in user("daemon").stdout
    assert f"PID {pid} " in user("daemon", "run", code=1).stderr
    assert f"PID {pid} " in user("daemon", "run", "--once").stderr
    user("daemon", "stop")
    assert not is_alive(pid)
    assert user.status()["pid"] is None
    assert "goes with" in user("daemon", "start", "--once", code=2).stderr


def test_it_starts_for_work_stays_for_it_and_leaves_when_idle(user):
    user.add_config('[daemon]\nidle_exit = "1s"')
    user("ls")
    assert not user.status()["running"]
    job = user.api.submit(gated(then="sleep 2"))
    pid = user.status()["pid"]
    user.open()
    until(lambda: not is_alive(pid))
    assert [entry["pid"] for entry in user.log("daemon.ready")] == [pid]
    assert user.events()[-1].items() >= {"id": job.id, "state": "succeeded"}.items()
    assert not user.status()["running"]


def test_any_command_replaces_a_dead_daemon_that_has_work(user, api):
    first = api.submit(gated())
    api.submit(["touch", "followed"], after=first)
    os.kill(pid := user.status()["pid"], signal.SIGKILL)
    until(lambda: not is_alive(pid))
    user("ls")
    user.open()
    until((user.cwd / "followed").exists)


def test_term_leaves_jobs_running_and_they_end_without_a_daemon(user, api):
    daemon = user.run_daemon(start_new_session=True)
    job = api.submit(["sh", "-c", f"echo $$ >pid; {gated()[2]}; exit 7"])
    [pid] = until(lambda: lines(user.cwd / "pid"))
    os.killpg(daemon.pid, signal.SIGTERM)
    assert daemon.wait(PATIENCE) == 0
    assert is_alive(pid)
    user.open()
    until(lambda: not is_alive(pid))
    assert not user.status()["running"]
    assert api.wait(job, timeout=PATIENCE).exit_code == 7


@pytest.mark.parametrize("abstract", [False, True])
def test_a_service_manager_hears_of_readiness_life_and_the_stop(user, abstract):
    name = f"@orch-test-{os.urandom(8).hex()}" if abstract else "notices"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(name.replace("@", "\0"))
        manager.settimeout(PATIENCE)
        daemon = user.start("daemon", "run", env={"NOTIFY_SOCKET": name, "WATCHDOG_USEC": "300000"})
        assert set(iter(lambda: manager.recv(100), b"READY=1")) <= {b"WATCHDOG=1"}
        assert user.status()["pid"] == daemon.pid
        assert [manager.recv(100) for _ in range(15)] == [b"WATCHDOG=1"] * 15
        while select.select([manager], [], [], 0)[0]:  # a full queue would drop the last notice
            manager.recv(100)
        daemon.terminate()
        assert set(iter(lambda: manager.recv(100), b"STOPPING=1")) <= {b"WATCHDOG=1"}
    assert daemon.wait(PATIENCE) == 0


def test_hup_takes_a_good_config_and_keeps_the_old_over_a_bad_one(user, api):
    daemon = user.run_daemon()
    assert user.ends(api.submit(["true"])) == [OK]
    user.add_config(f'[[hooks]]\ncommand = ["sh", "-c", "cat >>{user.cwd}/heard"]\nstates = ["succeeded"]')
    user("daemon", "reload")
    until(lambda: user.log("config.reloaded"))
    good = user.config.read_text()
    user.add_config("[deamon]")
    assert "Did you mean 'daemon'" in user("daemon", "reload", code=1).stderr
    daemon.send_signal(signal.SIGHUP)
    assert "deamon" in until(lambda: user.log("config.refused"))[0]["error"]
    user.config.write_text(good)
    job = api.submit(["true"])
    [heard] = until(lambda: lines(user.cwd / "heard"))
    assert f'"id":"{job.id}"' in heard


def test_cron_alone_moves_a_chain_along(user):
    user.add_config("[daemon]\nautostart = false")
    first = user.submit("--", *gated())
    user.submit("--after", first, "--", "touch", "followed")
    assert not user.status()["running"]
    user.open()
    until(lambda: user("daemon", "run", "--once") and (user.cwd / "followed").exists())
    assert not user.status()["running"]
    assert user.ends("last") == [OK]


def test_it_leaves_when_its_home_is_removed(user):
    daemon = user.run_daemon()
    shutil.rmtree(user.home)
    assert daemon.wait(PATIENCE) == 0
    assert not user.home.exists()


def test_a_damaged_journal_stops_no_other_job(user, api):
    broken = api.submit(["true"], after=(first := api.submit(gated())))
    sound = api.submit(["true"], after=first)
    user("daemon", "stop")
    (user.home / "active" / broken.id).write_text("rubbish\n")
    user.open()
    assert user.ends(first, sound) == [OK, OK]
    assert [entry["id"] for entry in user.log("job.damaged")] == [broken.id]
    (user.home / "active" / broken.id).unlink()


def test_rubbish_on_its_socket_ends_only_that_connection(user, api, monkeypatch):
    daemon = user.run_daemon()
    with monkeypatch.context() as inside:
        inside.chdir(user.home / "daemon")
        [name] = [name for name in os.listdir() if name.endswith(".sock")]
        for rubbish in (b"hello\n", b'{"read": "x"}\n', b'{"\xff": \xff}\n', b'{"x":' + b"[" * 50_000 + b"\n"):
            with socket.socket(socket.AF_UNIX) as client:
                client.settimeout(PATIENCE)
                client.connect(name)
                client.sendall(rubbish)
                assert client.recv(100) == b""
    assert user.ends(api.submit(["true"])) == [OK]
    assert daemon.poll() is None


@pytest.mark.needs("root", "slurm")
def test_commands_on_another_login_node_reach_it_through_files(user, slurm):
    renamed = "import os, socket, sys; socket.sethostname('elsewhere'); os.execv(sys.argv[1], sys.argv[1:])"
    daemon = user.run_daemon(wrapper=["unshare", "--uts", sys.executable, "-c", renamed])
    assert "on elsewhere" in user("daemon", "start").stderr
    assert "there" in user("daemon", "stop", code=1).stderr
    first = user.submit("--", *gated())
    second = user.submit("--after", first, "--array", "0-1", "--", "true")
    dropped = user.submit("--directive=--hold", "--", "true")
    user("cancel", dropped)
    user.open()

    async def wait():
        return await AsyncClient().wait_all([first, second, dropped], timeout=PATIENCE)

    assert [job.state for job in anyio.run(wait)] == ["succeeded", "succeeded", "cancelled"]
    until(lambda: not user.home.joinpath("active", second).exists())
    assert sum(event["state"] == "succeeded" for event in user.events()) == 4
    assert user.status()["pid"] == daemon.pid
