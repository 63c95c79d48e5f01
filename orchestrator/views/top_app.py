"""The screen of `orch top`: it sends keys to the feed, and paints the frames that come back."""

import shlex
from collections.abc import Sequence
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.geometry import Region
from textual.message import Message
from textual.screen import ModalScreen
from textual.strip import Strip
from textual.widget import Widget
from textual.widgets import Input, Static

from orchestrator.client.references import Target
from orchestrator.store import markers
from orchestrator.store.home import Home
from orchestrator.views.top_lines import hints, plain
from orchestrator.views.top_lists import TABS
from orchestrator.views.top_state import Choice, Dashboard, Frame
from orchestrator.views.top_threads import Feed, Step, run_detached
from orchestrator.views.wording import clipped, counted

_FAR = 10**9
_NOTICE_S = 10
_STEPS: dict[str, Step] = {
    key: step
    for keys, step in {
        "up k": lambda board: board.move(-1),
        "down j": lambda board: board.move(1),
        "pageup b": lambda board: board.move(-1, pages=True),
        "pagedown space": lambda board: board.move(1, pages=True),
        "home g": lambda board: board.move(-_FAR),
        "end G": lambda board: board.move(_FAR),
        "left shift+tab": lambda board: board.turn_tab(-1),
        "right tab": lambda board: board.turn_tab(1),
        "enter": Dashboard.enter,
        "escape backspace": Dashboard.back,
        "d": Dashboard.show_details,
        "o": lambda board: board.show_log(markers.STDOUT),
        "e": lambda board: board.show_log(markers.STDERR),
        **{str(number): lambda board, tab=tab: board.choose_tab(tab) for number, tab in enumerate(TABS, 1)},
    }.items()
    for key in keys.split()
}


class Canvas(Widget):
    """Repaints only the lines that have changed."""

    lines: Sequence[Text] = ()

    def show(self, lines: Sequence[Text]) -> None:
        old, self.lines = self.lines, lines
        for y in range(max(len(old), len(lines))):
            if _looks(old[y : y + 1]) != _looks(lines[y : y + 1]):
                self.refresh(Region(0, y, self.size.width, 1))

    def render_line(self, y: int) -> Strip:
        line = self.lines[y] if y < len(self.lines) else Text()
        segments = Text.assemble(line).render(self.app.console)
        return Strip(segments).adjust_cell_length(self.size.width).apply_style(self.rich_style)


def _looks(lines: Sequence[Text]) -> list[object]:
    return [(line.plain, line.spans, line.style) for line in lines]


class Question(ModalScreen[str | None]):
    """Asked on the last line. It gives None if the user backs out."""

    BINDINGS: ClassVar[list[BindingType]] = [("escape", "dismiss")]

    def __init__(self, label: str, typed: str | None = None, hint: str = "") -> None:
        """Without `typed`, one key answers."""
        super().__init__()
        self._label, self._typed, self._hint = label, typed, hint

    def compose(self) -> ComposeResult:
        with Horizontal():
            yield Static(plain(self._label, "bold"))
            if self._typed is not None:
                field = Input(self._typed, self._hint, compact=True, select_on_focus=False, max_length=1000)
                field.cursor_blink = False
                yield field

    def on_key(self, event: events.Key) -> None:
        if self._typed is None and self.is_active:
            event.stop()
            event.prevent_default()
            self.dismiss(event.key)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.dismiss(event.value)


class Drawn(Message):
    def __init__(self, frame: Frame) -> None:
        super().__init__()
        self.frame = frame


class Top(App[None]):
    TITLE = "orch top"
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+c", "quit", priority=True)]
    CSS = """
    Screen, Canvas, Static, Input, Input:focus { background: ansi_default; color: ansi_default; }
    Canvas { height: 1fr; }
    #foot { height: auto; max-height: 4; }
    Question { background: transparent; align-vertical: bottom; }
    Question Horizontal { height: 1; background: ansi_default; }
    Question Static { width: auto; }
    Question Input { width: 1fr; }
    Input > .input--cursor { background: ansi_default; color: ansi_default; text-style: reverse; }
    Input > .input--placeholder { color: ansi_default; text-style: dim; }
    """

    def __init__(self, home: Home, orch: Sequence[str], first: Target | None = None) -> None:
        """`orch` runs our own command line, which cancels and retries."""
        super().__init__(ansi_color=True)
        self._orch = orch
        self._feed = Feed(home, lambda frame: self.post_message(Drawn(frame)), self._crash)
        self._frame = Frame([], {})
        self._canvas, self._foot = Canvas(), Static(id="foot")
        self._notice: Text | None = None
        self._footer: Text | None = None
        if first:
            self._feed.take(lambda board: board.open(first.ledger.job.id, first.position))

    def compose(self) -> ComposeResult:
        yield self._canvas
        yield self._foot

    def on_mount(self) -> None:
        self._feed.start()

    def on_unmount(self) -> None:
        self._feed.stop()

    def _crash(self, error: Exception) -> None:
        def fail() -> None:
            raise error

        self.call_later(fail)

    def on_resize(self, event: events.Resize) -> None:
        self._feed.take(lambda board: board.resize(event.size.width, event.size.height - 1))

    def on_drawn(self, event: Drawn) -> None:
        self._frame = event.frame
        self._canvas.show(event.frame.lines)
        self._draw_foot()

    def _draw_foot(self) -> None:
        footer = self._notice or Text.assemble(" ", hints(self._frame.keys | {"q": "quit"}))
        if not self._notice:
            footer.truncate(self.size.width)
        if footer != self._footer:
            self._foot.update(footer, layout=bool(self._notice) or self._foot.size.height != 1)
            self._footer = footer

    def _tell(self, words: str, style: str = "bold") -> None:
        notice = self._notice = Text(f" {plain(words)}", style)
        self._draw_foot()

        def expire() -> None:
            if self._notice is notice:
                self._notice = None

        self.set_timer(_NOTICE_S, expire)

    def on_key(self, event: events.Key) -> None:
        if isinstance(self.screen, Question):
            return
        self._notice = None
        if step := _STEPS.get(event.key):
            self._feed.take(step)
        elif event.key == "q":
            self.exit()
        elif event.key == "slash":
            self.push_screen(Question(" Find: ", self._frame.search, "id, name, value, node or cause"), self._search)
        elif event.key in ("c", "r"):
            # The question is about where the cursor is once the keys typed so far have moved it.
            ask = self._ask_cancel if event.key == "c" else self._ask_retry
            self._feed.take(lambda board: self.call_later(ask, board.choice()))

    def _search(self, text: str | None) -> None:
        if text is not None:
            self._feed.take(lambda board: board.search(text))

    def _ask_cancel(self, choice: Choice | None) -> None:
        if not choice or not choice.unended:
            return self._tell("Nothing here is left to cancel.")

        def answered(key: str | None) -> None:
            if key in ("y", "Y"):
                self._run("cancel", choice.id)

        tasks = f", {counted(choice.unended, 'task')}" if choice.is_sweep else ""
        self.push_screen(Question(f" Cancel {choice.id} ({clipped(choice.name, 24)}{tasks})? y/n"), answered)

    def _ask_retry(self, choice: Choice | None) -> None:
        if not choice or not choice.unhappy:
            return self._tell("Nothing here has failed or was cancelled.")

        def answered(options: str | None) -> None:
            try:
                if options is not None:
                    self._run("retry", choice.id, *shlex.split(options))
            except ValueError as error:
                self._tell(f"{error}. Nothing was retried.", "bold red")

        hint = "options such as --mem 8G; enter runs, esc backs out"
        self.push_screen(Question(f" orch retry {choice.id} ", "", hint), answered)

    def _run(self, *words: str) -> None:
        command = f"orch {shlex.join(words)}"

        def done(code: int, said: str) -> None:
            said = " ".join(line.removeprefix("orch: ") for line in said.splitlines())
            self.call_later(
                self._tell, said or f"{command}: {'failed' if code else 'done'}.", "bold red" if code else "bold"
            )

        self._tell(f"{command} …")
        try:
            run_detached([*self._orch, *words], done)
        except OSError as error:
            self._tell(f"{command}: {error}", "bold red")
