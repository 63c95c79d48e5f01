"""All that `orch top` may have to wait for, so that its screen never does: files, the daemon and commands."""

import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from queue import Empty, SimpleQueue

from orchestrator.client.link import ANSWER_PATIENCE_S, Link
from orchestrator.core.errors import OrchError
from orchestrator.store.home import Home
from orchestrator.views.top_state import Dashboard, Frame

Step = Callable[[Dashboard], object]
_TICK_S = 0.5
_LOOK_AROUND_S = 2
_LOOKING_SHARE = 0.02  # of our time, so that a home with many jobs, or a slow file system, is scanned less often


class Feed:
    """Takes the user's steps in order, and gives frames."""

    def __init__(self, home: Home, show: Callable[[Frame], object], crash: Callable[[Exception], object]) -> None:
        self._home, self._show, self._crash = home, show, crash
        self._steps: SimpleQueue[Step] = SimpleQueue()
        self._news: SimpleQueue[set[int] | None] = SimpleQueue()
        self._dashboard = Dashboard(home, partial(self.take, lambda _: None))
        self._stopped = threading.Event()
        self._is_lost = True
        self._next_look = 0.0

    def take(self, step: Step) -> None:
        self._steps.put(step)

    def start(self) -> None:
        # Daemon threads: one that hangs on a dead file server must not keep the user from leaving.
        for loop in (self._draw, self._listen):
            threading.Thread(target=self._guarded, args=[loop], daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _guarded(self, loop: Callable[[], None]) -> None:
        try:
            loop()
        except Exception as error:
            self._crash(error)

    def _draw(self) -> None:
        dashboard, is_busy = self._dashboard, True
        while not self._stopped.is_set():
            try:
                self._take_steps(0 if is_busy else _TICK_S)
                self._take_news()
                is_busy = dashboard.work()
                self._show(dashboard.frame())
            except (OrchError, OSError) as error:
                is_busy, self._is_lost = False, True
                self._show(dashboard.failure_frame(error))

    def _take_steps(self, patience_s: float) -> None:
        try:
            self._steps.get(timeout=patience_s)(self._dashboard)
            while True:
                self._steps.get_nowait()(self._dashboard)
        except Empty:
            return

    def _take_news(self) -> None:
        jobs = self._dashboard.jobs
        while not self._news.empty():
            changed = self._news.get()
            jobs.note_changed(changed or ())
            self._is_lost |= changed is None
        if self._is_lost and time.monotonic() >= self._next_look:
            self._is_lost = False
            self._next_look = time.monotonic() + max(_LOOK_AROUND_S, jobs.look_around() / _LOOKING_SHARE)

    def _listen(self) -> None:
        """Like any command, it starts a daemon if jobs need one."""
        with closing(Link(self._home)) as link:
            while not self._stopped.is_set():
                try:
                    if link.fileno() is None:
                        link.tell(everything=True)
                    self._news.put(link.changes(ANSWER_PATIENCE_S))
                    self._dashboard.trouble = ""
                except (OrchError, OSError) as error:
                    self._news.put(None)
                    self._dashboard.trouble = str(error)
                self._stopped.wait(_TICK_S if link.fileno() else _LOOK_AROUND_S)


def run_detached(argv: Sequence[str], done: Callable[[int, str], object]) -> None:
    """The command finishes even if the user leaves at once. `done` gets its exit code and its stderr."""
    process = subprocess.Popen(
        argv, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, start_new_session=True
    )

    def wait() -> None:
        said = process.communicate()[1].decode(errors="replace")
        done(process.returncode, said)

    threading.Thread(target=wait, daemon=True).start()
