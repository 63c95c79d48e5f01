"""Order, retries, `orch retry`, sharing this machine, job lists and cleaning."""

import json
import os
import sys
from pathlib import Path

import pytest

from tests.daemon.doors import OK, PATIENCE, gated, lines, most_at_once
from tests.user import until

ORPHAN = ("failed", "dependency", 1)


def counted(name, script):
    return ["sh", "-c", f"echo $ORCH_ATTEMPT >>{name}; {script}"]


def test_after_needs_success_and_after_any_only_an_end(user, api):
    good, bad = api.submit(gated(then="touch made")), api.submit(gated(then="exit 3"))
    dropped = api.submit(["true"], after=good)
    follower = user.submit("--after", good.id, "--after-any", bad.id, "--", "test", "-e", "made")
    orphan = api.submit(["touch", "never"], after=[good, bad])
    grandchild = api.submit(["touch", "never"], after=orphan)
    bereft, sweeper = (
        api.submit(["touch", "never"], after=dropped),
        api.submit(["true"], after_any=[dropped, grandchild]),
    )
    assert api.get(follower).reason == f"It waits for job {good.id}, {bad.id} to end."
    user("cancel", dropped.id)
    assert "was cancelled" in user.reaches(bereft, "failed").reason
    user.open()
    assert user.ends(follower, orphan, grandchild, bereft, sweeper) == [OK, ORPHAN, ORPHAN, ORPHAN, OK]
    assert all(f"`orch retry {bad.id}`" in api.get(job).reason for job in (orphan, grandchild))
    assert user.ends(api.submit(["true"], after=good), api.submit(["true"], after=bad)) == [OK, ORPHAN]
    assert not (user.cwd / "never").exists()
    assert "no job 999" in user("submit", "--after", "999", "--", "true", code=None).stderr


def test_a_job_with_many_parents_names_those_that_remain_and_hears_of_a_failure(user, api):
    slow, bad = api.submit(gated()), api.submit(gated("other", "false"))
    quick = api.submit_many([["true"]] * 60, after=api.submit(gated("first")))
    child, orphan = api.submit(["true"], after=[slow, *quick]), api.submit(["true"], after=[bad, *quick, slow])
    assert child.reason.endswith("and 56 more to end.")
    user.open("first")
    user.reaches(child, "waiting", f"job {slow.id} to end")
    user.open("other")
    assert user.ends(orphan) == [ORPHAN]
    user.open()
    assert user.ends(child) == [OK]


def test_retries_go_as_far_as_asked_and_only_for_the_causes_named(user, api):
    jobs = api.submit_many(
        [
            {"command": counted("third", "[ $ORCH_ATTEMPT = 3 ]"), "retries": 5},
            {"command": counted("never", "exit 4"), "retries": 1},
            {"command": counted("narrow", "exit $((84 + ORCH_ATTEMPT))"), "retries": 5, "retry_on": "exit:85"},
            {"command": counted("other", "exit 1"), "retries": 5, "retry_on": "timeout,signal"},
            {"command": counted("killed", "[ $ORCH_ATTEMPT = 2 ] || kill -9 $$"), "retry_on": "signal"},
        ]
    )
    child = api.submit(["true"], after=jobs[0])
    assert user.ends(*jobs, child) == [
        ("succeeded", None, 3),
        ("failed", "exit", 2),
        ("failed", "exit", 2),
        ("failed", "exit", 1),
        ("succeeded", None, 2),
        OK,
    ]
    assert [lines(user.cwd / name) for name in ("third", "never", "other")] == [["1", "2", "3"], ["1", "2"], ["1"]]
    own = [event for event in api.events() if event.id == jobs[0].id]
    assert "failed" not in [event.state for event in own]
    pauses = [event for event in own if event.state == "waiting" and event.previous]
    assert [(event.attempt, event.exit_code) for event in pauses] == [(2, None), (3, None)]
    assert [event.reason[-3:] for event in pauses] == ["1s.", "3s."]


def test_a_time_ladder_climbs_only_after_a_timeout_and_a_checkpoint_continues(user, api):
    climber = api.submit(["sh", "-c", "[ $ORCH_ATTEMPT = 2 ] && sleep 2 || sleep 99"], time="1s,5m")
    other = api.submit(["false"], time="4m,5m", mem="100M,200M")
    resume = "[ -e saved ] && exit; trap 'touch saved; exit 0' USR1; while :; do sleep 0.1; done"
    continued = api.submit(["sh", "-c", resume], time="60s", signal="USR1@57s", retry_on="timeout", retries=3)
    assert user.ends(climber, other, continued) == [
        ("succeeded", None, 2),
        ("failed", "exit", 1),
        ("succeeded", None, 2),
    ]


@pytest.mark.needs("slurm")
def test_a_memory_ladder_climbs_on_slurm(user, slurm):
    hog = "import os, time; x = b'x' * 2**27; time.sleep(99 * (os.environ['SLURM_MEM_PER_NODE'] != '400'))"
    job = user.api.submit([sys.executable, "-c", hog], mem="40M,400M")
    assert user.ends(job) == [("succeeded", None, 2)]
    assert any("out_of_memory" in (event.reason or "") for event in user.api.events())


def test_retry_reruns_what_failed_and_revives_its_dependants(user, api):
    sweep = api.submit(["sh", "-c", 'echo {index} >>ran; [ {index} != 1 ] || [ "$FIXED" ]'], array=range(3))
    child = api.submit(["true"], after=sweep)
    grandchild, either_way = api.submit(["true"], after=child), api.submit(counted("once", "true"), after_any=sweep)
    doomed = api.submit(["true"], after=[child, api.submit(["false"])])
    assert user.ends(child, grandchild, doomed, either_way) == [ORPHAN, ORPHAN, ORPHAN, OK]
    user("daemon", "stop")
    assert f"needs job {sweep.id}" in user("retry", child.id, code=1).stderr
    assert "nothing in job" in user("retry", sweep.id, "--cause", "timeout", code=1).stderr
    assert "--mem" in user("retry", sweep.id, "--mem", "lots", code=2).stderr
    told = user("retry", sweep.id, "--cause", "exit", "--env", "FIXED=1")
    assert told.stdout == f"{sweep.id}\n"
    assert f"job {grandchild.id} runs again" in told.stderr
    assert user.ends(sweep, child, grandchild, doomed) == [OK, OK, OK, ORPHAN]
    assert sorted(lines(user.cwd / "ran")) == ["0", "1", "1", "2"]
    assert lines(user.cwd / "once") == ["1"]
    assert "it is succeeded" in user("retry", sweep.id, code=1).stderr


def test_a_failed_pipeline_leads_to_its_first_step_and_no_later_one_pretends_to_run_again(user, api):
    first = api.submit(["test", "{index}", "=", "0"], array=range(2))
    second = api.submit(["true"], array=range(2), after_each=first)
    third = api.submit(["true"], after=second)
    assert user.ends(third) == [ORPHAN]
    assert user("show", third.id).stdout.endswith(f"orch show {first.id}\n")
    refused = user("retry", second.id, code=1)
    assert f"`orch retry {first.id}`" in refused.stderr and "runs again" not in refused.stderr
    assert "Did you mean 'slurm'" in user("retry", first.id, "-b", "slrum", code=2).stderr


def test_a_retry_has_the_submitters_environment_directory_and_umask(user):
    user("daemon", "start")
    user.env["COLOUR"] = "blue"
    before = os.umask(0o027)
    try:
        job = user.submit("--retries", "1", "--shell", 'echo "$COLOUR $(umask) $PWD"; [ $ORCH_ATTEMPT = 3 ]')
    finally:
        os.umask(before)
    assert user.ends(job) == [("failed", "exit", 2)]
    user.env["COLOUR"] = "red"
    user("retry", job, cwd="/")
    assert user.ends(job) == [("succeeded", None, 3)]
    assert {user.api.output(job, attempt=number) for number in (1, 2, 3)} == {f"blue 0027 {user.cwd}\n"}


@pytest.mark.parametrize("share", [{"cpus": 2}, {"mem": "400M"}])
def test_local_jobs_share_the_machine(user, share):
    user.configure(type="local", slots=4, memory="1000M")
    api = user.api
    jobs = api.submit_many([gated()] * 5, **share)
    for job in jobs[:2]:
        user.reaches(job, "running")
    user("daemon", "stop")  # its successor must count those that run
    late = api.submit(["true"], **share)
    for job in (*jobs[2:], late):
        user.reaches(job, "waiting", "free CPUs or memory")
    assert (
        "this machine has" in user("submit", "--cpus=5" if "cpus" in share else "--mem=2G", "--", "true", code=1).stderr
    )
    user.open()
    assert user.ends(*jobs, late) == [OK] * 6
    assert most_at_once(api) == 2


def test_the_reason_follows_what_a_job_waits_for(user):
    user.configure(type="local", slots=1)
    api = user.api
    flaky = api.submit(gated("first", "[ $ORCH_ATTEMPT = 2 ]"), retries=1)
    hog = api.submit(gated())
    child = api.submit(["true"], after_any=(parent := api.submit(["true"])))
    assert f"job {parent.id} to end" in child.reason
    api.cancel(parent)
    user.reaches(child, "waiting", "free CPUs")
    user.open("first")
    user.reaches(hog, "running")
    user.reaches(flaky, "waiting", "free CPUs")
    user.open()
    assert user.ends(flaky, child) == [("succeeded", None, 2), OK]


def test_a_job_list_is_taken_whole_or_not_at_all(user, api):
    jobs = [{"command": ["sh", "-c", "echo $WHO"]}, {"shell": "echo $WHO", "env": {"WHO": "own"}, "name": "second"}]
    text = "".join(json.dumps(job) + "\n" for job in jobs)
    refused = user("submit", "--file", "-", stdin=text + '{"command": ["true"], "tiem": "1h"}\n', code=2)
    assert "line 3" in refused.stderr
    assert "Did you mean 'time'" in refused.stderr
    assert user.records() == []
    ids = user("submit", "--file", "-", "--env", "WHO=all", stdin=text).stdout.split()
    assert user.ends(*ids) == [OK, OK]
    assert [api.output(job) for job in (ids[0], "second")] == ["all\n", "own\n"]


def test_clean_takes_only_old_ended_jobs_that_nothing_needs(user, api):
    (user.cwd / "precious").mkdir()
    (user.cwd / "precious" / "data").touch()
    linker = api.submit(["sh", "-c", 'ln -s "$PWD/precious" "$ORCH_WORKSPACE/link"'])
    sweep, needed, running = api.map(["echo", "{item}"], ["a", "b"]), api.submit(["true"]), api.submit(gated())
    waiting = api.submit(["true"], after=[needed, running])
    api.wait_all([linker, sweep, needed], timeout=PATIENCE)
    assert user("clean", "--older-than", "1h").stdout == ""
    until(lambda: user("clean", "--older-than", "1s", "--dry-run").stdout.split() == [linker.id, sweep.id])
    assert Path(linker.workspace).exists()
    assert user("clean", "--older-than", "1s").stdout.split() == [linker.id, sweep.id]
    assert not Path(linker.workspace).exists()
    assert not Path(sweep.workspace).exists()
    assert not list(user.home.glob("sweeps/*"))
    assert (user.cwd / "precious" / "data").exists()
    assert {record["id"] for record in user.records()} == {needed.id, running.id, waiting.id}
    user.open()
    assert user.ends(waiting) == [OK]
    until(lambda: user("clean", "--older-than", "1s") and not user.records())
    assert int(api.submit(["true"]).id) == int(waiting.id) + 1
    assert "unit" in user("clean", "--older-than", "30", code=2).stderr


def test_clean_goes_on_past_a_workspace_that_cannot_be_removed(user, api):
    plain, moved = api.wait_all(api.submit_many([["true"]] * 2), timeout=PATIENCE)
    Path(moved.workspace).rename(user.cwd / "kept")
    Path(moved.workspace).symlink_to(user.cwd / "kept")
    until(lambda: user("clean", "--older-than", "1s", "--dry-run").stdout.split() == [plain.id, moved.id])
    done = user("clean", "--older-than", "1s", code=1)
    assert done.stdout.split() == [plain.id]
    assert f"job {moved.id} stays" in done.stderr
    assert list((user.cwd / "kept").iterdir())
