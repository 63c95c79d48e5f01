"""The Python API, and docs/api.md."""

import asyncio
import os
import re
import resource
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import anyio
import pytest

from orchestrator.api import AsyncClient, Client, JobOptions, NoSuchJobError, RefusedError, RetryOptions, UsageError
from orchestrator.client import options
from orchestrator.client.shared_link import Extension
from tests.daemon.doors import OK, PATIENCE, ROOT, blocks, gated
from tests.user import until

loops = pytest.mark.parametrize("loop", ["trio", "asyncio"])


def test_the_examples_run(user):
    examples = blocks("api.md", "python")
    assert len(examples) >= 4
    for example in examples:
        exec(example, {})


def test_the_page_and_the_types_miss_nothing():
    documented = set(re.findall(r"(?m)^\| `(\w+)\(", (ROOT / "docs" / "api.md").read_text()))
    for kind in (Client, AsyncClient):
        assert {name for name in vars(kind) if not name.startswith("_")} == documented
    assert RetryOptions.__optional_keys__ == options.RECIPE_KEYS
    assert JobOptions.__optional_keys__ == {*options.RECIPE_KEYS, *options.JOB}


def test_mistakes_are_named_and_submit_nothing(user, api):
    for call, message in [
        (lambda: api.submit("echo hi"), "list of arguments"),
        (lambda: api.submit(["true"], tiem="1h"), "Did you mean 'time'"),
        (lambda: api.submit(["true"], time=60), "unit"),
        (lambda: api.submit(["true"], array=range(0)), "not empty"),
        (lambda: api.submit(["true"], array=range(9, 0, -1)), "rises"),
        (lambda: api.submit(["true"], backend="slrum"), "Did you mean 'slurm'"),
        (lambda: api.submit(["true"], after=[None]), "a record, an id or a name"),
        (lambda: api.submit_many([["true"], {"command": ["true"], "cpus": 0}]), r"jobs\[1\]: --cpus"),
        (lambda: api.submit_many(["echo", "hi"]), r"jobs\[0\]: the command must be a list"),
        (lambda: api.map(["echo", "{item}"], "abc"), "list of items"),
        (lambda: api.map(["echo", "{item}"], []), "empty"),
        (lambda: api.map(["echo", "{a}"], [{"a": 1}, {"b": 2}]), "row 1"),
        (lambda: api.retry(1, name="other"), "cannot change --name"),
        (lambda: api.retry(1, cause="timeuot"), "Did you mean 'timeout'"),
        (lambda: api.tasks(1, state="done"), "no state 'done'"),
        (lambda: api.wait(1, timeout="5m"), "number of seconds"),
    ]:
        with pytest.raises(UsageError, match=message):
            call()
    with pytest.raises(NoSuchJobError):
        api.wait(1)
    assert (api.submit_many([]), api.wait_all([]), list(api.as_completed([])), user.records()) == ([], [], [], [])
    with pytest.raises(RefusedError, match="2 nodes"):
        api.submit(["true"], nodes=2)
    assert [job.cause for job in api.submit_many([["true"]], nodes=2)] == ["rejected"]


def test_results_come_as_they_finish_each_once(user, api):
    sweep = api.map(gated("{item}", "[ {item} != b ]"), ["a", "b", "c"])
    alone = api.submit(gated("d", r"printf 'caf\303\251\377' >&2"))
    user.open("c")
    api.wait(f"{sweep.id}.2", timeout=PATIENCE)
    results = api.as_completed([sweep, alone, alone.id, f"{sweep.id}.2"], timeout=PATIENCE)
    assert next(results).id == f"{sweep.id}.2"
    for gate, expected in [("b", (f"{sweep.id}.1", "failed")), ("d", (alone.id, "succeeded"))]:
        user.open(gate)
        assert expected == ((result := next(results)).id, result.state)
    with pytest.raises(TimeoutError, match="1 of 2"):
        api.wait_all([sweep, alone], timeout=0.1)
    assert api.cancel(sweep)[0].counts == {"succeeded": 1, "failed": 1, "cancelled": 1}
    assert [(task.id, task.state) for task in results] == [(f"{sweep.id}.0", "cancelled")]
    assert (api.output(alone), api.output(alone, "stderr")) == ("", "café\ufffd")
    with pytest.raises(UsageError, match="is a sweep"):
        api.output(sweep)


@pytest.mark.needs("slurm")
def test_like_jobs_travel_as_one_array(user, slurm):
    jobs = user.api.submit_many([["echo", number] for number in range(5)])
    assert user.ends(*jobs) == [OK] * 5
    assert [user.api.output(job) for job in jobs] == [f"{number}\n" for number in range(5)]
    assert len(slurm.calls("sbatch")) == 1


@loops
def test_the_blocking_client_works_inside_a_loop_even_beside_a_frozen_daemon(user, api, loop):
    async def notebook():
        return api.wait(api.submit(["true"]), timeout=PATIENCE)

    daemon = user.run_daemon()
    daemon.send_signal(signal.SIGSTOP if loop == "asyncio" else signal.SIGCONT)
    assert anyio.run(notebook, backend=loop).state == "succeeded"


def test_threads_share_a_client(user, api):
    with ThreadPoolExecutor(8) as pool:
        ended = list(pool.map(lambda n: api.wait(api.submit(["echo", n]), timeout=PATIENCE), range(8)))
    assert [api.output(job) for job in ended] == [f"{n}\n" for n in range(8)]


@loops
def test_many_waits_need_few_threads_and_descriptors_and_outlive_the_daemon(user, loop):
    async def main():
        orch, states = AsyncClient(), []
        parent = await orch.submit(gated())
        jobs = await orch.submit_many([["true"]] * 400, after=parent)

        async def wait(job):
            states.append((await orch.wait(job)).state)

        async with anyio.create_task_group() as waits:
            for job in jobs:
                waits.start_soon(wait, job)
            await anyio.sleep(0.5)
            # A wait that held a thread would keep this call from getting one.
            await anyio.to_thread.run_sync(user, "daemon", "stop")
            assert not states
            await orch.cancel(parent)
        return states

    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (200, limits[1]))
    try:
        assert anyio.run(main, backend=loop) == ["failed"] * 400
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    until(lambda: "orch" not in [thread.name for thread in threading.enumerate()])


@loops
def test_news_wakes_a_waiting_task_with_no_polling_and_a_cancel_leaves_the_job(user, loop, monkeypatch):
    monkeypatch.setattr("orchestrator.client.link.ANSWER_PATIENCE_S", 3600)
    monkeypatch.setattr("orchestrator.client.shared_link._BEAT_S", 3600)

    async def main():
        orch = AsyncClient()
        job = await orch.submit(gated(then="sleep 0.5"))
        with anyio.move_on_after(0.2) as scope:
            await orch.wait(job)
        assert scope.cancelled_caught
        user.open()
        with anyio.fail_after(PATIENCE):
            return await orch.wait(job)

    assert anyio.run(main, backend=loop).state == "succeeded"


def test_an_end_that_is_seen_before_its_news_arrives_ends_the_wait(user, api, monkeypatch):
    job, ask = api.submit(["true"], after=api.submit(gated())), Extension.changes

    def ask_then_end(link, timeout):
        changed = ask(link, timeout)
        api.cancel(job)
        return changed

    monkeypatch.setattr(Extension, "changes", ask_then_end)
    monkeypatch.setattr(Extension, "hear", lambda *_: None)

    async def main():
        with anyio.fail_after(PATIENCE):
            return await AsyncClient().wait(job)

    assert anyio.run(main).state == "cancelled"


def test_events_are_followed_from_before_any_daemon(user, api):
    async def main():
        orch, states = AsyncClient(), []
        async with asyncio.timeout(PATIENCE), asyncio.TaskGroup() as tasks:
            tasks.create_task(orch.submit(["true"]))
            async for event in orch.events(follow=True):
                states.append(event.state)
                if event.state == "succeeded":
                    return states
        return None

    states = asyncio.run(main())
    assert states == ["waiting", "submitting", "queued", "running", "succeeded"]
    assert [event.state for event in islice(api.events(after=3, follow=True), 2)] == states[3:]


@pytest.mark.needs("slurm")
def test_an_interrupted_submission_cancels_its_job(user, slurm):
    slurm.fault("sbatch", gated(user.cwd / "gate")[2])

    async def main():
        task = asyncio.create_task(AsyncClient().submit(["touch", "ran"]))
        await asyncio.to_thread(until, lambda: slurm.calls("sbatch"))
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()

    asyncio.run(main())
    script = "from orchestrator.api import Client; Client().submit(['touch', 'ran'])"
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.DEVNULL) as program:
        until(lambda: len(slurm.calls("sbatch")) == 2)
        os.kill(program.pid, signal.SIGINT)
    for job in (1, 2):
        user.reaches(job, "submitting", "being cancelled")
    user.open()
    assert user.ends(1, 2) == [("cancelled", None, 1)] * 2
