"""What a power cut, a full disk or a slip of the hand can do to the files of ORCH_HOME."""

import json
import random
from contextlib import suppress
from pathlib import Path

import pytest

from orchestrator.client.records import record, task_records
from orchestrator.client.references import Target
from orchestrator.core.states import State
from orchestrator.store.checkpoints import checkpoint_path
from orchestrator.store.home import FORMAT, Home
from orchestrator.store.journal import DamagedError
from orchestrator.store.ledger import Ledger
from tests.chaos.storm import small_disk
from tests.stored.states import HERE, restore
from tests.user import until

HARMS = {
    "emptied": lambda content: b"",
    "cut short": lambda content: content[:20],
    "zeroed": lambda content: bytes(len(content)),
    "noise": lambda content: random.Random(0).randbytes(4000),
    "other JSON": lambda content: b'[1]\n{"seq": "x"}\n',
}


@pytest.fixture
def ids(user):
    records = restore(HERE / f"format-{FORMAT}", user)
    return {record["name"]: job_id for job_id, record in records.items() if "." not in job_id}


def spoil(harm, *paths):
    for path in paths:
        path.write_bytes(HARMS[harm](path.read_bytes() if path.exists() else b"x"))


@pytest.mark.parametrize("harm", HARMS)
def test_damage_costs_only_the_jobs_whose_files_it_hit(user, ids, harm):
    home, lost = user.home, (ids["succeeded"], ids["queued"])
    journals = home / "settled/0" / lost[0], home / "active" / lost[1]
    shared = (path for pattern in ("ids", "daemon/*", "sites/*", "events/*") for path in home.glob(pattern))
    spoil(harm, *journals, *shared, home / f"sweeps/{ids['sweep']}.rows", home / f"sweeps/{ids['packed']}.checkpoint")

    user("wait", "--timeout", "90s", ids["running"])
    listing = user("ls", "--json")
    assert {json.loads(line)["id"] for line in listing.stdout.splitlines()} == {*ids.values()} - {
        *lost,
        ids["packed-lanes"],
    }
    for job_id, journal in zip(lost, journals, strict=True):
        assert str(journal) in listing.stderr
        assert "is damaged" in user("show", job_id, code=1).stderr

    retry = user("retry", ids["sweep"], "-b", "local", code=None)
    assert ".rows" in retry.stderr + user.finished(ids["sweep"])["reason"]
    new = user.submit("--", "/bin/true")
    assert int(new) > max(map(int, ids.values()))
    assert user.finished(new)["state"] == "succeeded"
    until(lambda: f'"id":"{new}","state":"succeeded"' in user("events").stdout)
    assert "crashed" not in (home / "daemon/log.jsonl").read_text(errors="replace")
    assert user("daemon", "status").stdout.startswith("running")


def test_a_record_that_reads_well_but_cannot_be_does_not_end_the_daemon(user, ids):
    with (user.home / "active" / ids["waiting"]).open("a") as journal:
        journal.write('{"at":1,"task":{"memory_step":9}}\n')
    user("daemon", "start")
    until(lambda: "job.crashed" in (user.home / "daemon/log.jsonl").read_text())
    assert user.finished(user.submit("--", "/bin/true"))["state"] == "succeeded"
    assert "daemon.crashed" not in (user.home / "daemon/log.jsonl").read_text()


def test_a_journal_cut_or_changed_anywhere_is_read_or_reported(user, ids):
    home, dice = Home(user.home), random.Random(0)
    journal = Path(home.settled_path(int(ids["sweep"])))
    whole, read = journal.read_bytes(), 0
    for at in range(0, len(whole), 3):
        for content in (whole[:at], whole[:at] + bytes([dice.choice(b'09"{,\n\0\xff')]) + whole[at + 1 :]):
            journal.write_bytes(content)
            with suppress(DamagedError):
                ledger = Ledger(home, int(ids["sweep"]))
                read += len([record(Target(ledger)), *task_records(Target(ledger))])
    assert read


def test_a_changed_checkpoint_is_passed_over(user, ids):
    home, job_id = Home(user.home), int(ids["packed"])
    Ledger(home, job_id).save_checkpoint()
    assert Ledger(home, job_id).checkpointed
    path = Path(checkpoint_path(home, job_id))
    whole = path.read_bytes()
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        ledger = Ledger(home, job_id)
        assert (ledger.checkpointed, ledger.count(State.FAILED)) == (0, 1)


def test_a_counter_that_fell_behind_gives_no_id_twice(user, ids):
    (user.home / "settled/0/2").unlink()
    (user.home / "ids").write_text(f"{1:20}\n")
    assert Home(user.home).reserve_ids(2)[0] > max(map(int, ids.values()))


def test_a_damaged_stamp_is_named_and_can_be_removed(user, ids):
    stamp = (user.home / "format").read_text()
    spoil("zeroed", user.home / "format")
    assert "format is damaged" in user("ls", code=1).stderr
    (user.home / "format").unlink()
    user("wait", "--timeout", "90s", ids["running"], ids["succeeded"])
    assert (user.home / "format").read_text() == stamp


@pytest.mark.needs("root")
def test_a_full_disk_says_so_and_loses_nothing(user):
    with small_disk(user.home, 1):
        first = user.submit("--", "/bin/sh", "-c", "until [ -e go ]; do /bin/sleep 0.1; done")
        second = user.submit("--after", first, "--", "/bin/true")
        until(lambda: user.show(first)["state"] == "running")
        ballast = user.home / "ballast"
        with pytest.raises(OSError, match="No space"):
            ballast.write_bytes(bytes(2**20))
        refused = user("submit", "--", "/bin/true", code=1)
        assert (refused.stdout, "No space left on device" in refused.stderr) == ("", True)
        (user.cwd / "go").touch()
        user("daemon", "stop")
        assert [each["id"] for each in user.records()] == [first, second]
        ballast.unlink()
        user("wait", "--timeout", "90s", first, second)
        user("daemon", "stop")
