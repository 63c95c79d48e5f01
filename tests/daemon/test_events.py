"""The event log, docs/events.md, and hooks."""

import json
import re
import signal
import subprocess
from datetime import datetime, timedelta

import pytest

from orchestrator.api import Event
from orchestrator.core.states import Cause, State
from tests.daemon.doors import OK, PATIENCE, ROOT, blocks, gated, lines
from tests.user import ORCH, until

ROWS = re.findall(r"(?m)^\| `(\w+)` \| (.*?) \|(.*?)\|", (ROOT / "docs" / "events.md").read_text())
SCHEMA = {key: (types.split(", "), re.findall("`(.*?)`", values)) for key, types, values in ROWS}
TYPES = {int: "integer", str: "string", type(None): "null"}


def check(event):
    assert list(event) == list(SCHEMA)
    for key, (types, values) in SCHEMA.items():
        assert TYPES[type(event[key])] in types, (key, event)
        assert not values or event[key] in (*values, None), (key, event)
    assert datetime.fromisoformat(event["timestamp"]).utcoffset() == timedelta(0)
    assert re.fullmatch(r"\d+(\.\d+(-\d+)?)?", event["id"])
    assert (event["level"] == "error") == (event["state"] == "failed")


def numbers(events):
    return [event["seq"] for event in events]


def flood(api, parent, tasks):
    """An event a task, at no cost in processes."""
    return api.cancel(api.submit(["true"], array=range(tasks), after=parent))[0]


def test_the_page_names_every_key_state_and_cause():
    assert tuple(SCHEMA) == Event.__struct_fields__
    assert (SCHEMA["state"][1], SCHEMA["cause"][1]) == (list(State), list(Cause))
    check(json.loads(*blocks("events.md", "json")))


def test_each_change_gives_one_event_that_fits_the_schema_across_restarts(user, api):
    slow = api.submit(gated(), name='odd "name"\x1b[2J')
    retried = api.submit(["false"], retries=1)
    dropped = api.submit(["true"], after=slow)
    user.reaches(slow, "running")
    user("daemon", "stop")
    user.open()
    api.cancel(dropped)
    sweep, packed = api.submit(["test", "{index}", "=", "0"], array=range(2)), api.map(["true"], ["a", "b"], pack=1)
    huge = flood(api, retried, 60_000)
    user.ends(slow, retried, sweep, packed)
    user("daemon", "stop")
    api.retry(dropped)
    user.ends(dropped)
    events = user.events()
    assert numbers(events) == list(range(1, user.status()["seq"] + 1))
    stories = {}
    for event in events:
        check(event)
        story = stories.setdefault(event["id"], ["waiting" if "." in event["id"] else None])
        assert story[-1] == event["previous"] != event["state"]
        story.append(event["state"])
    run = ["waiting", "submitting", "queued", "running"]
    assert stories[slow.id] == [None, *run, "succeeded"]
    assert stories[retried.id] == [None, *run, *run, "failed"]
    assert stories[dropped.id] == [None, "waiting", "cancelled", *run, "succeeded"]
    assert stories[f"{sweep.id}.1"] == [*run, "failed"]
    assert (stories[sweep.id][-1], stories[packed.id][-1]) == ("failed", "succeeded")
    assert len(stories[f"{huge.id}.0-59999"]) == 2
    assert {event["event"] for event in events} == set(SCHEMA["event"][1])
    assert user.events("--after", "7") == events[7:]
    assert user.events("--after", str(len(events))) == []


def test_rotation_loses_nothing_for_a_follower_and_a_stalled_one_delays_nobody(user, api):
    user.add_config('[daemon]\nevent_file_size = "1M"\nevent_files = 2')
    parent, seen = api.submit(gated()), user.cwd / "seen"
    with seen.open("w") as out:
        user.start("events", "-f", stdout=out)
    stalled = user.start("events", "-f", stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    assert json.loads(stalled.stdout.readline())["seq"] == 1
    stalled.send_signal(signal.SIGSTOP)
    for round_ in range(4):
        sweep = flood(api, parent, 4000)
        until(lambda: any(f'"id":"{sweep.id}","state":"cancelled"' in line for line in lines(seen)[-5:]))  # noqa: B023
        if round_ == 1:
            user("daemon", "stop")
    user.open()
    assert user.ends(parent) == [OK]
    last = user.status()["seq"]
    until(lambda: len(lines(seen)) >= last)
    assert numbers(map(json.loads, lines(seen))) == list(range(1, last + 1))
    assert len(list(user.home.glob("events/*.jsonl"))) == 2
    late = user("events")
    kept = numbers(map(json.loads, late.stdout.splitlines()))
    assert kept == list(range(kept[0], last + 1))
    assert f"events 1 to {kept[0] - 1} are no longer kept" in late.stderr
    stalled.send_signal(signal.SIGCONT)
    assert last in (json.loads(line)["seq"] for line in stalled.stdout)
    assert "no longer kept" in stalled.stderr.readline()


def test_a_line_that_a_crash_cut_short_is_written_again(user, api):
    job = api.submit(gated())
    user.reaches(job, "running")
    whole = user.events()
    user("daemon", "stop")
    [log] = user.home.glob("events/*.jsonl")
    log.write_bytes(log.read_bytes()[:-20])
    (user.home / "events" / "cursors").unlink()
    assert user.events() == whole


@pytest.mark.needs("jq")
def test_the_jq_recipes(user, api):
    _, failures, resuming = blocks("events.md", "sh")
    env = user.env | {"PATH": f"{ORCH.parent}:{user.env['PATH']}"}

    def consume():
        return subprocess.run(["sh", "-ec", resuming], env=env, capture_output=True, text=True, check=True).stdout

    # timeout passes its signal on to the whole pipeline.
    with subprocess.Popen(
        ["timeout", str(PATIENCE), "sh", "-c", failures], env=env, stdout=subprocess.PIPE
    ) as follower:
        sweep = api.submit(["test", "{index}", "=", "0"], array=range(2), name="pair")
        assert follower.stdout.readline().decode() == f"{sweep.id}.1\tpair\texit\n"
        follower.terminate()
    user.ends(sweep)
    assert [consume(), consume()] == [f"{sweep.id}.0\n", ""]
    user.ends(job := api.submit(["true"]))
    assert consume() == f"{job.id}\n"


def hook(user, script, **keys):
    keys = {"command": ["sh", "-c", f"cd {user.cwd}; {script}"]} | keys
    user.add_config("[[hooks]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items()))


def test_hooks_get_their_events_in_order_whatever_other_hooks_do(user, api):
    user.add_config('[[hooks]]\ncommand = ["/no/such/hook"]\nstates = "failed"')
    hook(user, "exec sleep 600", states=["failed"], tasks=False, timeout="1s")
    hook(user, "cat >>all")
    hook(user, 'cat >>ends; echo "$ORCH_HOME" >home', states=["succeeded", "failed"], tasks=False)
    sweep = api.submit(["test", "{index}", "=", "0"], array=range(2))
    user.ends(sweep)
    events = user("events").stdout.splitlines()
    until(lambda: lines(user.cwd / "home"))
    assert lines(user.cwd / "all") == events
    assert lines(user.cwd / "ends") == events[-1:]
    assert lines(user.cwd / "home") == [str(user.home)]
    complaints = " ".join(entry["error"] for entry in user.log("hook.failed"))
    assert "cannot run /no/such/hook" in complaints
    assert "did not answer within 1 s" in complaints


def test_a_slow_hook_delays_no_job_and_the_next_daemon_catches_up(user, api):
    hook(user, f"touch began; {gated()[2]}; cat >>heard", states=["succeeded"], timeout="10m")
    first = api.submit(["true"])
    until((user.cwd / "began").exists)
    assert user.ends(second := api.submit(["true"], after=first)) == [OK]
    user("daemon", "stop")
    user.open()
    user("daemon", "run", "--once")
    user("daemon", "run", "--once")
    assert [json.loads(line)["id"] for line in lines(user.cwd / "heard")] == [first.id, second.id]
