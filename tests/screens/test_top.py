"""`orch top`, driven by textual's pilot."""

import asyncio
import functools
import json
import os
import signal
import time
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from orchestrator.core.states import Cause, State
from orchestrator.store.home import Home
from orchestrator.views.top_app import Top
from tests import history
from tests.user import ORCH, held_until


def on_asyncio(test):
    """textual runs on asyncio, and pytest-trio would claim a coroutine."""

    @functools.wraps(test)
    def run(*arguments, **named):
        asyncio.run(test(*arguments, **named))

    return run


class Viewer:
    def __init__(self, pilot):
        self.press, self.resize, self._app = pilot.press, pilot.resize_terminal, pilot.app

    @property
    def text(self):
        canvas = self._app.query_one("Canvas")
        return "\n".join(strip.text for strip in canvas.render_lines(canvas.size.region))

    async def sees(self, *texts, without=None):
        deadline = time.monotonic() + 90
        while not all(text in self.text for text in texts) or (without and without in self.text):
            assert time.monotonic() < deadline, self.text
            await asyncio.sleep(0.05)

    async def enters(self, text):
        await self.press(*text, "enter")


@pytest.fixture
def top(user, monkeypatch):
    for name in ("ORCH_HOME", "ORCH_CONFIG", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, user.env[name])

    @asynccontextmanager
    async def opened():
        async with Top(Home(user.home), [str(ORCH)]).run_test(size=(80, 24)) as pilot:
            yield Viewer(pilot)

    return opened


@on_asyncio
async def test_jobs_appear_and_can_be_cancelled_and_retried(user, top):
    user.configure(type="local", slots=8)
    async with top() as viewer:
        await viewer.sees("There are no jobs yet")
        flaky = user.submit("--name", "flaky", "--array", "0-2", "--shell", '[ {index} != 1 ] || [ "$MENDED" ]')
        held = user.submit("--name", "held", "--shell", f"echo warming up; {held_until('gate')}")
        await viewer.sees("3/3 1 failed", "running 1", "out │ warming up")

        await viewer.press("c")
        await viewer.sees(f"Cancel {held} (held)? y/n")
        await viewer.press("enter", "down", "c")
        await viewer.sees("Nothing here is left to cancel")
        assert user.show(held)["state"] == "running"
        await viewer.press("up", "c")
        await viewer.sees("y/n")
        await viewer.press("y")
        await viewer.sees("cancelled 1", "running 0")

        await viewer.press("down", "r")
        await viewer.sees(f"orch retry {flaky}")
        await viewer.enters("--mem 4")
        await viewer.sees("has no unit")
        await viewer.press("r")
        await viewer.enters("--env MENDED=1")
        await viewer.sees("failed 0", "done 3")
    assert [task["attempt"] for task in user.records(flaky)] == [1, 2, 1]


@on_asyncio
async def test_the_screen_follows_a_job_while_the_daemon_is_stopped(user, top):
    user.configure(type="local", slots=8)
    job = user.submit("--shell", f"echo first; {held_until('gate')}; echo second")
    daemon = json.loads(user("daemon", "status", "--json").stdout)["pid"]
    os.kill(daemon, signal.SIGSTOP)
    try:
        async with top() as viewer:
            await viewer.sees("running 1", "out │ first")
            await viewer.press("enter")
            await viewer.sees(f"Job {job}", "Timeline")
            await viewer.press("o")
            (user.cwd / "gate").touch()
            await viewer.sees("> stdout", "first", "second")
            await viewer.press("escape", "escape")
            await viewer.sees("done 1")
    finally:
        os.kill(daemon, signal.SIGCONT)


@on_asyncio
async def test_a_large_sweep_is_filtered_searched_and_explained(user, top):
    _, tasks = history.big_sweep(Home(user.home), 30_000)
    failed = [position for position, task in enumerate(tasks) if task.state is State.FAILED]
    starved = sum(task.cause is Cause.OUT_OF_MEMORY for task in tasks)
    async with top() as viewer:
        await viewer.sees("30,000/30,000", f"failed {len(failed)}")
        await viewer.press("d")
        await viewer.sees("Failures", "No space left")
        await viewer.press("escape", "enter", "end")
        await viewer.sees("1.29999", "S029999", "30,000/30,000")
        await viewer.press("4", "end")
        await viewer.sees(f"── 1.{failed[-1]} ", f"{len(failed)}/{len(failed)}", without="succeeded")
        await viewer.press("slash")
        await viewer.enters("OUT_OF_mem")
        await viewer.sees(f" 1/{starved}\n", "err │ Killed", without="exit 1")
        await viewer.press("r")
        await viewer.sees("orch retry 1.7 --mem 16G")
        await viewer.press("escape", "slash")
        await viewer.enters(" nowhere")
        await viewer.sees("Nothing matches")


@on_asyncio
async def test_the_cursor_keeps_to_its_job_as_others_come_and_go(user, top):
    home = Home(user.home)
    jobs = [history.write(home, f"fit-{number}", [history.ended()]) for number in range(1, 301)]
    async with top() as viewer:
        await viewer.sees("300 jobs")
        await viewer.press("pagedown", "down")
        await viewer.sees("── 287 fit-287")
        history.write(home, "newcomer", [history.ended()])
        Path(home.settled_path(history.write(home, "broken", [history.ended()]).id)).write_text("nonsense\n")
        await viewer.sees("all 301", "── 287 fit-287", "1 damaged")
        await viewer.press("enter")
        await viewer.sees("Job 287")
        Path(home.settled_path(jobs[286].id)).unlink()
        await viewer.sees("all 300", "── 286 fit-286")
        await viewer.press("slash")
        await viewer.enters("fit-29")
        await viewer.sees("1/11", without="fit-286")
        await viewer.resize(12, 3)
        await viewer.press("down", "d", "o", "escape", "escape")
        await viewer.resize(200, 60)
        await viewer.sees("2/11", "fit-29 ")
