import json
import os
import re
import shutil
import subprocess
from pathlib import Path

from tests.gria.portal import WAITS, exit_code, has_no_job, runs
from tests.sites import on
from tests.user import until

JSDL = """<JobDefinition xmlns="http://schemas.ggf.org/jsdl/2005/11/jsdl"><JobDescription>
  <Resources><IndividualPhysicalMemory><Exact>104857600</Exact></IndividualPhysicalMemory></Resources>
  <DataStaging><FileName>{}</FileName><Source><URI>file:///in</URI></Source></DataStaging>
</JobDescription></JobDefinition>"""


@on("local", "slurm", "pbs")
def test_a_job_leaves_every_marker_without_a_daemon(portal, site):
    portal.configure(pass_env=["LICENCE"])
    site.env |= {"LICENCE": "a b", "OTHER": "x", "TZ": "UTC"}
    workspace = portal.workspace("""it's 50%j "of" $HOME""")
    arguments = ["", "--", "-d", "a b", "$(id) `id` '\"\\", "two\nlines\r", "*", "é", os.fsdecode(b"\xff"), "{index}"]
    wrapper = portal.script(
        "my wrapper",
        'printf "%s\\0" "$@" >arguments; echo ran >>tally; touch ../.app-start ../.app_ended\n'
        'echo "$LICENCE,$OTHER,$TZ,$ORCH_HOME"; printf "oh \\033[2Jno\\377\\0\\n" >&2; exit 7',
    )
    call = ("-d", f"{workspace}/", "-e", wrapper.name, "--", *arguments)
    assert site(*call, program="startJob").stdout == ""
    lock = (workspace / ".job_submitted").stat()
    assert exit_code(workspace) == 7
    assert (workspace / "work/arguments").read_bytes().split(b"\0")[:-1] == list(map(os.fsencode, arguments))
    assert (workspace / ".stdout").read_text() == "a b,,UTC,\n"
    assert (workspace / ".app_wrapper_started").exists()

    wrapper.unlink()
    assert "Nothing was submitted" in site(*call, program="startJob").stderr
    again = (workspace / ".job_submitted").stat()
    assert (again.st_size, again.st_mtime_ns, again.st_ino) == (0, lock.st_mtime_ns, lock.st_ino)
    [job_file] = workspace.glob("job-*")
    assert re.fullmatch(rf"job-\d+\.{'sh' if site.kind == 'local' else site.kind}", job_file.name)

    report = portal.check(workspace).stdout
    assert report.startswith("state: failed\ncause: exit\n")
    assert re.search("exit code: 7\n.*application started: .*application ended: ", report, re.DOTALL)
    assert report.endswith(".stderr:\noh \\x1b[2Jno\ufffd\\x00\n")
    record = portal.record(workspace)
    assert record["native_id"] + "\n" == (workspace / ".jobPID").read_text()
    assert site.records() == [record]
    log = [json.loads(line) for line in (workspace / ".orch.log").read_text().splitlines()]
    assert [line["state"] for line in (log[0], log[-1])] == ["submitting", "failed"]
    assert runs(workspace) == 1


@on("local")
def test_bad_input_names_its_cause_and_leaves_no_job(portal, site):
    portal.configure(staging_dirs=["inputs"], inputs=["inputs/data"], property_files=["app.properties"])
    workspace, wrapper = portal.workspace(), portal.script("app", "true")
    xml = workspace / "resources.xml"

    def refused(cause, *arguments):
        done = site("-d", workspace, "-e", wrapper, *arguments, program="startJob", code=None)
        assert done.returncode and cause in done.stderr
        assert has_no_job(workspace)

    refused("nosuch does not exist", "-e", "nosuch")
    refused("absolute path", "-d", workspace.name)
    refused("gone does not exist", "-d", workspace / "gone")
    refused("not executable", "-e", site.config)
    portal.script("dos", "").write_bytes(b"#!/bin/sh\r\ntrue\r\n")
    refused("DOS line breaks", "-e", "dos")
    refused("Did you mean 'WallClockTime'", "-r", "WallclockTim=5")
    refused("staging directory")
    (workspace / "inputs").mkdir()
    refused("inputs/data does not exist")
    (workspace / "inputs/data").touch()
    refused("app.properties does not exist")
    (site.cwd / "app.properties").touch()
    for cause, text in {
        "not well-formed": "<Resources>",
        "only be set by the service provider": "<Resources><Queue>fast</Queue></Resources>",
        "leads out of the workspace": JSDL.format("../app"),
        "inputs/mesh does not exist": JSDL.format("inputs/mesh"),
    }.items():
        xml.write_text(text)
        refused(cause)
    assert site.records() == []
    assert "no job was started" in portal.check(workspace, code=1).stderr
    (workspace / "inputs/mesh").touch()
    refused("9999 CPUs", "-r", "IndividualCPUCount=9999")
    site("-d", workspace, "-e", wrapper, program="startJob")
    assert exit_code(workspace) == 0


@on("slurm", "pbs")
def test_after_a_refusal_it_submits_anew(portal):
    workspace = portal.workspace()
    done = portal.start(workspace, "true", "Queue=nosuch", code=1)
    assert re.search("nvalid partition|Unknown queue", done.stderr)
    assert has_no_job(workspace)
    first = (workspace / ".job_submitted").stat().st_mtime_ns
    assert portal.record(workspace)["cause"] == "rejected"
    assert "wrapper ended" not in portal.check(workspace).stdout
    portal.start(workspace)
    assert (exit_code(workspace), runs(workspace)) == (0, 1)
    assert (workspace / ".job_submitted").stat().st_mtime_ns == first


@on("pbs")
def test_a_full_queue_and_a_dead_server_are_failures(portal, site):
    portal.configure(max_queued=1)
    workspace = portal.workspace()
    for trouble in ("full", "down"):
        (site.standin / trouble).touch()
        assert "qsub" in portal.start(workspace, code=1).stderr
        (site.standin / trouble).unlink()
        assert has_no_job(workspace)
    ahead = portal.running("ahead")
    assert "max_queued = 1" in portal.start(workspace, code=1).stderr
    portal.kill(ahead)
    portal.start(workspace)
    assert (exit_code(workspace), runs(workspace)) == (0, 1)


@on("slurm")
def test_slurm_gets_the_grant_as_the_client_tightens_it(portal, site):
    workspace = portal.workspace()
    (workspace / "resources.xml").write_text(JSDL.format("resources.xml"))
    grant = ("-r", "WallClockTime=61", "physicalmemory=1G", "-r", "IndividualCPUCount=2", "-r", "Queue=closed")
    site("-d", workspace, "-e", "/bin/true", *grant, program="startJob")
    shown = subprocess.check_output(["scontrol", "show", "job", (workspace / ".jobPID").read_text().strip()], text=True)
    assert {"TimeLimit=00:02:00", "MinMemoryNode=100M", "CPUs/Task=2", "Partition=closed"} <= set(shown.split())


@on("pbs", "sge", "condor")
def test_every_constraint_at_once(portal, site):
    workspace = portal.workspace()
    (workspace / "resources.xml").write_text(
        "<Resources><WallClockTime>600</WallClockTime><PhysicalMemory>9999</PhysicalMemory></Resources>"
    )
    grant = ["WallClockTime=1h", "PhysicalMemory=200", "DiskSpace=1", "FileSizeLimit=3", "CPUSpeed=1"]
    grant += ["IndividualCPUCount=1", "TotalCPUCount=1", f"CPUArchitecture={os.uname().machine}"]
    portal.start(workspace, "ulimit -f", *grant)
    assert exit_code(workspace) == 0
    assert (workspace / ".stdout").read_text() == f"{3 * 2048}\n"
    directives = next(workspace.glob(f"job-*.{site.kind}")).read_text().partition("o_claims=")[0]
    assert re.search("600|0:10:00", directives) and re.search("200 ?m", directives, re.IGNORECASE)


@on("local")
def test_a_node_that_fails_a_constraint_does_not_run_the_wrapper(portal):
    workspace = portal.workspace()
    portal.start(workspace, "touch ran", "CPUSpeed=900GHz")
    assert exit_code(workspace) == 1
    assert "does not meet CPUSpeed" in portal.check(workspace).stdout
    assert not (workspace / "work/ran").exists()


@on("local", "slurm")
def test_a_path_serves_again_once_its_last_job_is_over(portal):
    workspace = portal.running("ws", WAITS)
    shutil.rmtree(workspace)
    workspace.mkdir()
    assert "End it with killJob" in portal.start(workspace, code=1).stderr
    portal.kill(workspace)
    portal.start(workspace)
    assert (exit_code(workspace), runs(workspace)) == (0, 1)

    shutil.rmtree(workspace)  # before Orch has seen that end
    workspace.mkdir()
    until(lambda: portal.start(workspace, "exit 3", code=None).returncode == 0)
    assert exit_code(workspace) == portal.record(workspace)["exit_code"] == 3


@on("slurm")
def test_the_example_profile_runs_a_job(portal, site):
    example = (Path(__file__).parents[2] / "config/portal.toml").read_text()
    site.config.write_text(re.sub(r"(?m)^# (\[daemon]|autostart)", r"\1", example))
    workspace = portal.workspace()
    for name in ("inputs", "outputs"):
        (workspace / name).mkdir()
    portal.start(workspace)
    assert (exit_code(workspace), runs(workspace)) == (0, 1)


@on("local")
def test_a_job_pid_file_that_names_no_job_does_not_pass_for_one(portal):
    """F50."""
    for number, text in enumerate(("", " \n", "0\n")):
        workspace = portal.workspace(f"ws{number}")
        (workspace / ".jobPID").write_text(text)
        assert "no job was started" in portal.check(workspace, code=1).stderr
        portal.start(workspace)
        assert (exit_code(workspace), runs(workspace)) == (0, 1)
        assert (workspace / ".jobPID").read_text() != text
