"""The options that say how a command runs, and `orch run` itself."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.field.puppet import wrap
from tests.sites import KINDS, SCHEDULERS, Site, on, outcome, output
from tests.user import held_until, is_alive, until


@on("local", "slurm")
def test_shell_text_runs_with_pipefail_and_takes_values_as_data(site):
    values = ["$(touch injected)", "a  'b' \"c\" `touch injected`; *", "-n"]
    (site.cwd / "items").write_text("".join(f"{value}\n" for value in values))
    run = site("run", "--each", "items", "--shell", "printf '%s|' {item} \"{item}\" '{item}'\r\necho\r\n")
    assert run.stdout == "".join(f"{value}|" * 3 + "\n" for value in values)
    assert not (site.cwd / "injected").exists()
    site("run", "--shell", "(exit 6) | cat", code=6)


@on("local", "slurm")
def test_setup_prepares_the_command_and_its_failure_stops_it(site):
    site.configure(prologue=['module() { export LOADED="$2"; }', 'test -z "$BREAK"'])
    command = {"command": ["sh", "-c", "echo $LOADED ${PWD##*/}"]}
    records = site.run_all(
        fine={"setup": ["module load gcc\r\n", "mkdir sub && cd sub"], **command},
        bad_prologue={"env": ["BREAK=1"], **command},
        bad_step={"setup": ["(exit 9)", "true"], **command},
        bad_list={"setup": "false && true", **command},
        bad_line={"setup": "false\ntrue", **command},
        bad_syntax={"setup": "if", **command},
        leaves={"setup": "exit 0", **command},
        own_trap={"setup": "trap 'exit 0' EXIT; false", **command},
        replaced={"setup": "exec true", **command},
    )
    fine = records.pop("fine")
    assert (fine["state"], output(fine)) == ("succeeded", b"gcc sub\n")
    assert records["bad_step"]["exit_code"] == 9
    for name, record in records.items():
        assert (record["state"], output(record)) == ("failed", b""), name
        assert b"the command was not run" in output(record, ".stderr"), name
        assert b"pop_var_context" not in output(record, ".stderr"), name


@on("local")
def test_the_logins_startup_files_neither_spoil_the_output_nor_fake_a_success(site):
    site.env |= {"TMOUT": "900", "SSH_CLIENT": "127.0.0.1 50000 22"}
    (site.directory / ".bashrc").write_text("echo bashrc")
    profile = site.directory / ".bash_profile"
    profile.write_text("echo Welcome; readonly TMOUT; cd /")
    run = site("run", "--setup", "true", "--shell", "pwd")
    assert run.stdout == f"{site.cwd}\n"
    assert "Welcome" in run.stderr and "TMOUT" not in run.stderr
    profile.write_text("exec sh")
    assert "the command was not run" in site("run", "--setup", "true", "--", "true", code=1).stderr


@on("local")
def test_a_container_gets_the_command_and_its_directories(site):
    wrap(site, "apptainer", 'printf "%s\\n" "$@"; exit 3')
    (site.cwd / "my image.sif").touch()
    run = site("run", "--container", "my image.sif", "--gpus", "1", "--", "./sim", "a b", code=3)
    binds = ["--bind", site.records()[0]["workspace"], "--bind", str(site.cwd)]
    assert run.stdout.splitlines() == ["exec", "--nv", *binds, str(site.cwd / "my image.sif"), "./sim", "a b"]


@on("local")
def test_a_node_that_lacks_what_the_job_needs_runs_nothing_and_says_what(site):
    job = {"command": ["echo", "ran"], "retries": 2}
    unfit = site.run_all(
        CPUArchitecture={"resource": "CPUArchitecture=sparc", **job}, DiskSpace={"disk": "900T", **job}
    )
    for name, record in unfit.items():
        assert (record["cause"], record["attempt"], output(record)) == ("rejected", 1, b"")
        assert name.encode() in output(record, ".stderr")


@on("local")
def test_peak_memory_includes_what_was_freed_between_two_samples(site):
    program = "import time; data = b'x' * 100 * 2**20; del data; time.sleep(3)"
    run = site("run", "--json", "--mem", "1G", "--", sys.executable, "-c", program)
    assert 100 <= json.loads(run.stdout)["peak_memory_mib"] < 200


@on("slurm")
def test_srun_starts_each_process_whatever_a_parent_job_or_a_module_has_set(site):
    site.env |= {"SLURM_JOB_ID": "1", "SLURM_MEM_PER_CPU": "10", "SLURM_CPU_BIND": "mask_cpu:0x1", "SLURM_NTASKS": "7"}
    site.env |= {"SBATCH_MEM_PER_NODE": "100M", "SBATCH_PARTITION": "closed"}
    shape = ["--tasks", "3", "--cpus", "2", "--mem", "300M", "--queue", "main", "--launcher", "srun"]
    report = "echo $SLURM_PROCID $SLURM_CPUS_PER_TASK $SLURM_MEM_PER_NODE $SLURM_CPU_BIND; exit 4"
    run = site("run", *shape, "--shell", report, code=4)
    assert sorted(line.split() for line in run.stdout.splitlines()) == [[rank, "2", "300"] for rank in "012"]


@on("slurm")
def test_each_process_under_srun_is_warned_once(site):
    program = "trap 'echo warned; n=$((n + 1))' USR1; n=0; until [ $n -gt 0 ]; do sleep 0.2; done; sleep 1 & wait"
    options = ["--tasks", "2", "--launcher", "srun", "--time", "120s", "--signal", "USR1@115s"]
    assert site("run", *options, "--", "sh", "-c", program).stdout == "warned\n" * 2


@on("local", "slurm")
def test_the_warning_reaches_a_program_inside_a_pipeline_and_its_checkpoint_continues(site):
    program = "trap 'echo saved; exit 0' USR1; [ $ORCH_ATTEMPT = 2 ] && echo resumed || { sleep 100 >&- & wait; }"
    (site.cwd / "md").write_text(program)
    limits = ["--time", "120s", "--signal", "USR1@117s", "--retry-on", "timeout"]
    assert site("run", *limits, "--shell", "sh md | cat; true").stdout == "saved\nresumed\n"


@pytest.mark.parametrize("kind", sorted(set(KINDS) - {"plugin"}))
def test_a_dry_run_prints_the_job_file_and_touches_nothing(tmp_path, kind):
    site = Site(kind, tmp_path)
    site.env["TOKEN"] = "a secret"
    before = sorted(tmp_path.rglob("*"))
    script = site("run", "--dry-run", "--time", "90m", "--", "touch", "ran").stdout
    assert sorted(tmp_path.rglob("*")) == before
    assert "'touch' 'ran'" in script and "a secret" not in script
    assert script.splitlines()[1].startswith("#") == bool(site.scheduler)
    subprocess.run(["sh", "-n"], input=script, text=True, check=True)


@on("local", "slurm")
def test_output_streams_as_it_comes_and_ctrl_c_cancels(site):
    script = f"echo $$; echo warning >&2; {held_until('gate')}; printf 'no newline'; sleep 100"
    with site.spawn("run", "--shell", script, stderr=subprocess.PIPE) as run:
        pid = int(run.stdout.readline())
        assert "warning\n" in run.stderr
        (site.cwd / "gate").touch()
        assert run.stdout.read(10) == "no newline"
        run.send_signal(signal.SIGINT)
        assert "Traceback" not in run.stderr.read()
    assert run.returncode in (130, -signal.SIGINT)
    assert site.finished("1")["state"] == "cancelled"
    until(lambda: not is_alive(pid))


@on("local", "slurm")
def test_a_job_outlives_its_terminal_and_the_daemon_and_can_be_followed_again(site):
    script = f"echo one; {held_until('first')}; echo two; {held_until('second')}; echo three; exit 3"
    with site.spawn("run", "--shell", script, start_new_session=True) as run:
        assert run.stdout.readline() == "one\n"
        os.killpg(run.pid, signal.SIGHUP)
    workspace = Path(site.show("1")["workspace"])
    site("daemon", "stop")
    (site.cwd / "first").touch()
    until(lambda: "two" in (workspace / ".stdout").read_text())
    with site.spawn("logs", "-f", "1") as follower:
        assert follower.stdout.read(8) == "one\ntwo\n"
        site("wait", "--timeout", "1s", "1", code=124)
        (site.cwd / "second").touch()
        assert follower.stdout.read() == "three\n"
    assert follower.returncode == 0
    assert outcome(site.show("1")) == ("failed", "exit", 3)


@on("local")
def test_logs_keep_attempts_and_streams_apart(site):
    site("run", "--retries", "1", "--shell", "echo out $ORCH_ATTEMPT; echo err $ORCH_ATTEMPT >&2; false", code=1)
    assert site("logs", "--stdout", "1").stdout == "out 2\n"
    assert site("logs", "--stderr", "--attempt", "1", "1").stdout == "err 1\n"
    assert site("logs", "-f", "--attempt", "1", "1").stdout == "out 1\n"
    assert "1, 2" in site("logs", "--attempt", "3", "1", code=2).stderr


@on("local")
def test_a_directive_may_begin_with_a_dash_and_the_commands_own_words_stay_as_they_are(site):
    options = ["--dry-run", "-b", "slurm", "--directive", "--hold"]
    script = site("run", *options, "./sim", "--directive", "x").stdout
    assert "#SBATCH --hold\n" in script and "'./sim' '--directive' 'x'" in script


@on("local")
def test_a_bad_option_is_named_and_makes_no_job(site):
    for options, words in (
        ("--time 90 -- true", "--time"),
        ("--mem 4 -- true", "--mem"),
        ("--cpus 0 -- true", "--cpus"),
        ("--signal USR1@5m -- true", "--time"),
        ("--time 1h --signal KILL@5m -- true", "KILL"),
        ("--env 1=2 -- true", "--env"),
        ("--cwd nowhere -- true", "nowhere"),
        ("-b slrum -- true", "slurm"),
        ("--shell true -- true", "not both"),
        ("--time 1h", "give a command"),
    ):
        refused = site("run", *options.split(), code=2)
        assert words in refused.stderr and not refused.stdout, options
    assert site.records() == []


@on("local")
def test_a_request_that_a_back_end_can_never_meet_is_refused(site):
    for options, words in (
        ("--cpus 9999", "9999 CPUs"),
        ("--nodes 2", "2 nodes"),
        ("-b condor --queue q", "no standard way to ask for a queue"),
        ("-b slurm --directive=--job-name=x", "Leave it out"),
    ):
        assert words in site("run", *options.split(), "--", "true", code=1).stderr


@on(*SCHEDULERS)
def test_a_refusal_comes_in_the_schedulers_words(site):
    request = "--directive=universe = nosuch" if site.kind == "condor" else "--queue=nosuch"
    words = {"slurm": "invalid partition", "lsf": "no such queue", "condor": "universe"}.get(site.kind, "unknown queue")
    refused = site("submit", request, "--retries", "2", "--", "true", code=1)
    assert words in refused.stderr.lower() and not refused.stdout
    assert [outcome(record) for record in site.records()] == [("failed", "rejected", None)]
