import json
import os
import re

import pytest

from orchestrator.core.states import FINAL, State
from orchestrator.store.home import FORMAT
from tests.stored.states import HERE, ROOT, restore
from tests.user import until

each_format = pytest.mark.parametrize(
    "stored", [HERE / f"format-{n}" for n in range(1, FORMAT + 1)], ids=os.path.basename
)


@each_format
def test_this_release_reads_a_stored_directory_and_goes_on_with_it(user, stored):
    then = restore(stored, user)
    assert {record["state"] for record in then.values()} == set(State)
    ids = {record["name"]: job_id for job_id, record in then.items() if "." not in job_id}
    old_events = [json.loads(line) for path in sorted(user.home.glob("events/*.jsonl")) for line in path.open()]

    ended = [record for record in then.values() if record["state"] in FINAL]
    shown = user("show", "--json", *(record["id"] for record in ended)).stdout.splitlines()
    for old, new in zip(ended, map(json.loads, shown), strict=True):
        assert {key: new[key] for key in old} == old
    assert "hello" in user("logs", ids["succeeded"]).stdout

    user("wait", "--timeout", "90s", ids["running"])
    in_flight = ids["waiting"], ids["submitting"], ids["queued"]
    until(lambda: [r["attempt"] for r in user.records("--state", "queued") if r["id"] in in_flight] == [1, 1, 1])
    assert user.show(ids["queued"])["native_id"] == then[ids["queued"]]["native_id"]

    user("retry", ids["sweep"], "-b", "local")
    assert user.finished(ids["sweep"])["counts"] == {"succeeded": 3}
    assert "Müller" in user("logs", f"{ids['sweep']}.1").stdout
    assert int(user.submit("--", "/bin/true")) > max(map(int, ids.values()))

    events = [json.loads(line) for line in user("events").stdout.splitlines()]
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert [{key: new[key] for key in old} for old, new in zip(old_events, events, strict=False)] == old_events
    last = {}
    for event in events:
        assert event["previous"] == last.get(event["id"], "waiting" if "." in event["id"] else None)
        last[event["id"]] = event["state"]


@each_format
def test_a_stored_directory_names_no_real_path(stored):
    text = "".join(path.read_text() for path in stored.rglob("*") if path.is_file())
    assert set(re.findall(r"(?<![\w/])/[A-Za-z]\w+", text)) == {ROOT, "/bin"}


@pytest.mark.parametrize("stamp", [f"{FORMAT + 1} 0a1b2c3d\n", f"{FORMAT + 1} with other parts\n"])
def test_a_newer_format_is_refused_and_left_alone(user, stamp):
    user.home.mkdir()
    (user.home / "format").write_text(stamp)
    for command in (["ls"], ["submit", "--", "true"], ["daemon", "start"]):
        assert "from a newer Orch" in user(*command, code=1).stderr
    assert os.listdir(user.home) == ["format"]
