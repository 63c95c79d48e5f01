"""The threads of `orch top`: one reads files and draws, one listens to the daemon. The screen waits for neither."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from queue import Empty, SimpleQueue

from rich.text import Text

from orchestrator.client.link import ANSWER_PATIENCE_S, Link
from orchestrator.core.errors import OrchError
from orchestrator.store.home import Home
from orchestrator.views.top_keys import Controls
from orchestrator.views.top_lines import plain, wrapped
from orchestrator.views.top_state import Dashboard

_TICK_S = 0.5
_LOOK_AROUND_S = 2
_LOOKING_SHARE = 0.02  # of our time, so that a home with many jobs, or a slow file system, is scanned less often


class Feed:
    """Takes the user's steps in order, and gives the screen's lines."""

    def __init__(
        self,
        home: Home,
        orch: Sequence[str],
        show: Callable[[list[Text]], object],
        leave: Callable[[Exception | None], object],
    ) -> None:
        self._home, self._show, self._leave = home, show, leave
        self._steps: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._news: SimpleQueue[set[int] | None] = SimpleQueue()
        self.board = Dashboard(home, partial(self.take, lambda: None))
        self.controls = Controls(self.board, orch, partial(leave, None))
        self._stopped = threading.Event()
        self._is_lost = True
        self._next_look = 0.0

    def take[*Arguments](self, step: Callable[[*Arguments], object], *arguments: *Arguments) -> None:
        self._steps.put(partial(step, *arguments))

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
            self._leave(error)

    def _draw(self) -> None:
        board, is_busy = self.board, True
        while not self._stopped.is_set():
            try:
                self._take_steps(0 if is_busy else _TICK_S)
                self._take_news()
                is_busy = board.work()
                lines, keys = board.lines(), board.keys()
            except (OrchError, OSError) as error:
                is_busy, self._is_lost = False, True
                lines, keys = wrapped([plain(f" {error}", "red")], board.width), {"esc": "back"}
            footer = self.controls.footer(keys, board.width)
            self._show((lines + [Text()] * board.height)[: board.height + 1 - len(footer)] + footer)

    def _take_steps(self, patience_s: float) -> None:
        try:
            self._steps.get(timeout=patience_s)()
            while True:
                self._steps.get_nowait()()
        except Empty:
            return

    def _take_news(self) -> None:
        jobs = self.board.jobs
        while not self._news.empty():
            changed = self._news.get()
            jobs.note_changed(changed or ())
            self._is_lost |= changed is None
        if self._is_lost and time.monotonic() >= self._next_look:
            self._is_lost = False
            self._next_look = time.monotonic() + max(_LOOK_AROUND_S, jobs.look_around() / _LOOKING_SHARE)

    def _listen(self) -> None:
        """Like any command, it starts a daemon if jobs need one, and sees to those on the screen if none answers."""
        told: set[int] = set()
        with closing(Link(self._home)) as link:
            while not self._stopped.is_set():
                try:
                    watched = self.board.watched
                    link.forget(told - watched)
                    if link.fileno() is None or watched - told:
                        link.tell(watched - told, everything=True)
                    told = watched
                    self._news.put(link.changes(ANSWER_PATIENCE_S))
                    self.board.trouble = ""
                except (OrchError, OSError) as error:
                    self._news.put(None)
                    self.board.trouble = str(error)
                self._stopped.wait(_TICK_S if link.fileno() else _LOOK_AROUND_S)
