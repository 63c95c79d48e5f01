"""The screen of `orch top`: it sends keys to the feed, and paints the lines that come back."""

import asyncio
import os
import signal
from collections.abc import Sequence
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from orchestrator.client.references import Target
from orchestrator.store.home import Home
from orchestrator.views.top_feed import Feed


class Canvas(Widget):
    """Repaints only the lines that have changed."""

    lines: Sequence[Text] = ()

    def show(self, lines: Sequence[Text]) -> None:
        old, self.lines = self.lines, lines
        for y in range(max(len(old), len(lines))):
            if _looks(old[y : y + 1]) != _looks(lines[y : y + 1]):
                self.refresh(Region(0, y, self.size.width, 1))

    def render_line(self, y: int) -> Strip:
        segments = Text.assemble(*self.lines[y : y + 1]).render(self.app.console)
        return Strip(segments).adjust_cell_length(self.size.width).apply_style(self.rich_style).simplify()


def _looks(lines: Sequence[Text]) -> list[object]:
    return [(line.plain, line.spans, line.style) for line in lines]


class Top(App[None]):
    TITLE = "orch top"
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+c", "quit", priority=True),
        Binding("ctrl+z", "suspend_process", priority=True),
    ]
    CSS = "Screen, Canvas { height: 100%; background: ansi_default; color: ansi_default; }"

    def __init__(self, home: Home, orch: Sequence[str], first: Target | None = None) -> None:
        """`orch` starts our own command line. `first` is opened at once."""
        super().__init__(ansi_color=True)
        self._canvas = Canvas()
        # `call_later` posts a message, which any thread may do.
        feed = self._feed = Feed(
            home,
            orch,
            show=lambda lines: self.call_later(self._canvas.show, lines),
            leave=lambda error: self.call_later(self._leave, error),
        )
        if first:
            feed.take(feed.board.open, first.ledger.job.id, first.position)

    def compose(self) -> ComposeResult:
        yield self._canvas

    def on_mount(self) -> None:
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self.exit, None, 128 + signal.SIGTERM)
        if not self.is_headless:
            self.set_interval(1, self._check_terminal)
        self._feed.start()

    def _check_terminal(self) -> None:
        """If a terminal goes and no SIGHUP arrives, textual reads it in a busy loop, and cannot shut down."""
        if not os.isatty(0):
            os._exit(128 + signal.SIGHUP)

    def on_unmount(self) -> None:
        self._feed.stop()

    def _leave(self, error: Exception | None) -> None:
        if error:
            raise error
        self.exit()

    def on_resize(self, event: events.Resize) -> None:
        self._feed.take(self._feed.board.resize, event.size.width, event.size.height - 1)

    def on_key(self, event: events.Key) -> None:
        self._feed.take(self._feed.controls.press, event.key, event.character)

    def on_paste(self, event: events.Paste) -> None:
        self._feed.take(self._feed.controls.type, event.text)
