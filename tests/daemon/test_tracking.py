"""How ends are noticed. The status interval is an hour, so only files can tell."""

import os
import tempfile

import pytest

from tests.daemon.doors import OK, gated, lines
from tests.user import until

pytestmark = pytest.mark.needs("slurm")


def rewrite_job_files(slurm, expression):
    slurm.fault("sbatch", f'for file; do :; done; sed "{expression}" "$file" >"$0.$$"; set -- --parsable "$0.$$"')


def a_chain_runs(user, slurm):
    api = user.api
    first = api.submit(gated(then="echo far"))
    second = api.submit(["sh", "-c", "exit 3"], after=first)
    user.reaches(first, "running")
    until(slurm.queries)
    user.open()
    assert user.ends(first, second) == [OK, ("failed", "exit", 1)]
    assert api.output(first) == "far\n"
    assert len(slurm.queries()) == 1


@pytest.mark.needs("nonotify")
def test_polling_alone_serves_where_writes_raise_no_event(user, slurm):
    login, node = os.environ["TESTBED_FS_LOGIN"], os.environ["TESTBED_FS_NODE"]
    with tempfile.TemporaryDirectory(dir=login, ignore_cleanup_errors=True) as root:
        user.configure(type="slurm", status_interval="1h", workspace_root=root)
        rewrite_job_files(slurm, f"s|{login}|{node}|g")
        a_chain_runs(user, slurm)
        user("daemon", "stop")


@pytest.mark.needs("root")
def test_polling_alone_serves_when_watches_run_out(user, slurm):
    user.configure(type="slurm", status_interval="1h")
    # The limit binds only inside the new namespace.
    script = 'echo 0 >/proc/sys/user/max_inotify_watches && exec "$@"'
    user.run_daemon(wrapper=["unshare", "--map-root-user", "sh", "-c", script, "sh"])
    a_chain_runs(user, slurm)
    assert "limit" in user.log("watch.unavailable")[0]["error"]


def test_the_slow_scan_finds_what_no_doorbell_told_of(user, slurm):
    user.configure(type="slurm", status_interval="1h")
    user.add_config("[daemon]\nfile_events = false")
    rewrite_job_files(slurm, "s|/work/bell|/work/nowhere|")
    a_chain_runs(user, slurm)
    assert any("/work/nowhere" in path.read_text() for path in slurm.directory.glob("sbatch.[0-9]*"))


def test_file_events_alone_serve_too(user, slurm, tmp_path):
    user.configure(type="slurm", status_interval="1h")
    user.run_daemon(
        env=at_start(
            tmp_path,
            "from orchestrator.daemon import bells; bells.POLL_S = bells.IDLE_POLL_S = bells._HOT_S = 3600\n"
            "from orchestrator.engine.supervisor import Supervisor; Supervisor._survey = lambda *_: None",
        )
    )
    job = user.api.submit(gated())
    until(slurm.queries)
    user.reaches(job, "running")
    user.open()
    # Any command would make the daemon look.
    until(lambda: any('"succeeded"' in line for path in user.home.glob("events/*.jsonl") for line in lines(path)))


def test_jobs_that_only_queue_cost_few_looks_however_many(user, slurm, tmp_path):
    user.configure(type="slurm", status_interval="1h")
    looks = tmp_path / "looks"
    spy = (
        f"import os, sys; out = os.open('{looks}', os.O_WRONLY | os.O_CREAT)\n"
        "def spy(name, arguments):\n"
        "    if name in ('open', 'os.listdir', 'os.scandir'):\n"
        "        os.write(out, b'|' if str(arguments[0]).endswith('/bell') else b'.')\n"
        "sys.addaudithook(spy)"
    )
    user.run_daemon(env=at_start(tmp_path, spy))
    jobs = user.api.submit_many([["true"]] * 600, directive="--hold")
    until(lambda: all("Held" in (job["reason"] or "") for job in user.records()))
    before = looks.stat().st_size

    def between_listings_of_the_doorbell():
        return [len(each) for each in looks.read_bytes()[before:].split(b"|")[1:-1]]

    until(lambda: sum(map(bool, between_listings_of_the_doorbell())) >= 4)
    assert max(between_listings_of_the_doorbell()) < len(jobs) / 4
    assert len(slurm.calls("sbatch")) <= 2


def at_start(directory, code):
    """The variables that make Python run `code` first."""
    (directory / "sitecustomize.py").write_text(code)
    return {"PYTHONPATH": str(directory)}
