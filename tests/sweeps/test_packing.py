"""Lanes, and what happens when they fail. tests/chaos kills them at random."""

import os
import signal
from collections import Counter

import pytest

from tests.user import held_until, until


def test_quiet_tasks_leave_no_files_and_others_keep_theirs(user):
    sweep = user.submit("--array", "1-1200", "--pack", "1", "--", "seq", "1200", "{index}")
    assert user.finished(sweep)["counts"] == {"succeeded": 1200}
    assert user("logs", f"{sweep}.1200").stdout == "1200\n"
    until(lambda: len(list(user.home.rglob("*"))) < 70)


def test_lanes_get_distinct_gpus(user):
    user.configure(type="local", slots=4)
    user.env["CUDA_VISIBLE_DEVICES"] = "4,5,6,7"
    script = "echo $CUDA_VISIBLE_DEVICES; touch at{index}; until [ -e at0 ] && [ -e at1 ]; do sleep 0.1; done"
    done = user("run", "--array", "0-1", "--pack", "1", "--lanes", "2", "--gpus", "2", "--shell", script)
    assert sorted(done.stdout.split()) == ["4,5", "6,7"]


@pytest.mark.parametrize(("limit", "cause"), [("--time=5s", "timeout"), ("--mem=50M", "out_of_memory")])
def test_limits_bind_each_task_and_spare_its_lane(user, limit, cause):
    script = "[ {index} != 0 ] || { head -c 200M /dev/zero; sleep 100; } | tail"
    sweep = user.submit("--array", "0-1", "--pack", "1", "--lanes", "1", limit, "--pack-time", "5m", "--shell", script)
    user.finished(sweep)
    tasks = user.records(sweep)
    assert [task["cause"] for task in tasks] == [cause, None]
    assert tasks[0]["native_id"] == tasks[1]["native_id"]


def test_a_sweep_that_a_broken_profile_refused_ends_on_another_back_end_and_can_be_cleaned(user):
    user.configure(type="ssh", hosts=["a,b"], remote_root="/nowhere")
    assert "is not a host" in user("submit", "--array", "1-3", "--pack", "1", "--", "test", "{index}", code=1).stderr
    user("retry", "1", "-b", "local")
    assert user.finished("1")["state"] == "succeeded"
    until(lambda: not os.listdir(user.home / "active"))
    user("clean", "--older-than", "0s")
    assert user.records() == []


def test_a_round_whose_opening_was_cut_short_is_begun_anew(user):
    user.configure(type="local", slots=1)
    blocker = user.submit("--shell", held_until(user.cwd / "gate"))
    sweep = user.submit("--array", "0-3", "--pack", "1", "--shell", "echo {index} >>tally")
    user("daemon", "stop")
    journal = user.home / "active" / sweep
    written = journal.read_bytes().partition(b'"allocation"')[0]
    assert b'"count":4' in written
    journal.write_bytes(written.replace(b'"count":4', b'"count":2'))  # its files still name all four
    for path in (user.home / "active").iterdir():
        if path.name not in (blocker, sweep):
            path.unlink()
    (user.cwd / "gate").touch()
    assert user.finished(sweep)["counts"] == {"succeeded": 4}
    assert sorted((user.cwd / "tally").read_text().split()) == ["0", "1", "2", "3"]


def test_a_lane_takes_no_task_that_does_not_fit_and_a_new_allocation_goes_on(user):
    limits = ("--time", "20s", "--pack-time", "21s")
    sweep = user.submit("--array", "0-2", "--pack", "1", "--lanes", "1", *limits, "--", "test", "{index}")
    assert user.finished(sweep)["counts"] == {"succeeded": 3}
    tasks = user.records(sweep)
    assert len({task["native_id"] for task in tasks}) == 3
    assert {task["attempt"] for task in tasks} == {1}


@pytest.mark.parametrize("victim", ["lane", "allocation"])
def test_the_task_of_a_dead_lane_is_tried_again_without_using_a_retry(user, victim):
    script = 'it={index}.$ORCH_ATTEMPT; echo "$it" >>tally; [ "$it" != 1.1 ] || { echo $PPID >lane; sleep 100; }'
    sweep = user.submit("--array", "0-3", "--pack", "1", "--lanes", "1", "--shell", script)
    lane = int(until(lambda: (user.cwd / "lane").exists() and (user.cwd / "lane").read_text()))
    if victim == "lane":
        os.kill(lane, signal.SIGKILL)
    else:
        os.killpg(os.getpgid(lane), signal.SIGKILL)
    assert user.finished(sweep)["counts"] == {"succeeded": 4}
    assert Counter((user.cwd / "tally").read_text().split()) == Counter(["0.1", "1.1", "1.2", "2.1", "3.1"])


def test_allocations_that_get_nowhere_are_not_replaced_for_ever(user):
    sweep = user.submit("--array", "0-9", "--pack", "1", "--setup", "echo >>tries; false", "--", "test", "{index}")
    result = user.finished(sweep)
    assert result["counts"] == {"failed": 10}
    assert "--setup" in result["reason"]
    assert len((user.cwd / "tries").read_text()) == 4


def test_allocations_that_were_never_made_do_not_count_against_a_sweep(user):
    user.configure(type="local", slots=1)
    blocker = user.submit("--shell", held_until(user.cwd / "gate"))
    sweep = user.submit("--array", "0-1", "--pack", "1", "--", "test", "{index}")

    def allocations():
        return [path for path in (user.home / "active").glob("[0-9]*") if path.name not in (blocker, sweep)]

    for _ in range(6):
        until(allocations)
        user("daemon", "stop")
        allocations()[0].unlink()  # as if the daemon had been killed just before it wrote this
        user("daemon", "start")
    (user.cwd / "gate").touch()
    assert user.finished(sweep)["counts"] == {"succeeded": 2}


def test_a_retry_goes_ahead_of_a_slow_task_in_a_spare_allocation(user):
    user.configure(type="local", slots=4)
    script = f"if [ {{index}} = 0 ]; then {held_until('gate')}; else [ -e mended ]; fi"
    sweep = user.submit("--array", "0-1", "--pack", "2", "--lanes", "1", "--shell", script)
    assert user.finished(f"{sweep}.1")["state"] == "failed"
    (user.cwd / "mended").touch()
    user("retry", f"{sweep}.1")
    assert user.finished(f"{sweep}.1")["state"] == "succeeded"
    assert user.show(f"{sweep}.0")["state"] == "running"
    (user.cwd / "gate").touch()
    assert user.finished(sweep)["counts"] == {"succeeded": 2}
    until(lambda: not os.listdir(user.home / "active") and not os.listdir(user.home / "work/launches"))


@pytest.mark.parametrize("limits", ["--pack 2 --lanes 1", "--pack 4 --lanes 1 --max-running 2"])
def test_tasks_that_become_ready_one_by_one_share_the_sweeps_limits(user, limits):
    user.configure(type="local", slots=12)
    first = user.submit("--array", "0-3", "--shell", held_until("ready{index}"))
    script = f"touch began{{index}}; {held_until('end{index}')}"
    sweep = user.submit("--array", "0-3", "--after-each", first, *limits.split(), "--shell", script)
    for index in (0, 1):
        (user.cwd / f"ready{index}").touch()
        until((user.cwd / f"began{index}").exists)
    for index in (2, 3):
        (user.cwd / f"ready{index}").touch()
    until(lambda: "allocations" in user.show(f"{sweep}.3")["reason"] and user.show(first)["state"] == "succeeded")
    (user.cwd / "end1").touch()
    until(lambda: (user.cwd / "began2").exists() or (user.cwd / "began3").exists())
    user("wait", "--timeout", "2s", sweep, code=None)
    assert len(list(user.cwd.glob("began*"))) == 3
    for index in (0, 2, 3):
        (user.cwd / f"end{index}").touch()
    assert user.finished(sweep)["counts"] == {"succeeded": 4}
