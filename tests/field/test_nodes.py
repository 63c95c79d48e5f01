"""Nodes that are not like this machine."""

import pytest

from tests.field.puppet import Job
from tests.sites import outcome, output, submit_jobs
from tests.user import is_alive


@pytest.mark.parametrize("node", ["bash as sh", "no ps"])
def test_the_job_file_works_on_a_node_with(user, slurm, node):
    user.env["HOME"] = str(user.cwd)
    jobs = [
        {"shell": "echo $A; exit 3", "setup": "export A=set", "time": "1h"},
        {"command": ["no-such-program"]},
        {"shell": "setsid sleep 100 & echo $!; wait", "time": "3s"},
        {"shell": "trap 'echo saved; kill $!; exit 0' USR1; sleep 100 & wait", "time": "120s", "signal": "USR1@117s"},
    ]
    submit_jobs(user, jobs)
    processes = []
    for job in (Job(slurm, record) for record in user.records()):
        if node == "no ps":
            text = job.script.read_text()
            assert "command -p ps " in text
            job.script.write_text(text.replace("command -p ps ", "command -p no-ps "))
        processes.append(job.start("bash" if node == "bash as sh" else "sh"))
    assert [process.wait() for process in processes] == [3, 127, 143, 0]
    user("wait", *"1234", code=1)
    records = user.records()
    assert [outcome(record)[1] for record in records] == ["exit", "exit", "timeout", None]
    assert (output(records[0]), output(records[3])) == (b"set\n", b"saved\n")
    assert not is_alive(int(output(records[2])))
