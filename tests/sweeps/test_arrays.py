"""Native arrays on real Slurm, seen through an sbatch that keeps a list."""

import json
import re
import shutil

import pytest

from tests.user import until

pytestmark = pytest.mark.needs("slurm")


@pytest.fixture
def arrays(user):
    """Gives the sizes of the submissions that Slurm took."""
    spy = user.cwd / "bin" / "sbatch"
    spy.parent.mkdir()
    spy.write_text(
        f'#!/bin/sh\n{shutil.which("sbatch")} "$@" || exit\nfor script; do :; done\n'
        f'{{ grep -e --array= "$script" || echo -0; }} >>"{user.cwd}/taken"\n'
    )
    spy.chmod(0o755)
    user.env["PATH"] = f"{spy.parent}:{user.env['PATH']}"
    return lambda: [int(last) + 1 for last in re.findall(r"-(\d+)", (user.cwd / "taken").read_text())]


def test_a_sweep_is_split_at_the_limit_that_the_site_turns_out_to_have(user, arrays):
    user.configure(type="slurm", queue="closed", max_array=5000)
    sweep = user.submit("--array", "1-2500", "--", "echo", "{index}")
    until(lambda: user.show(sweep)["counts"] == {"queued": 2500})
    assert sum(arrays()) == 2500
    assert len(arrays()) <= 5
    assert len({task["native_id"] for task in user.records(sweep)}) == 2500


def test_a_sweep_is_fed_as_room_frees(user, arrays):
    user.configure(type="slurm", max_queued=4)
    assert user("run", "--array", "10-19", "--", "echo", "{index}").stdout.split() == list(map(str, range(10, 20)))
    assert sum(arrays()) == 10
    assert max(arrays()) == 4


def test_like_jobs_travel_as_one_array_and_stay_separate_jobs(user, arrays):
    user.configure(type="slurm")
    jobs = [{"command": ["sh", "-c", f"echo {n}; exit {n}"], "time": "1m" if n < 4 else "2m"} for n in range(5)]
    (user.cwd / "jobs.jsonl").write_text("\n".join(map(json.dumps, jobs)))
    ids = user.submit("--file", "jobs.jsonl").split()
    user("wait", *ids, code=1)
    assert sorted(arrays()) == [1, 4]
    assert [job["exit_code"] for job in user.records()] == [0, 1, 2, 3, 4]
    assert user("logs", ids[2]).stdout == "2\n"


def test_a_packed_sweep_takes_only_its_allocations(user, arrays):
    user.configure(type="slurm")
    user("run", "--array", "1-300", "--pack", "2", "--lanes", "2", "--", "test", "{index}")
    assert sum(arrays()) == 2
