"""`orch show`: what it says, and that the commands that it offers work."""

import os
import re
import shlex
import sys

import pytest

from orchestrator.core.states import Cause
from tests.history import archive, ended, say
from tests.terminal import on_terminal
from tests.user import held_until, until


def offered(text, verb):
    return [shlex.split(line)[1:] for line in text.partition("\nNext\n")[2].splitlines() if f"  orch {verb} " in line]


def test_a_failed_job_has_its_attempts_and_its_stderr_and_leads_to_its_dependant(user):
    script = 'cd "$ORCH_WORKSPACE"; touch .app_started .app-end; n=$ORCH_ATTEMPT; echo no luck in $n >&2; [ $n = 3 ]'
    job = user.submit("--retries", 1, "--", "sh", "-c", script)
    dependant = user.submit("--after", job, "--", "true")
    assert user.finished(dependant)["cause"] == "dependency"

    [parent] = offered(user("show", dependant).stdout, "show")
    text = user(*parent).stdout
    events = re.findall(r"\d\d:\d\d:\d\d  attempt (\d): (queued|started|the application \w+|failed \(exit\))", text)
    story = ["queued", "started", "the application started", "the application ended", "failed (exit)"]
    assert events == [(attempt, event) for attempt in "12" for event in story]
    assert "End of stderr\n  no luck in 2\n" in text
    assert re.search(r"peak memory +(unknown|\d+M) +not set", text)

    [logs], [retry] = offered(text, "logs"), offered(text, "retry")
    assert user(*logs).stderr == "no luck in 2\n"
    user(*retry)
    user("wait", job, dependant)


def test_the_offered_retries_mend_a_sweep_that_lacks_memory_and_time(user):
    hog = f"exec {sys.executable} -c 'import time; held = b\"x\" * 70_000_000; time.sleep(60)'"
    script = f"case {{index}}.$ORCH_ATTEMPT in 0.1) {hog};; 1.1) sleep 60;; esac"
    sweep = user.submit("--array", "0-2", "--mem", "40M", "--time", "12s", "--shell", script)
    assert user.finished(sweep)["counts"] == {"succeeded": 1, "failed": 2}

    retries = offered(user("show", sweep).stdout, "retry")
    assert [words[:5] for words in sorted(retries)] == [
        ["retry", sweep, "--cause", "out_of_memory", "--mem"],
        ["retry", sweep, "--cause", "timeout", "--time"],
    ]
    for words in retries:
        user(*words)
    user("wait", sweep)
    assert re.search(r"peak memory .* 128M", user("show", f"{sweep}.0").stdout)


def test_it_says_what_runs_and_why_the_rest_waits(user):
    sweep = user.submit("--array", "0-4", "--max-running", 1, "--shell", held_until("gate"))
    later = user.submit("--after", sweep, "--", "true")
    until(lambda: user.show(sweep)["counts"].get("running"))
    text = user("show", sweep, later).stdout
    assert f"{sweep}.0 has run for" in text
    assert re.search(rf"4 waiting, such as {sweep}\.1\. .*running", text)
    assert f"It waits for job {sweep} to end." in text
    assert offered(text, "show") == [["show", sweep]]


def test_it_says_what_was_skipped(user):
    def sweep(indices):
        return ["--array", indices, "--creates", "{index}", "--", "touch", "{index}"]

    user("run", *sweep("0-1"))
    assert "were skipped" in user("run", *sweep("0-1")).stderr
    assert "All its tasks were skipped" in user("show", "last").stdout
    user("run", *sweep("0-2"))
    assert "  2 skipped, as" in user("show", "last").stdout
    assert re.findall(r"2/2 ok|2 skipped|3/3 ok", user("ls").stdout) == ["2/2 ok", "2 skipped", "3/3 ok"]


def test_all_finds_the_one_task_that_needs_most(user):
    tasks = [ended(peak_mib=100, cpu_s=30.0)] * 5000
    tasks[2500] = ended(seconds=600, peak_mib=3000, cpu_s=1200.0)
    text = user("show", "--all", archive(user.home, tasks, cpus=8).id).stdout
    assert re.search(r"peak memory +100M +2.9G ", text)
    assert "Suggested request: --mem 4G --time 15m --cpus 2\n" in text + "\n"


def test_failures_are_grouped_by_cause_message_and_node(user):
    tasks = [*[ended(Cause.EXIT, node="bad")] * 6, ended(Cause.EXIT), ended(Cause.OUT_OF_MEMORY), ended()]
    job = archive(user.home, tasks, memory_mib=2048)
    for number in range(4):
        trace = f"OSError: no /data/run{number}/in.txt at 0x7f{number}a\n    at main\nsrun: error: task 0: Exited\n\n"
        say(job, number, f"Traceback\n{trace}")
    for number in (4, 5):
        say(job, number, "10%\r20%\r\x1b[31mlicence server 27000 is down\x1b[0m\n")
    assert user("show", job.id).stdout.partition("Failures\n")[2].splitlines()[:8] == [
        "  exit: 7 failed, exit code 1",
        "    4x  1.0  OSError: no <path> at <n>",
        "    2x  1.4  licence server 27000 is down",
        "    1x  1.6  (nothing on stderr)",
        "    on bad (86%), n1 (14%)",
        "  out_of_memory: 1 failed, exit code 137",
        "    1x  1.7  (nothing on stderr)",
        "    on n1",
    ]


def test_a_large_sweep_is_sampled_fairly_and_says_so(user):
    out_of_memory, other = ended(Cause.OUT_OF_MEMORY), ended(Cause.EXIT)
    job = archive(user.home, [other, other, other, out_of_memory] * 2000)
    text = user("show", job.id).stdout
    assert re.search(r"out_of_memory: ~(1,900|2,000|2,100) failed", text)
    text = user("show", "--all", job.id).stdout
    assert "out_of_memory: 2,000 failed" in text
    assert "~" not in text


def test_a_few_quick_failures_do_not_skew_the_median_of_a_sample(user):
    tasks = [ended(seconds=seconds) for seconds in (100, 200, 300)] * 3000 + [ended(Cause.EXIT, seconds=1)] * 600
    text = user("show", archive(user.home, tasks).id).stdout
    assert re.search(r"run time +3m20s +5m ", text)
    assert "from 1,000 of 9,600 ended tasks" in text


def test_use_is_set_against_the_request_and_the_unknown_stays_unknown(user):
    tasks = [ended(seconds=600 * number, peak_mib=1024 * number, cpu_s=590.0 * number) for number in (1, 2, 3)]
    measured = archive(user.home, tasks, memory_mib=32768, time_s=36000, cpus=8)
    text = user("show", measured.id).stdout
    assert re.search(r"peak memory +2G +3G +32G +9%\n +run time +20m +30m +10h +5%\n", text)
    assert "Suggested request: --mem 4G --time 45m --cpus 1\n" in text

    launched = archive(user.home, [ended(cpu_s=0.1)], memory_mib=1024, cpus=8, launcher=("srun",))
    text = user("show", launched.id).stdout
    assert re.search(r"peak memory +unknown +1G\n.*\n +CPU time +unknown\n", text)
    assert "Suggested request: --time 2m\n" in text


def test_names_and_logs_stay_text_and_only_regular_files_are_read(user):
    nasty = "\x1b]0;title\x07\x1b[2J\x9b\u202e"
    job = archive(user.home, [ended(Cause.EXIT)] * 3, name=f"a\nb{nasty}")
    (user.cwd / "other").write_text("not this job's\n")
    for position in range(3):
        say(job, position, "x" * 100_000 + f"\nerror {nasty}\n")
    link, pipe = (f"{job.task_workspace(position)}/.stderr" for position in (1, 2))
    os.remove(link), os.symlink(user.cwd / "other", link)
    os.remove(pipe), os.mkfifo(pipe)
    text = on_terminal(user, "show", "1", "1.0", "1.1", "1.2", NO_COLOR="1")
    assert text.replace("\n", "").isprintable()
    assert r"error \x1b]0;title\x07\x1b[2J\x9b\u202e" in text
    assert "not this job's" not in text
    assert len(text) < 5000


@pytest.mark.needs("slurm")
def test_a_sweep_keeps_the_id_of_its_array(user):
    user.configure(type="slurm")
    sweep = user.submit("--array", "0-1", "--", "true")
    array = user.finished(sweep)["native_id"]
    assert [task["native_id"] for task in user.records(sweep)] == [f"{array}_0", f"{array}_1"]


def test_a_pointer_to_help_is_not_taken_for_the_failure(user):
    sweep = user.submit("--array", "0-1", "--shell", "LC_ALL=C seq x{index}")
    user.finished(sweep)
    assert "invalid floating point argument" in user("show", sweep).stdout
