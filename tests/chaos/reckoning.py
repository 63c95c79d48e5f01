"""Holds the records and the events against the jobs' own tally."""

import re
from collections import Counter, defaultdict
from pathlib import Path

from orchestrator.store import lease


def reckon(rig, may_be_cut=lambda record: False):
    """Returns the figures. `may_be_cut` picks the jobs whose attempts the faults themselves could have ended."""
    starts, ends = _read_tally(rig)
    jobs = {record["id"]: record for record in rig.json_lines("ls", "--json")}
    assert rig.accepted <= jobs.keys(), f"lost: {rig.accepted - jobs.keys()}"
    tasks = {}
    for job_id, record in jobs.items():
        members = rig.json_lines("ls", "--json", job_id) if record.get("counts") else [record]
        tasks.update((member["id"], member) for member in members)
    assert {task_id for task_id, _ in starts} <= tasks.keys(), "a job ran that has no record"
    cut = 0
    for task_id, record in tasks.items():
        last = task_id, record["attempt"]
        assert (task_id, record["attempt"] + 1) not in starts, f"an attempt that is not on record: {record}"
        if record["state"] == "succeeded":
            assert last in ends and ends[last][1] == 0, f"success without the job's word: {record}"
        else:
            assert task_id in rig.cancelled and record["state"] == "cancelled", f"it did not succeed: {record}"
        for attempt in range(1, record["attempt"]):
            place, code = ends.get((task_id, attempt), (-1, None))
            assert place < starts.get((task_id, attempt + 1), place + 1), f"two attempts ran at once: {record}"
            if code != 3:
                assert may_be_cut(record), f"attempt {attempt} was given up for nothing: {record}"
                cut += 1
        if parent := rig.parents.get(task_id):
            parents_end = ends[parent, tasks[parent]["attempt"]][0]
            assert starts.get((task_id, 1), starts[last]) > parents_end, f"it ran before its parent ended: {record}"
    assert not rig.tracebacks, rig.tracebacks[0]
    log = Path(lease.log_path(rig.home))
    alarms = re.findall(r".*\.(?:crashed|damaged)\".*", log.read_text()) if log.exists() else []
    assert not alarms, alarms[0]
    return {
        "jobs": len(jobs),
        "tasks": len(tasks),
        "states": dict(Counter(record["state"] for record in tasks.values())),
        "attempts run": len(starts),
        "attempts that a fault ended": cut,
        "events": _check_events(rig, jobs | tasks),
        "faults": dict(rig.faults),
    }


def _read_tally(rig):
    """By (task, attempt): the line of its start, and the line and code of its end."""
    starts, ends = {}, {}
    for place, line in enumerate(rig.tally.read_text().splitlines()):
        what, task_id, attempt, *code = line.split()
        key = task_id, int(attempt)
        if what == "start":
            assert key not in starts, f"an attempt ran twice: {key}"
            starts[key] = place
        else:
            ends[key] = place, int(code[0])
    return starts, ends


def _check_events(rig, records):
    events = rig.json_lines("events")
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1)), "the events have a gap"
    stories = defaultdict(list)
    for event in events:
        story = stories[event["id"]]
        before = story[-1]["state"] if story else "waiting" if "." in event["id"] else None
        assert event["previous"] == before != event["state"], f"an event is missing or doubled: {[*story, event]}"
        story.append(event)
    for record_id, record in records.items():
        story = stories[record_id]
        assert story[-1]["state"] == record["state"], f"no event for the end of {record}"
        if not record.get("counts"):
            assert story[-1]["attempt"] == record["attempt"], f"no events for the last attempt of {record}"
            runs = [event["attempt"] for event in story if event["state"] == "running"]
            assert len(runs) == len(set(runs)), f"one attempt started twice in the events: {story}"
    return len(events)
