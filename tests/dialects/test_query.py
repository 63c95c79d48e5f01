import json
from itertools import islice

import pytest

from orchestrator.backends.dialect import NEEDS_A_PERSON, UnreachableError
from orchestrator.core.states import Cause, Phase
from orchestrator.system.commands import Reply
from tests.dialects.talk import KINDS, TOKEN, calls_of, dialect, err, out, play

PENDING, RUNNING, STUCK, ENDED, UNKNOWN = Phase
SGE_NONE = err("Following jobs do not exist: \n7\n")


def sge_list(*jobs):
    rows = (
        f"<job_list><JB_job_number>7</JB_job_number><JB_name>{name}</JB_name><state>{state}</state>"
        f"{tasks and f'<tasks>{tasks}</tasks>'}</job_list>"
        for name, state, tasks in jobs
    )
    return out(f"<?xml version='1.0'?>\n<job_info>{''.join(rows)}</job_info>\n")


def ads(*changes):
    return out(json.dumps([{"ClusterId": 7, "ProcId": 0, "JobBatchName": TOKEN} | change for change in changes]))


def torque_row(native_id, name, state):
    return f"{native_id} alice batch {name} -- 1 1 -- 01:00:00 {state} --\n"


def native(kind):
    return {"pbs": "7.master.example.org", "torque": "7.master.example.org", "condor": "7.0"}.get(kind, "7")


def ask(kind, *replies):
    return play(dialect(kind).query({native(kind): TOKEN}), *replies).get(native(kind))


def ended_as(kind, name):
    """The replies of a scheduler that remembers job 7, with exit code 3, under this name."""
    record = out(f"Job Id: 7.master\n    Job_Name = {name}\n    job_state = C\n    exit_status = 3\n")
    return {
        "slurm": [out(""), out(f"7|FAILED|3:0|{name}\n")],
        "pbs": [out(f"Job Id: 7.master\n    Job_Name = {name}\n    job_state = F\n    Exit_status = 3\n")],
        "torque": [out(torque_row("7.master.examp", name, "C")), record],
        "sge": [sge_list(), SGE_NONE, out(f"=======\njobname {name}\njobnumber 7\nfailed 0\nexit_status 3\n")],
        "condor": [out(""), ads({"JobStatus": 4, "ExitCode": 3, "JobBatchName": name})],
        "lsf": [out(f"7|0|EXIT|3|{name}|-|-\n")],
    }[kind]


@pytest.mark.parametrize("kind", KINDS)
def test_history_gives_the_exit_code_of_our_job_but_not_of_an_older_one_with_its_id(kind):
    word = ask(kind, *ended_as(kind, TOKEN))
    assert (word.phase, word.exit_code, word.cause, word.cancelled) == (ENDED, 3, None, False)
    assert ask(kind, *ended_as(kind, "other")) is None


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "reply",
    [err("", 1), err("error: Munge encode failed"), err("no answer", None), err("not on PATH", 127),
     err("LSF is down. Please wait ...", 255), err("error: commlib error", 0),
     err("qstat: Unknown Job Id 6\nqstat: cannot connect to server\nqstat: Unknown Job Id 7", 153)],
)  # fmt: skip
def test_a_failed_query_says_nothing_about_any_job(kind, reply):
    with pytest.raises(UnreachableError):
        ask(kind, reply)
    with pytest.raises(UnreachableError):
        play(dialect(kind).find(TOKEN), reply)


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("slurm", "6|RUNNING|None|x\n7|RUNN"),
        ("slurm", " JOBID PARTITION NAME USER ST\n 7 main orch alice R\n"),
        ("pbs", ""),
        ("pbs", f"Job Id: 7.master\n    Job_Name = {TOKEN}\n"),
        ("torque", "7.master alice ba"),
        ("sge", "<?xml version='1.0'?>\n<job_info><queue_info>"),
        ("sge", "<?xml version='1.0'?>\n<comunication_error></comunication_error>"),
        ("condor", '[{"ClusterId": 6, "ProcId": 0, "JobStatus": 2},'),
        ("lsf", "6|0|RUN|-|x|-|-\n7|0|RU"),
        ("lsf", ""),
    ],
)
def test_a_partial_reply_says_nothing_either(kind, text):
    with pytest.raises(UnreachableError):
        ask(kind, out(text))


@pytest.mark.parametrize(
    ("kind", "replies"),
    [
        ("slurm", [out(""), err("Slurm accounting storage is disabled")]),
        ("pbs", [err("qstat: Unknown Job Id 7.master", 153)]),
        ("torque", [out(""), err("qstat: Unknown Job Id Error 7.master", 153)]),
        ("sge", [sge_list(), SGE_NONE, err("accounting: No such file or directory")]),
        ("condor", [out(""), err("Error: No history file is defined")]),
        ("lsf", [err("No job found", 255)]),
        ("lsf", [err("No job found", 0)]),
    ],
)
def test_a_purged_job_is_absent_also_without_accounting(kind, replies):
    assert ask(kind, *replies) is None


def test_slurm_asks_for_missing_accounting_only_once():
    slurm, replies = dialect("slurm"), (out(""), err("Slurm accounting storage is disabled"))
    assert [[c.argv[0] for c in calls_of(slurm.query({"7": TOKEN}), *replies)] for _ in "12"] == [
        ["squeue", "sacct"],
        ["squeue"],
    ]


def test_slurms_live_queue_beats_its_accounting():
    assert ask("slurm", out(f"7|RUNNING|None|{TOKEN}\n"), out(f"7|COMPLETED|0:0|{TOKEN}\n")).phase is RUNNING


def test_slurm_keeps_the_cluster_for_queries_and_cancels():
    slurm = dialect("slurm")
    for talk in (slurm.query({slurm.element("7;far", 2): TOKEN}), slurm.remove(["7_2;far"])):
        assert all("--clusters=far" in call.argv for call in calls_of(talk, out("")))


@pytest.mark.parametrize(
    ("state", "status", "cause", "code"),
    [
        ("OUT_OF_MEMORY", "0:125", Cause.OUT_OF_MEMORY, None),
        ("FAILED", "0:15", None, 143),
        ("CANCELLED by 0", "0:0", None, None),
        ("TIMEOUT", "0:0", Cause.TIMEOUT, None),
        ("NODE_FAIL", "0:0", Cause.NODE_FAILURE, None),
        ("PREEMPTED", "0:0", Cause.PREEMPTED, None),
        ("COMPLETED", "0:0", None, 0),
    ],
)
def test_slurm_reports_no_success_for_a_killed_job(state, status, cause, code):
    word = ask("slurm", out(""), out(f"7|{state}|{status}|{TOKEN}\n"))
    assert (word.phase, word.cause, word.exit_code) == (ENDED, cause, code)


@pytest.mark.parametrize(
    ("reason", "stalled"),
    [("launch failed requeued held", True), ("AssocMaxWallDurationPerJobLimit", True), ("JobHeldAdmin", True),
     ("Priority", False), ("QOSMaxJobsPerUserLimit", False)],
)  # fmt: skip
def test_slurm_says_why_a_job_waits_and_whether_a_person_must_act(reason, stalled):
    word = ask("slurm", out(f"7|PENDING|{reason}|{TOKEN}\n"))
    assert (word.phase, reason in word.reason, NEEDS_A_PERSON in word.reason) == (PENDING, True, stalled)


@pytest.mark.parametrize(
    ("kind", "replies"),
    [
        ("slurm", [out(f"7_1|RUNNING|None|{TOKEN}\n7_[3-7:2,8%2]|PENDING|JobArrayTaskLimit|{TOKEN}\n"), out("")]),
        ("sge", [sge_list((TOKEN, "r", "1"), (TOKEN, "qw", "3-7:2,8")), out("")]),
    ],
)
def test_one_row_stands_for_many_elements(kind, replies):
    ids = {dialect(kind).element("7", index): index for index in range(1, 9)}
    words = play(dialect(kind).query(dict.fromkeys(ids, TOKEN)), *replies)
    assert {ids[i]: word.phase for i, word in words.items()} == {1: RUNNING} | dict.fromkeys((3, 5, 7, 8), PENDING)


@pytest.mark.parametrize(
    ("states", "phase"),
    [("qw hqw Rq hRwq", PENDING), ("r hr t Rr s S T Rts dr dS", RUNNING), ("Eqw Ehqw EhRqw", STUCK)],
)
def test_grid_engine_states(states, phase):
    for state in states.split():
        assert ask("sge", sge_list((TOKEN, state, "")), out("")).phase is phase, state


def test_grid_engine_job_that_a_users_defaults_hide_is_not_absent():
    assert ask("sge", sge_list(), out(f"job_number:  7\njob_name:  {TOKEN}\n")).phase is UNKNOWN


@pytest.mark.parametrize(
    ("failed", "seconds", "cause"),
    [("37 : qmaster enforced", "61s", Cause.TIMEOUT), ("37 : qmaster enforced", "5s", Cause.OUT_OF_MEMORY),
     ("100 : assumedly after job", "60.5", Cause.TIMEOUT), ("100 : assumedly after job", "5", None),
     ("19 : before writing exit_status", "5", Cause.NODE_FAILURE), ("28 : changing", "0", Cause.REJECTED)],
)  # fmt: skip
def test_grid_engine_tells_its_limits_apart(failed, seconds, cause):
    record = f"jobname {TOKEN}\njobnumber 7\ntaskid undefined\nfailed {failed}\nexit_status 137  (Killed)\n"
    record += f"ru_wallclock {seconds}\ncategory -l h_rt=60,h_vmem=1G\n"
    assert ask("sge", sge_list(), SGE_NONE, out(record)).cause is cause


@pytest.mark.parametrize(
    ("state", "ending", "phase", "cause"),
    [
        ("PEND", "-", PENDING, None),
        ("PSUSP", "-", PENDING, None),
        ("SSUSP", "-", RUNNING, None),
        ("USUSP", "-", RUNNING, None),
        ("UNKWN", "-", UNKNOWN, None),
        ("ZOMBI", "-", ENDED, Cause.NODE_FAILURE),
        ("EXIT", "TERM_RUNLIMIT: job killed after reaching LSF run time limit", ENDED, Cause.TIMEOUT),
        ("EXIT", "TERM_MEMLIMIT: job killed after reaching LSF memory usage limit", ENDED, Cause.OUT_OF_MEMORY),
        ("EXIT", "TERM_PREEMPT: job killed after preemption", ENDED, Cause.PREEMPTED),
    ],
)
def test_lsf_states(state, ending, phase, cause):
    word = ask("lsf", out(f"7|0|{state}|-|{TOKEN}|{ending}|-\n"))
    assert (word.phase, word.cause) == (phase, cause)


@pytest.mark.parametrize(
    ("ad", "phase", "cause"),
    [
        ({"JobStatus": 5, "HoldReasonCode": 34, "HoldReason": "over the limit"}, STUCK, Cause.OUT_OF_MEMORY),
        ({"JobStatus": 5, "HoldReasonCode": 21, "HoldReason": "memory usage exceeded"}, STUCK, Cause.OUT_OF_MEMORY),
        ({"JobStatus": 5, "HoldReasonCode": 46, "HoldReason": "job duration"}, STUCK, Cause.TIMEOUT),
        ({"JobStatus": 5, "HoldReasonCode": 1, "HoldReason": "via condor_hold"}, PENDING, None),
        ({"JobStatus": 5, "HoldReason": "via condor_hold", "NumJobStarts": 1}, STUCK, Cause.PREEMPTED),
        ({"JobStatus": 1, "NumJobStarts": 1}, STUCK, Cause.PREEMPTED),
        ({"JobStatus": 3, "JobCurrentStartExecutingDate": 5}, RUNNING, None),
        ({"JobStatus": 3, "RemoveReason": "'JobStatus == 1 && NumJobStarts > 0' evaluated"}, ENDED, Cause.PREEMPTED),
        ({"JobStatus": 6}, RUNNING, None),
        ({"JobStatus": 7}, RUNNING, None),
    ],
)
def test_condor_states(ad, phase, cause):
    word = ask("condor", ads(ad))
    assert (word.phase, word.cause) == (phase, cause)
    assert ad.get("HoldReason", "") in word.reason


def test_torque_element_that_is_not_yet_made_is_pending_and_one_that_has_left_is_absent():
    table = out(torque_row("7[1].master", f"{TOKEN}-1", "R") + torque_row("7[2].master", "...rch-1a2b3c-2", "H"))
    parent = out(f"Job Id: 7[].master\n    Job_Name = {TOKEN}\n    job_state = Q\n")
    words = play(dialect("torque").query({f"7[{index}].master": TOKEN for index in range(4)}), table, parent)
    assert {i[2]: word.phase for i, word in words.items()} == {"1": RUNNING, "2": PENDING, "3": PENDING}


@pytest.mark.parametrize(
    ("kind", "log", "cause"),
    [
        ("slurm", "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2025-01-01 DUE TO TIME LIMIT ***", Cause.TIMEOUT),
        ("slurm", "[2025-01-01T00:00:00.1] error: Detected 1 oom_kill event in StepId=7.batch.", Cause.OUT_OF_MEMORY),
        ("pbs", "Cgroup mem limit exceeded: oom-kill", Cause.OUT_OF_MEMORY),
        ("torque", "=>> PBS: job killed: pvmem exceeded limit 9", Cause.OUT_OF_MEMORY),
        ("lsf", "TERM_RUNLIMIT: job killed after reaching LSF run time limit.", Cause.TIMEOUT),
    ],
)
def test_a_notice_in_the_log_gives_the_cause(kind, log, cause):
    assert dialect(kind).explain(f"start\n{log}\n").cause is cause
    assert dialect(kind).explain("sh: 1: ./sim: not found\n") is None


def many_arrays(kind):
    """100,000 waiting elements, and the replies that list them."""
    numbers, one = range(1000, 1100), dialect(kind)
    form = "{}[].master" if kind in ("pbs", "torque") else "{}"
    pairs = [(n, i + one.first_index) for n in numbers for i in range(1000)]
    tokens = {one.element(form.format(n), i): TOKEN for n, i in pairs}
    match kind:
        case "slurm":
            texts = ["".join(f"{n}_[0-999]|PENDING|Priority|{TOKEN}\n" for n in numbers)]
        case "pbs":
            texts = [
                "".join(f"Job Id: {n}[].master\n    Job_Name = {TOKEN}\n    job_state = B\n" for n in numbers),
                "".join(f"{n}[{i}].mas* orch alice 0 Q workq\n" for n, i in pairs),
            ]
        case "torque":
            texts = ["".join(torque_row(f"{n}[{i}].master", f"{TOKEN}-{i}", "Q") for n, i in pairs)]
        case "sge":
            one_list = sge_list((TOKEN, "qw", "1-1000:1")).stdout
            texts = ["".join(one_list.replace(">7<", f">{n}<") for n in numbers), ""]
        case "condor":
            texts = [ads(*({"ClusterId": n, "ProcId": i, "JobStatus": 1} for n, i in pairs)).stdout]
        case _:
            texts = ["".join(f"{n}|{i}|PEND|-|{TOKEN}[{i}]|-|-\n" for n, i in pairs)]
    return tokens, [out(text) for text in texts]


@pytest.mark.parametrize("kind", KINDS)
def test_a_hundred_thousand_elements_take_a_few_short_commands(kind):
    tokens, replies = many_arrays(kind)
    calls = []
    words = play(dialect(kind).query(tokens), *replies, calls=calls)
    assert words.keys() == tokens.keys()
    assert {word.phase for word in words.values()} == {PENDING}
    assert len(calls) <= 2
    cancels = calls_of(dialect(kind).cancel(dict(islice(tokens.items(), 20_000))), *replies, out(""))
    assert len(calls) < len(cancels) <= 22
    assert max(len(" ".join(call.argv)) for call in calls + cancels) < 100_000


@pytest.mark.parametrize(
    ("kind", "reply"),
    [
        ("slurm", err("scancel: error: Kill job error on job id 7: Invalid job id specified")),
        ("torque", err("qdel: nonexistent job id: 7.master", 153)),
        ("sge", Reply(1, 'a has deleted job 6\ndenied: job "7" does not exist\n')),
        ("condor", err("Job 7.0 not found\n\nCouldn't find/remove all jobs in cluster 8")),
        ("lsf", err("Job <7>: Job has already finished", 255)),
    ],
)
def test_cancelling_a_job_that_is_gone_is_no_error_but_an_outage_is(kind, reply):
    play(dialect(kind).remove([native(kind)]), reply)
    with pytest.raises(UnreachableError, match="refused"):
        play(dialect(kind).remove([native(kind)]), err(f"{reply.words}\nConnection refused"))


def test_torque_takes_no_short_name_for_a_cut_token():
    other = out("Job Id: 7.master\n    Job_Name = a\n    job_state = R\n")
    assert ask("torque", out(torque_row("7.master", "a", "R")), other) is None


def test_a_renamed_slurm_job_is_not_given_up_and_is_cancelled_only_if_it_kept_its_token():
    queue = out(f"7|RUNNING|None|mine\n8|RUNNING|None|site-{TOKEN}\n")
    assert ask("slurm", queue).phase is Phase.UNKNOWN
    assert calls_of(dialect("slurm").cancel({"7": TOKEN, "8": TOKEN}), queue, out(""))[-1].argv == ["scancel", "8"]
