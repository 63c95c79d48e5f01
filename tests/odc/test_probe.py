import os
import socket
from pathlib import Path

import pytest

from tests.user import is_alive, until

# A host's name says how it behaves.
SSH = """#!/bin/sh
while [ "$1" != -- ]; do shift; done
echo "$2" >>asked
case $2 in
  hang*) echo $$ >"$2.part" && mv "$2.part" "$2.pid" && exec sleep 200 ;;
  dead*) echo "No route to host" >&2; exit 255 ;;
  busy*) mkdir "$2.once" && echo "kex_exchange_identification: Connection closed" >&2 && exit 255 ;;
  meet*) touch "$2.here"; for _ in $(seq 2000); do [ -e meet1.here ] && [ -e meet2.here ] && break; sleep 0.1; done ;;
esac
if [ -e "$2.slow" ]; then sleep 0.5; fi
[ ! -e "$2.down" ]
"""


@pytest.fixture
def pool(plugins):
    (plugins.root / "ssh").write_text(SSH)
    (plugins.root / "ssh").chmod(0o700)
    plugins.env["PATH"] = f"{plugins.root}:{plugins.env['PATH']}"

    def write(*hosts, probe_timeout="100s"):
        plugins.config.write_text(
            f'zones.z = {{ rms = "ssh", hosts = {list(hosts)}, probe = true, probe_timeout = "{probe_timeout}" }}'
        )

    return write


def assert_ended(pid_file):
    until(lambda: not is_alive(int(pid_file.read_text())), seconds=60)


def test_hosts_are_probed_together_and_bad_ones_passed_over(plugins, pool):
    pool("hang[1-8]", "dead1", "meet1", "busy1", "meet2")
    assert plugins.hosts("p", "z", 3) == ["meet1", "busy1", "meet2"]
    assert plugins.events()[0]["dead"] == ["dead1"]
    assert_ended(plugins.root / "hang1.pid")


def test_too_few_live_hosts_lease_nothing(plugins, pool):
    pool("dead1", "up1")
    message = plugins.refusal("orch-rp", "--res", '{"zone":"z","n":2}', "--id", "p")
    assert "1 dead (dead1: No route to host)" in message
    pool("hang1", probe_timeout="0.2s")
    message = plugins.refusal("orch-rp", "--res", '{"zone":"z"}', "--id", "p")
    assert "1 dead (hang1: no answer within 0.2 s)" in message
    assert plugins.leases() == []


def test_the_plugin_gives_up_before_its_probes_do(plugins, pool):
    pool("hang1")
    assert "in time" in plugins.refusal("orch-rp", "--res", '{"zone":"z"}', "--id", "p", "--timeout", "1s")
    assert plugins.leases() == []


def test_a_repeat_keeps_a_slow_host_and_replaces_a_dead_one(plugins, pool):
    pool("up1")
    assert plugins.hosts("p", "z", 1) == ["up1"]
    pool("up2", "up1")
    (plugins.root / "up1.slow").touch()
    assert plugins.hosts("p", "z", 1) == ["up1"]
    (plugins.root / "up1.down").touch()
    assert plugins.hosts("p", "z", 1) == ["up2"]
    assert plugins.leases()[0]["hosts"] == ["up2", "up1"]


def test_a_probing_call_blocks_no_other_and_clears_up_on_a_signal(plugins, pool):
    pool("hang1", "up1")
    with plugins.start("orch-rp", "--res", '{"zone":"z","n":2}', "--id", "p", "--timeout", "100s") as process:
        until(lambda: (plugins.root / "hang1.pid").exists() or process.poll() is not None)
        assert plugins.leases() == []
        process.terminate()
        assert process.communicate() == (b"", b"orch-rp: stopped by SIGTERM.\n")
    assert_ended(plugins.root / "hang1.pid")


@pytest.mark.needs("ssh")
def test_over_real_ssh(plugins):
    with socket.create_server(("127.0.0.1", 0)) as silent, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        ssh_config = plugins.root / "ssh_config"
        ssh_config.write_text(
            Path(os.environ["TESTBED_SSH_CONFIG"]).read_text()
            + f"Host silent\n HostName 127.0.0.1\n Port {silent.getsockname()[1]}\n"
            + f"Host closed\n HostName 127.0.0.1\n Port {closed.getsockname()[1]}\n"
        )
        plugins.config.write_text(f"""
            [zones.z]
            rms = "ssh"
            hosts = ["silent", "closed", "node1", "chatty", "node2"]
            ssh_options = ["-F", "{ssh_config}"]
            probe = true
            probe_timeout = "100s"
        """)
        assert plugins.hosts("p", "z", 3, "--timeout", "100s") == ["node1", "chatty", "node2"]


@pytest.mark.needs("ssh")
def test_a_new_host_key_is_accepted_unless_the_zone_forbids_it(plugins):
    options = ["-F", os.environ["TESTBED_SSH_CONFIG"], f"-oUserKnownHostsFile={plugins.root}/known_hosts"]
    zone = 'rms = "ssh", hosts = "node1", probe = true, probe_timeout = "100s"'
    plugins.config.write_text(f"""
        zones.usual = {{ {zone}, ssh_options = {options} }}
        zones.strict = {{ {zone}, ssh_options = {[*options, "-oStrictHostKeyChecking=yes"]} }}
    """)
    assert "Host key verification failed" in plugins.refusal("orch-rp", "--res", '{"zone":"strict"}', "--id", "p")
    assert plugins.hosts("p", "usual", 1) == ["node1"]
