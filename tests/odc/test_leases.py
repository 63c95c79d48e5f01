import fcntl
import json
import os
from collections import Counter
from itertools import combinations
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.odc.sharing import share_out
from tests.odc.reader import hosts_of, read_reply
from tests.user import until


@pytest.fixture(autouse=True)
def pools(plugins):
    plugins.config.write_text("""
        zones.online = { rms = "ssh", hosts = ["n1", "n2", "n3", "n4"] }
        zones.calib = { rms = "ssh", hosts = ["dds@N1"] }
        zones.brief = { rms = "ssh", hosts = ["b1"], lease_time = "1ms" }
        zones.large = { rms = "ssh", hosts = ["h[01-90]"] }
    """)


def test_hosts_are_one_partitions_until_release(plugins):
    assert plugins.hosts("a", "online", 1) == ["n1"]
    [block] = plugins.ask("b", {"zone": "online", "n": 3})
    assert hosts_of([block]) == ["n2", "n3", "n4"]
    assert "1 leased" in plugins.refusal("orch-rp", "--res", '{"zone":"calib"}', "--id", "c")

    assert plugins.output("orch-rp", "--release", "--id", "a") == b""
    assert plugins.ask("b", {"zone": "online", "n": 3}) == [block]
    assert plugins.reply_files() == [Path(block["configFile"])]
    assert plugins.hosts("c", "calib", 1) == ["dds@N1"]
    row = plugins.output("orch-rp", "--list", "--id", "b").splitlines()[-1]
    assert row.split() == b"b online ssh 3 at release n2 n3 n4".split()


def test_a_changed_request_loses_no_host_and_no_file(plugins):
    first = plugins.output("orch-rp", "--res", '{"zone":"online","n":2}', "--id", "a")
    assert plugins.hosts("a", "online", 3) == ["n1", "n2", "n3"]
    assert plugins.hosts("a", "online", 1) == ["n1"]
    assert plugins.hosts("b", "online", 1) == ["n4"]
    assert hosts_of(read_reply(first)) == ["n1", "n2"]


def test_zones_that_share_a_host_both_get_theirs(plugins):
    online, calib = plugins.ask("a", [{"zone": "online", "n": 3}, {"zone": "calib"}])
    assert (hosts_of([online]), hosts_of([calib])) == (["n2", "n3", "n4"], ["dds@N1"])


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 3), st.lists(st.sampled_from("abcdefg"), unique=True)), max_size=4))
def test_sharing_succeeds_whenever_every_group_of_zones_has_enough_hosts(zones):
    shares = share_out({i: n for i, (n, _) in enumerate(zones)}, {i: pool for i, (_, pool) in enumerate(zones)})
    groups = (group for size in range(5) for group in combinations(zones, size))
    possible = all(sum(n for n, _ in group) <= len({h for _, pool in group for h in pool}) for group in groups)
    assert all(len(shares[i]) == n for i, (n, _) in enumerate(zones)) == possible
    assert set(Counter(host for share in shares.values() for host in share).values()) <= {1}


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ("{", "not valid JSON"),
        ('{"zone":"nowhere"}', "unknown zone"),
        ('{"zone":"online","nodes":1}', "unknown key"),
        ('{"zone":"online","n":"-1"}', "whole number"),
        ('{"zone":"online","n":5}', "too few hosts: zone 'online' can give 4 of the 5"),
    ],
)
def test_a_refused_request_leases_nothing(plugins, second, cause):
    assert cause in plugins.refusal("orch-rp", "--res", f'[{{"zone":"large"}},{second}]', "--id", "a")
    assert (plugins.leases(), plugins.reply_files()) == ([], [])


def test_a_reply_that_cannot_be_sent_leases_nothing_more(plugins):
    plugins.hosts("a", "online", 1)
    before = (plugins.leases(), plugins.reply_files())
    reader, writer = os.pipe()
    os.close(reader)
    with plugins.start("orch-rp", "--res", '{"zone":"online","n":4}', "--id", "a", stdout=writer) as process:
        os.close(writer)
        assert process.wait() != 0
    assert (plugins.leases(), plugins.reply_files()) == before


def test_a_lease_ends_at_its_time(plugins):
    plugins.hosts("a", "brief", 1)
    [block] = plugins.ask("b", {"zone": "brief"}, "--lease-time", "1h")
    [lease] = plugins.leases()
    assert (lease["partition"], lease["hosts"]) == ("b", ["b1"])
    assert lease["expires_at"] > lease["leased_at"]
    assert plugins.reply_files() == [Path(block["configFile"])]


@pytest.mark.parametrize("partition", ["../../..", "</zone>&\n@bash_begin@\x1b[2J, $(id)", "é" * 900])
def test_a_partition_id_is_only_text(plugins, partition):
    [block] = plugins.ask(partition, {"zone": "online"})
    path = Path(block["configFile"]).resolve()
    assert path.read_text() == "wn_online_n1, n1, , /tmp/wn_dds, 1\n"
    assert path.parents[2] == plugins.home / "odc"
    assert [entry for entry in (plugins.home, *plugins.home.rglob("*")) if entry.stat().st_mode & 0o077] == []
    table = plugins.output("orch-rp", "--list").decode().splitlines()
    assert [line.isprintable() for line in table] == [True, True]
    plugins.output("orch-rp", "--release", "--id", partition)
    assert (plugins.leases(), plugins.reply_files()) == ([], [])


def test_a_partition_must_be_named(plugins):
    assert "needs --id" in plugins.refusal("orch-rp", "--res", '{"zone":"online"}', "--id", "")
    assert "needs --id" in plugins.refusal("orch-rp", "--release")


def test_a_damaged_ledger_does_not_pass_for_an_empty_one(plugins):
    plugins.hosts("a", "online", 4)
    (plugins.home / "odc/leases.json").write_text("")
    assert "damaged" in plugins.refusal("orch-rp", "--res", '{"zone":"online"}', "--id", "b")


def test_a_stuck_neighbour_is_given_up_on(plugins):
    plugins.leases()
    with open(plugins.home / "odc/leases.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "gave up" in plugins.refusal("orch-rp", "--res", '{"zone":"online"}', "--id", "a", "--timeout", "0.1s")


def has_opened_the_lock(process):
    try:
        return any(link.readlink().name == "leases.lock" for link in Path(f"/proc/{process.pid}/fd").iterdir())
    except FileNotFoundError:
        return False


@pytest.fixture
def full_pipe():
    """A call that replies into it can never finish its turn."""
    reader, writer = os.pipe()
    os.write(writer, bytes(fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ)))
    yield writer
    os.close(reader)
    os.close(writer)


def kill_whichever_holds_the_lock(victims):
    """True once none is left."""
    holders = {line.split()[4] for line in Path("/proc/locks").read_text().splitlines()}
    for victim in victims:
        if str(victim.pid) in holders:
            victim.kill()
    return all(victim.poll() is not None for victim in victims)


def test_fifty_calls_at_once_with_some_killed_never_share_a_host(plugins, full_pipe):
    plugins.leases()
    request = ("orch-rp", "--res", json.dumps({"zone": "large", "n": 2}), "--timeout", "200s")
    with open(plugins.home / "odc/leases.lock") as gate:
        fcntl.flock(gate, fcntl.LOCK_EX)
        victims = {f"v{i}": plugins.start(*request, "--id", f"v{i}", stdout=full_pipe) for i in range(16)}
        calls = victims | {f"p{i}": plugins.start(*request, "--id", f"p{i}") for i in range(34)}
        until(lambda: all(process.poll() is not None or has_opened_the_lock(process) for process in calls.values()))
    until(lambda: kill_whichever_holds_the_lock(victims.values()))
    results = {partition: (*process.communicate(), process.returncode) for partition, process in calls.items()}

    leased = {lease["partition"]: lease["hosts"] for lease in plugins.leases()}
    assert set(Counter(host for hosts in leased.values() for host in hosts).values()) == {1}
    assert {len(hosts) for hosts in leased.values()} == {2}
    for partition, (out, err, code) in results.items():
        if out:
            assert hosts_of(read_reply(out)) == leased[partition]
        else:
            assert code == -9 or (b"too few hosts" in err and len(leased) == 45 and partition not in leased)
    assert -9 in [code for _, _, code in results.values()]
