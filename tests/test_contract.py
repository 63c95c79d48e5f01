"""What holds on every back end."""

import os
import subprocess
from pathlib import Path

from tests.sites import KINDS, on, outcome, output
from tests.user import held_until, is_alive, until

HOG = ["awk", 'BEGIN { s = "x"; while (length(s) < 2^27) s = s s; system("sleep 100") }']
AWKWARD = 'it\'s "50%j" $HOME `x` #a,b:c;é'


def sh(script, **options):
    return {"command": ["sh", "-c", script], **options}


@on(*KINDS)
def test_each_end_is_told_as_it_was(site):
    records = site.run_all(
        zero=sh("echo out; echo err >&2"),
        three=sh("exit 3"),
        special_to_grid_engine=sh("exit 99"),
        highest=sh("exit 255"),
        not_found={"command": ["no-such-program"]},
        not_executable={"command": ["/etc/passwd"]},
        killed=sh("kill -KILL $$"),
        terminated=sh("kill -TERM $$"),
        interrupted=sh("kill -INT $$"),
        own_traps=sh("trap 'exit 4' EXIT; trap '' TERM; set -e; false"),
        reads_stdin={"command": ["cat"]},
    )
    assert {name: outcome(record) for name, record in records.items()} == {
        "zero": ("succeeded", None, 0),
        "three": ("failed", "exit", 3),
        "special_to_grid_engine": ("failed", "exit", 99),
        "highest": ("failed", "exit", 255),
        "not_found": ("failed", "exit", 127),
        "not_executable": ("failed", "exit", 126),
        "killed": ("failed", "signal", 137),
        "terminated": ("failed", "signal", 143),
        "interrupted": ("failed", "signal", 130),
        "own_traps": ("failed", "exit", 4),
        "reads_stdin": ("succeeded", None, 0),
    }
    assert len({record["native_id"] for record in records.values()} - {None}) == len(records)
    assert all(r["attempt"] == 1 and r["submitted_at"] and r["started_at"] <= r["ended_at"] for r in records.values())
    logs = site("logs", records["zero"]["id"])
    assert (logs.stdout, logs.stderr) == ("out\n", "err\n")
    assert b"no-such-program" in output(records["not_found"], ".stderr")


@on(*KINDS)
def test_arguments_paths_and_environment_arrive_as_they_are(site):
    arguments = [b"", b" ", b"a  b", b"*", b"~", b"-n", b"{index}", b"\\", b"\xff\xfe", b"a\r\nb\n", b"\x1b\x01"]
    arguments += [
        b"\n#SBATCH -p nosuch\n#PBS -q nosuch\n#$ -q nosuch\n#BSUB -q nosuch",
        AWKWARD.encode(),
        b"x" * 70_000,
    ]
    staged = site.kind == "remote_root"
    cwd = site.cwd / AWKWARD
    cwd.mkdir()
    site.home, far = site.directory / AWKWARD, site.directory / AWKWARD.replace("$", "")
    site.env["ORCH_HOME"] = str(site.home)
    site.configure(prologue=["export B=prologue C=prologue D=prologue"], remote_root=far if staged else None)
    site.env |= dict.fromkeys("ABCD", f"caller\n{AWKWARD}")
    script = 'printf "%s\\0" "$A" "$B" "$C" "$D" "$(umask)" "$PWD" "$ORCH_WORKSPACE" "$ORCH_JOB_ID.$ORCH_ATTEMPT" "$@"'
    options = ["--name", f"3--4 1/12 {AWKWARD}", "--cwd", cwd, "--setup", "export C=setup D=setup", "--env", "D=$given"]
    command = ["sh", "-c", f"{script}; exit 7", "sh", *map(os.fsdecode, arguments)]
    run = site.spawn("run", *options, "--", *command, text=False, umask=0o027, stderr=subprocess.PIPE)
    stdout, stderr = run.communicate()
    assert run.returncode == 7, stderr
    *variables, umask, pwd, workspace, attempt = map(os.fsdecode, stdout.split(b"\0")[:8])
    assert stdout.split(b"\0")[8:-1] == arguments
    assert variables == ["" if staged else site.env["A"], "prologue", "setup", "$given"]
    [record] = site.records()
    assert (record["name"], umask, attempt) == (options[1], "0027", f"{record['id']}.1")
    assert Path(record["workspace"]).is_relative_to(site.home)
    if staged:
        assert pwd == workspace and Path(workspace).is_relative_to(far)
    else:
        assert (pwd, workspace) == (str(cwd), record["workspace"])


@on(*KINDS)
def test_limits_bind_and_a_warning_comes_first(site):
    checkpoint = "trap 'echo saved; exit 0' USR1; sleep 100 & wait"
    records = site.run_all(
        slow=sh("sleep 100", time="2s"),
        slow_and_polite=sh("trap 'exit 0' TERM; sleep 100 & wait", time="2s"),
        warned=sh(checkpoint, time="120s", signal="USR1@117s"),
        hungry={"command": HOG, "mem": "60M"},
        modest=sh("sleep 2", mem="200M", time="5m"),
    )
    assert {name: outcome(record)[:2] for name, record in records.items()} == {
        "slow": ("failed", "timeout"),
        "slow_and_polite": ("failed", "timeout"),
        "warned": ("succeeded", None),
        # Grid Engine limits the address space, so the program is denied its memory and gives up by itself.
        "hungry": ("failed", "exit" if site.kind == "sge" else "out_of_memory"),
        "modest": ("succeeded", None),
    }
    assert output(records["warned"]) == b"saved\n"
    assert records["slow_and_polite"]["exit_code"] != 0
    until(lambda: not site.listed(records.values()))


@on(*KINDS)
def test_a_cancelled_job_never_starts_or_ends_with_all_its_processes(site):
    pids, ran = site.cwd / "pids", site.cwd / "ran"
    note = f"sh -c 'echo $$ >>{pids}; exec sleep 200'"
    tree = f"{note} & (setsid {note} &); trap '' TERM INT; {note} & {note}"
    running = site.submit("--", "sh", "-c", tree)
    queued = site.submit(*(site.held if site.scheduler else ["--after-any", running]), "--", "touch", ran)
    until(lambda: pids.exists() and len(pids.read_text().split()) == 4)
    assert site.show(queued)["state"] == ("queued" if site.scheduler else "waiting")
    site("cancel", queued, running)
    site("wait", "--timeout", "90s", queued, running, code=1)
    records = site.records()
    assert [(record["state"], record["cause"]) for record in records] == [("cancelled", None)] * 2
    until(lambda: not any(map(is_alive, pids.read_text().split())), 30)
    until(lambda: not site.listed(records))
    assert not ran.exists()


@on(*KINDS)
def test_each_task_of_a_sweep_has_its_own_fate(site):
    tally, gate = site.cwd / "tally", site.cwd / "gate"
    task = f"echo $0 $ORCH_JOB_ID >>{tally}; case $0 in 3) exit 5 ;; 5) {held_until(gate)} ;; esac; echo task $0"
    sweeps = [
        site.submit("--array", "1-7:2", *how, "--", "sh", "-c", task, "{index}")
        for how in ([], ["--pack", "1", "--lanes", "2"])
    ]
    until(lambda: tally.exists() and len(tally.read_text().splitlines()) == 8)
    site("cancel", *(f"{sweep}.5" for sweep in sweeps))
    site("wait", "--timeout", "90s", *sweeps, code=1)
    assert sorted(tally.read_text().splitlines()) == sorted(f"{n} {sweep}.{n}" for n in "1357" for sweep in sweeps)
    for sweep in sweeps:
        tasks = site.records(sweep)
        assert [task["state"] for task in tasks] == ["succeeded", "failed", "cancelled", "succeeded"]
        assert tasks[1]["exit_code"] == 5
        assert [output(task) for task in tasks[::3]] == [b"task 1\n", b"task 7\n"]
        if sweep == sweeps[0]:
            assert len({task["native_id"] for task in tasks}) == 4
