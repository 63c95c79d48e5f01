"""Config hooks. They follow the event log like any consumer, so a slow one delays only other hooks."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress

import anyio

from orchestrator.daemon import systemd
from orchestrator.engine.board import Board
from orchestrator.store.config import Hook
from orchestrator.store.events import Event, EventReader
from orchestrator.system import commands, files


class Hooks:
    def __init__(self, board: Board, current: Callable[[], Sequence[Hook]], seq: int) -> None:
        self._board = board
        self._current = current
        self._cursor = f"{board.home.path}/events/hooks"
        with suppress(FileNotFoundError, ValueError), open(self._cursor) as file:
            seq = min(seq, int(file.read()))
        self._reader = EventReader(board.home, seq)
        self._latest = self._done = seq
        self._news = anyio.Event()
        self._has_cursor: bool | None = False  # None once it is known to be removed
        self.catch_up(seq)

    @property
    def backlog(self) -> int:
        return max(0, self._latest - self._done)

    def catch_up(self, seq: int) -> None:
        self._latest = seq
        if not self._current():
            # A hook that is added later starts from then.
            self._done = self._reader.seq = seq
            if self._has_cursor is not None:
                files.remove(self._cursor)
                self._has_cursor = None
        elif not self._has_cursor:
            self._save(self._done)
        if self.backlog:
            self._news.set()

    def _save(self, seq: int) -> None:
        with suppress(OSError):
            files.replace(self._cursor, b"%d\n" % seq)
            self._has_cursor = True

    async def run(self) -> None:
        """A hook runs again for an event if the daemon is killed while it runs."""
        while True:
            await self._news.wait()
            self._news = anyio.Event()
            goal = self._latest
            for event, line in self._reader.read():
                if event.seq > self._done + 1:
                    self._board.log.warning("hook.skipped", first=self._done + 1, last=event.seq - 1)
                wanted = [hook for hook in self._current() if _wants(hook, event)]
                for hook in wanted:
                    await self._call(hook, line, event.seq)
                self._done = max(self._done, event.seq)
                if wanted:
                    self._save(event.seq)
                if event.seq % 1000 == 0:
                    await anyio.lowlevel.checkpoint()
            self._done = max(goal, self._reader.seq)
            self._board.wake()

    async def _call(self, hook: Hook, line: bytes, seq: int) -> None:
        env = systemd.without_notices(os.environ) | {"ORCH_HOME": self._board.home.path}
        try:
            reply = await commands.run(hook.command, timeout=hook.timeout, stdin=line, env=env, cwd="/")
        except OSError as error:
            reply = commands.Reply(None, stderr=str(error))
        if reply.exit_code != 0:
            self._board.log.warning("hook.failed", command=hook.command[0], seq=seq, error=reply.words)


def _wants(hook: Hook, event: Event) -> bool:
    in_states = not hook.states or event.state in hook.states
    return event.event == "job.state" and in_states and (hook.tasks or "." not in event.id)
