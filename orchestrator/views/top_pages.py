"""What `orch top` says of one job or task: the pane under the list, and the pages that fill the screen."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from rich.cells import chop_cells
from rich.text import Text

from orchestrator.client import references
from orchestrator.client.logs import STREAMS, last_started_attempt
from orchestrator.client.records import record
from orchestrator.client.references import Target
from orchestrator.core.errors import OrchError
from orchestrator.core.states import State
from orchestrator.store import markers
from orchestrator.store.ledger import codes_of
from orchestrator.views.explanation import command_line, explain
from orchestrator.views.failures import output_tail
from orchestrator.views.top_lines import fitted, plain, rule, wrapped

PAGE_BYTES = 2**17
_PANE_BYTES = 2**13


def _tail(target: Target, stream: str, limit: int) -> list[str]:
    attempt = last_started_attempt(target)
    return [] if attempt is None else output_tail(target.ledger, target.position or 0, attempt, stream, limit)


def log_tails(target: Target, width: int, height: int) -> list[Text]:
    """The last lines of both streams, sharing `height`."""
    tails = [(stream, lines) for stream in STREAMS if (lines := _tail(target, stream, _PANE_BYTES))]
    shown: list[Text] = []
    for number, (stream, lines) in enumerate(tails):
        kept = min(sum(len(later) for _, later in tails[number + 1 :]), (height + 1) // 2)
        for line in lines[max(0, len(lines) - (height - len(shown) - kept)) :]:
            label = plain(f" {stream[4:]} ", "yellow" if stream == markers.STDERR else "dim")
            shown.append(Text.assemble(label, ("│ ", "dim"), line[: 2 * width]))
    return shown


def pane(target: Target, width: int, height: int) -> list[Text]:
    ledger, job, result = target.ledger, target.ledger.job, record(target)
    lines = [rule(" ".join(filter(None, (target.id, job.name, f"on {result.backend}", result.native_id))), width)]
    lines.append(fitted(Text.assemble((" $ ", "dim"), plain(command_line(target)[: 2 * width])), width))
    if result.reason:
        lines += wrapped([plain(f" {result.reason[: 3 * width]}")], width)[:2]
    if target.is_sweep:
        # The task most worth a look speaks for the sweep.
        telling = (next(ledger.spans(codes_of([state])), None) for state in (State.FAILED, State.RUNNING))
        if not (span := next(filter(None, telling), None)):
            return lines
        target = Target(ledger, span[0])
        tails = log_tails(target, width, height - len(lines) - 1)
        return [*lines, plain(f" Task {target.id}, {target.state}:", "dim"), *tails] if tails else lines
    return lines + log_tails(target, width, height - len(lines))


class Page(ABC):
    """Text that scrolls."""

    def __init__(self, target: Target, title: str) -> None:
        self.target, self.title = target, title
        self.top = 0

    def _window(self, lines: Sequence[object], height: int) -> slice:
        self.top = max(0, min(self.top, len(lines) - height))
        return slice(self.top, self.top + height)

    def scroll(self, step: int) -> None:
        self.top += step

    @abstractmethod
    def draw(self, width: int, height: int) -> list[Text]: ...


class LogPage(Page):
    """Follows the end of a stream. Scrolling up freezes it, so that the text stays put."""

    def __init__(self, target: Target, stream: str) -> None:
        super().__init__(target, stream.lstrip("."))
        self._stream = stream
        self._following = True
        self._read: tuple[list[str], int] = [], 0
        self._lines: list[str] = []

    def scroll(self, step: int) -> None:
        self._following = False
        super().scroll(step)

    def draw(self, width: int, height: int) -> list[Text]:
        if self._following:
            if (read := (_tail(self.target, self._stream, PAGE_BYTES), width)) != self._read:
                self._read = read
                self._lines = [part for line in read[0] for part in chop_cells(line, width) or [""]]
            self.top = len(self._lines)
        window = self._window(self._lines, height)
        self._following = window.stop >= len(self._lines)
        return [plain(line) for line in self._lines[window]] or [plain(f" There is nothing in {self.title}.", "dim")]


class DetailPage(Page):
    """What `orch show` says. That takes seconds for a large sweep, so a thread with its own ledger works it out."""

    def __init__(self, target: Target, wake: Callable[[], None]) -> None:
        super().__init__(target, "details")
        self._wake = wake
        self._lines = [plain("Reading…", "dim")]
        self._due = 0.0

    def _explain(self) -> None:
        began = time.monotonic()
        try:
            headline, *sections = explain(references.resolve(self.target.ledger.home, self.target.id))
            lines = [plain(f" {headline.title}", "bold"), *(plain(f" {line}") for line in headline.lines)]
            for section in sections:
                if not section.title.startswith("End of stderr"):  # the live output stands below
                    lines += [plain(f" {section.title}", "bold"), *(plain(f"   {line}") for line in section.lines)]
            self._lines = lines
        except (OrchError, OSError) as error:
            self._lines = [plain(str(error), "red")]
        self._due = time.monotonic() + max(1, 10 * (time.monotonic() - began))
        self._wake()

    def draw(self, width: int, height: int) -> list[Text]:
        if time.monotonic() >= self._due:
            self._due = float("inf")
            threading.Thread(target=self._explain, daemon=True).start()
        lines = wrapped(self._lines, width)
        room = max(height // 3, height - len(lines)) - 1
        tails = [] if self.target.is_sweep else log_tails(self.target, width, room)
        below = [rule("output", width), *tails] if tails else []
        window = self._window(lines, height - len(below))
        shown = lines[window]
        if window.stop < len(lines) and shown:
            shown[-1] = plain(f" ↓ {len(lines) - window.stop + 1} more lines", "dim")
        return shown + below
