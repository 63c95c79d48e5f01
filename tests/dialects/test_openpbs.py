"""The PBS dialect on openpbs.jsonl: commands and replies recorded from OpenPBS 23.06.06 on one node."""

import json
from pathlib import Path

import pytest

from orchestrator.backends.dialect import NEEDS_A_PERSON, UnreachableError
from orchestrator.core.states import Accepted, Cause, Deferred, Phase, Refused, Unknown
from orchestrator.system.commands import Reply
from tests.dialects.talk import dialect, out, play, request

RECORDED = [json.loads(line) for line in Path(__file__).with_name("openpbs.jsonl").read_text().splitlines()]


def reply(case):
    row = next(row for row in RECORDED if row["case"] == case)
    return Reply(row["exit"], row["stdout"], row["stderr"])


def as_text(*cases):
    """Replies that were recorded as JSON, in the form of `qstat -f`."""
    jobs = {i: job for case in cases for i, job in json.loads(reply(case).stdout)["Jobs"].items()}
    text = "".join(f"Job Id: {i}\n" + "".join(f"    {k} = {v}\n" for k, v in job.items()) for i, job in jobs.items())
    return {i: job["Job_Name"] for i, job in jobs.items()}, out(text)


def test_every_recorded_submission_is_sorted_as_its_exit_code_says():
    rows = [row for row in RECORDED if row["argv"][0] == "qsub"]
    assert len(rows) > 50
    for row in rows:
        outcome = play(dialect("pbs").submit(request()), Reply(row["exit"], row["stdout"], row["stderr"]))
        expected = {0: Accepted, 3: Deferred, 38: Deferred, 162: Unknown}.get(row["exit"], Refused)
        assert isinstance(outcome, expected), row["case"]
        assert row["exit"] or outcome.native_id == row["stdout"].strip()


def test_only_an_outage_fails_a_recorded_deletion():
    for row in (row for row in RECORDED if row["argv"][0] == "qdel" and row["exit"] != 162):
        play(dialect("pbs").remove(row["argv"][1:]), Reply(row["exit"], row["stdout"], row["stderr"]))
    with pytest.raises(UnreachableError):
        play(dialect("pbs").remove(["84.pbshost"]), reply("server down: qdel"))


@pytest.mark.parametrize(
    ("case", "native_id", "name", "phase", "reason", "code"),
    [
        ("running: -f", "0.pbshost.example.org", "basic", Phase.RUNNING, "", None),
        (
            "queued, can never run: -f",
            "1.pbshost",
            "a_long_job_name_tok_0123456789abcdef",
            Phase.PENDING,
            NEEDS_A_PERSON,
            None,
        ),
        ("finished 3: -f", "5.pbshost", "fin3", Phase.ENDED, "failed", 3),
    ],
)
def test_wrapped_records_are_read_whatever_the_servers_name(case, native_id, name, phase, reason, code):
    word = play(dialect("pbs").query({native_id: name}), reply(case))[native_id]
    assert (word.phase, word.exit_code) == (phase, code)
    assert reason in word.reason
    assert "\t" not in word.reason


@pytest.mark.parametrize(
    ("case", "phase", "cause", "code", "cancelled"),
    [
        ("queued, cpus busy: json", Phase.PENDING, None, None, False),
        ("held: json", Phase.PENDING, None, None, False),
        ("exiting (output copy failing): json", Phase.RUNNING, None, None, False),
        ("finished 0: json", Phase.ENDED, None, 0, False),
        ("qdel before start: json", Phase.ENDED, None, None, True),
        ("killed by qdel: json", Phase.ENDED, None, 143, True),
        ("killed by walltime: json", Phase.ENDED, Cause.TIMEOUT, None, False),
        ("dependency failed: json", Phase.ENDED, None, None, False),
    ],
)
def test_each_recorded_ending(case, phase, cause, code, cancelled):
    tokens, text = as_text(case)
    (word,) = play(dialect("pbs").query(tokens), text).values()
    assert (word.phase, word.cause, word.exit_code, word.cancelled) == (phase, cause, code, cancelled)


def test_an_odd_environment_in_one_record_hides_no_job():
    cases = (
        "-V, numbers",
        "-V, trailing backslash",
        "-V, newline and control characters",
        "-V, byte that is not UTF-8",
    )
    tokens, text = as_text(*(f"{case}: json" for case in cases))
    assert play(dialect("pbs").query(tokens), text).keys() == tokens.keys()


def test_without_history_the_empty_answer_is_not_believed():
    pbs, calls = dialect("pbs"), []
    replies = (reply("history off: -x of running job"), reply("running: -f"))
    assert play(pbs.query({"0.pbshost": "basic"}), *replies, calls=calls)["0.pbshost"].phase is Phase.RUNNING
    for case in ("history off: finished, qstat", "history on: finished then unknown, no -x"):
        assert play(pbs.query({"0.pbshost": "basic"}), reply(case), calls=calls) == {}
    assert ["-x" in call.argv for call in calls] == [True, False, False, False]


def test_a_token_is_found_with_or_without_history():
    assert play(dialect("pbs").find("x"), reply("history off: qselect -x"), reply("qselect exact name")) == "1.pbshost"
    assert play(dialect("pbs").find("x"), reply("array: qselect")) == "65[].pbshost"
    assert play(dialect("pbs").find("x"), reply("no jobs: qselect")) is None


@pytest.mark.parametrize("case", ["server down: qstat id", "server down: json"])
def test_a_server_that_is_down_is_no_empty_queue(case):
    with pytest.raises(UnreachableError):
        play(dialect("pbs").query({"84.pbshost": "x"}), reply(case))


def test_each_element_has_its_own_state():
    tokens = {f"65[{index}].pbshost": "arr" for index in (1, 2, 9)}
    parent, ended = as_text("array parent running: json")[1], as_text("array: finished subjob, no -x, json")[1]
    words = play(dialect("pbs").query(tokens), parent, reply("array: -x -t -w"), ended)
    assert [(words[i].phase, words[i].exit_code) for i in tokens] == [
        (Phase.ENDED, 3),
        (Phase.RUNNING, None),
        (Phase.PENDING, None),
    ]


def test_an_element_deleted_before_it_started_has_no_exit_code():
    records = out(reply("array finished: fields").stdout.replace("    job_state", "    Job_Name = arr\n    job_state"))
    tokens = {f"65[{index}].pbshost": "arr" for index in (7, 8)}
    words = play(dialect("pbs").query(tokens), records, reply("array finished: -x -t"), records)
    assert [words[i].exit_code for i in tokens] == [0, None]


def test_the_walltime_notice_is_understood():
    assert dialect("pbs").explain(reply("killed by walltime: stderr file").stdout).cause is Cause.TIMEOUT
