import json
import os
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from tests.gria.portal import WAITS, exit_code, runs
from tests.sites import on
from tests.user import held_until, is_alive, until

# To kill(2), 0 is the caller's own group, 1 is init, and -1 is everybody. Such a call is noted, and never made.
SIGNAL_GUARD = """
import sys

def guard(event, arguments):
    if event in ("os.kill", "os.killpg"):
        with open({log!r}, "a") as log:
            print(arguments[0], file=log)
        if abs(arguments[0]) <= 1:
            raise PermissionError

sys.addaudithook(guard)
"""


def _pid(workspace, name):
    return int((workspace / "work" / name).read_text())


@on("local", "slurm", "pbs")
def test_kill_runs_its_wrapper_then_ends_every_process(portal):
    workspace = portal.running("ws", f"setsid sleep 200 & echo $! >stray; echo $$ >main; trap 'exit 0' TERM; {WAITS}")
    assert portal.check(workspace).stdout.startswith("state: running\n")
    wrapper = portal.script("stop", 'kill -0 "$(cat main)" && echo "alive in ${PWD##*/}"')
    assert portal.kill(workspace, wrapper).stdout == "alive in work\n"
    assert exit_code(workspace) != 0
    until(lambda: not any(is_alive(_pid(workspace, name)) for name in ("main", "stray")))
    assert json.loads(portal.kill(workspace, "--json").stdout)["state"] == "cancelled"


@on("slurm", "pbs")
def test_a_job_killed_in_the_queue_gets_end_markers_and_can_never_run(portal, site):
    workspace = portal.workspace()
    portal.start(workspace, "touch ran", "Queue=closed")
    assert portal.check(workspace).stdout.startswith("state: queued\n")
    portal.kill(workspace)
    assert (workspace / ".app_wrapper_ended").read_text() == "143\n"
    native_id = (workspace / ".jobPID").read_text().strip()
    listing = ["squeue", "-ho", "%i"] if site.kind == "slurm" else ["qselect"]
    until(lambda: native_id not in subprocess.check_output(listing, env=site.env, text=True).split())
    subprocess.run(["sh", *workspace.glob("job-*")], check=True)
    assert "Nothing was submitted" in portal.start(workspace).stderr
    assert not (workspace / "work/ran").exists()


@on("local", "slurm", "pbs")
def test_the_daemon_adopts_jobs_and_marks_the_end_of_those_that_die(portal, site):
    portal.configure(daemon=True)
    slow, greedy = portal.workspace("slow"), portal.workspace("greedy")
    portal.start(slow, f"trap 'exit 0' TERM; {WAITS}", "WallClockTime=1")
    hog = "head -c 300000000 /dev/zero | tr '\\0' x | (sort | (sleep 100; cat >/dev/null))"
    killed = portal.running("killed", f"echo $PPID >job_file; echo $$ >main; {WAITS}")
    os.kill(_pid(killed, "job_file"), signal.SIGKILL)
    with suppress(ProcessLookupError):  # the daemon or the scheduler may be quicker
        os.kill(_pid(killed, "main"), signal.SIGKILL)
    ends = {slow: {"timeout"}, killed: {"lost", "signal"}}
    if site.kind != "pbs":  # the stand-in sets no limit on memory
        portal.start(greedy, hog, "PhysicalMemory=30")
        ends[greedy] = {"out_of_memory"}
    assert all(exit_code(workspace) for workspace in ends)
    site("wait", *range(1, len(ends) + 1), code=1)
    causes = {Path(record["workspace"]): record["cause"] for record in site.records()}
    assert all(causes[workspace] in ends[workspace] for workspace in ends), causes

    def failures():
        return sum(json.loads(line).get("state") == "failed" for line in site("events").stdout.splitlines())

    until(lambda: failures() >= len(ends))
    assert failures() == len(ends)


@on("local")
def test_without_a_daemon_check_job_marks_the_end_of_a_job_that_died(portal):
    workspace = portal.running("ws", f"echo $PPID >job_file; {WAITS}")
    os.killpg(_pid(workspace, "job_file"), signal.SIGKILL)
    until(lambda: portal.record(workspace)["state"] == "failed")
    assert (workspace / ".app_wrapper_ended").read_text() == "255\n"


@on("local")
def test_a_job_that_has_ended_keeps_its_verdict(portal):
    workspace = portal.workspace()
    portal.start(workspace, "exit 4")
    until(lambda: any(path.read_text() for path in workspace.glob(".claim.*.end")))
    assert json.loads(portal.kill(workspace, "--json").stdout)["state"] == "failed"
    assert exit_code(workspace) == 4


@on("pbs")
def test_a_dead_scheduler_ends_no_job_and_is_asked_once_an_interval(portal, site):
    workspace = portal.running()
    portal.configure(status_interval="1h")
    other = portal.running("other")
    (site.standin / "down").touch()
    calls = site.standin / "calls"
    calls.write_text("")
    until(lambda: portal.record(workspace)["state"] != "running" or calls.read_text())
    assert portal.record(workspace)["state"] == "running"
    assert not (workspace / ".app_wrapper_ended").exists()
    portal.check(other)
    calls.write_text("")
    assert portal.record(other)["state"] == "running"
    assert calls.read_text() == ""
    (workspace / "work/gate").touch()
    assert exit_code(workspace) == 0
    assert portal.record(workspace)["state"] == "succeeded"
    portal.kill(other)
    assert exit_code(other) != 0
    (site.standin / "down").unlink()


@on("pbs")
def test_the_job_file_needs_only_sh_and_its_workspace_and_runs_once(portal, site):
    workspace = portal.workspace()
    portal.start(workspace, "echo ran >>tally", "Queue=closed")
    [job_file] = workspace.glob("job-*.pbs")
    assert "python" not in job_file.read_text().lower()
    hidden = site.home.rename(site.home.with_name("hidden"))
    for _ in range(2):
        subprocess.run(["/bin/sh", job_file], env={"PATH": "/nowhere"}, check=True)
    hidden.rename(site.home)
    assert (exit_code(workspace), runs(workspace)) == (0, 1)


@on("local")
def test_wrappers_give_text_and_are_bounded(portal, site):
    site.env["OTHER"] = "x"
    workspace = portal.running()
    status = portal.script("status", 'printf "%s\\r\\n\\0\\377" "$(ls)$OTHER"; echo aside >&2')
    done = portal.check(workspace, status)
    assert (done.stdout, done.stderr) == ("running\n\\x00\ufffd", "aside\n")
    assert json.loads(portal.check(workspace, "--json", status).stdout)["state"] == "running"
    leaves = portal.script("leaves", f"({held_until('gate')}) & echo done")
    assert portal.check(workspace, leaves).stdout == "done\n"
    assert "code 3" in portal.check(workspace, portal.script("fails", "exit 3"), code=1).stderr
    assert "more than 4 MiB" in portal.check(workspace, portal.script("floods", "yes"), code=1).stderr
    hangs = portal.script("hangs", "sleep 200 & echo $! >child; wait")
    assert "did not end within 3 s" in portal.kill(workspace, "--timeout", "3s", hangs).stderr
    assert exit_code(workspace) != 0
    until(lambda: not is_alive(_pid(workspace, "child")))
    (workspace / "work/gate").touch()
    assert "nosuch does not exist" in portal.kill(workspace, "nosuch").stderr


@on("local")
def test_a_job_with_no_record_is_known_by_its_markers(portal, site):
    workspace = portal.running()
    copy = shutil.copytree(workspace, site.cwd / "copy")
    record = portal.record(copy)
    assert record.keys() == portal.record(workspace).keys()
    assert (record["id"], record["state"]) == (None, "running")
    assert "no record" in portal.kill(copy, code=1).stderr
    assert "Nothing was submitted" in portal.start(copy).stderr
    (copy / ".app_wrapper_exit_code").write_text("0\n")
    assert portal.check(copy).stdout.startswith("state: succeeded\n")
    portal.kill(copy)
    assert portal.record(workspace)["state"] == "running"


@on("local", "pbs")
def test_kill_goes_by_its_record_whatever_the_job_pid_file_says(portal, site):
    """F50. On the stand-in, the bystander is job 1."""
    signalled = site.cwd / "signalled"
    signalled.touch()
    (site.cwd / "sitecustomize.py").write_text(SIGNAL_GUARD.format(log=str(signalled)))
    site.env["PYTHONPATH"] = str(site.cwd)
    bystander = portal.running("bystander")
    for number, text in enumerate(("", "0\n", "1\n")):
        workspace = portal.running(f"ws{number}", f"echo $$ >main; {WAITS}")
        native_id = (workspace / ".jobPID").read_text().strip()
        (workspace / ".jobPID").write_text(text)
        record = json.loads(portal.kill(workspace, "--json").stdout)
        assert (record["state"], record["native_id"]) == ("cancelled", native_id)
        until(lambda workspace=workspace: not is_alive(_pid(workspace, "main")))

        unknown = portal.workspace(f"unknown{number}")
        (unknown / ".jobPID").write_text(text)
        (unknown / ".app_wrapper_started").touch()
        assert "no record" in portal.kill(unknown, code=1).stderr
    assert {"0", "1", "-1"}.isdisjoint(signalled.read_text().split())
    assert signalled.read_text() or site.kind != "local"
    (bystander / "work/gate").touch()
    assert exit_code(bystander) == 0


@on("local")
def test_they_serve_a_job_from_another_door(portal, site):
    portal.configure(daemon=True)
    job = site.submit("--", "sleep", "200")
    workspace = site.show(job)["workspace"]
    assert portal.record(workspace)["id"] == job
    portal.kill(workspace)
    assert site.show(job)["state"] == "cancelled"
