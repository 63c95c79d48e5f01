"""Where the user is in `orch top`, and the lines that show it. It reads files, so it runs off the screen's thread."""

import time
from bisect import bisect_left
from collections.abc import Callable, Sequence

from msgspec.structs import replace
from rich.text import Text

from orchestrator.client.references import Target
from orchestrator.core.states import FINAL, State
from orchestrator.store.home import Home
from orchestrator.views.top_lines import Table, apart, plain, progress, tabs
from orchestrator.views.top_lists import TABS, Filter, JobList, Listing, TaskList
from orchestrator.views.top_pages import DetailPage, LogPage, Page, pane

_HEAD_LINES = 3  # the title, the tabs and the columns' names
_LOWEST_WITH_PANE = 16


class _Place:
    """A list, and the user's spot in it."""

    def __init__(self, listing: Listing, wanted: Filter, sweep: Target | None = None) -> None:
        self.listing, self.wanted, self.sweep = listing, wanted, sweep
        self.key: int | None = None  # None stays on the first row, whichever that is
        self.row = self.top = 0

    def locate(self) -> Sequence[int]:
        """Finds the cursor's row anew, and keeps it at its height on the screen."""
        keys = self.listing.keys(self.wanted)
        row = 0 if self.key is None else max(0, min(bisect_left(keys, self.key), len(keys) - 1))
        self.row, self.top = row, self.top + row - self.row
        return keys

    def go(self, row: int) -> None:
        if keys := self.locate():
            self.row = max(0, min(row, len(keys) - 1))
            self.key = keys[self.row] if self.row else None

    def chosen(self) -> Target | None:
        keys = self.locate()
        return self.listing.target(keys[self.row]) if keys else None


class Dashboard:
    def __init__(self, home: Home, wake: Callable[[], None]) -> None:
        self.jobs = JobList(home)
        self.trouble = ""
        self.width, self.height = 80, 23
        self._wake = wake
        self._places = [_Place(self.jobs, Filter())]
        self._pages: list[Page] = []
        self.watched: set[int] = set()  # the jobs on the screen that may still change
        self._visible: Sequence[int] = ()
        self._is_searching = False

    @property
    def _place(self) -> _Place:
        return self._places[-1]

    @property
    def search_text(self) -> str:
        return self._place.wanted.text

    def chosen(self) -> Target | None:
        return self._pages[-1].target if self._pages else self._place.chosen()

    def move(self, step: int, *, pages: bool = False) -> None:
        if self._pages:
            self._pages[-1].scroll(step * (self.height - 2 if pages else 1))
        else:
            self._place.locate()
            self._place.go(self._place.row + step * (self._rows if pages else 1))

    def resize(self, width: int, height: int) -> None:
        self.width, self.height = width, height

    def turn_tab(self, step: int) -> None:
        names = list(TABS)
        self.choose_tab(names[(names.index(self._place.wanted.tab) + step) % len(names)])

    def choose_tab(self, tab: str) -> None:
        if not self._pages:
            self._place.wanted, self._place.key = replace(self._place.wanted, tab=tab), None

    def search(self, text: str) -> None:
        self._pages.clear()
        self._place.wanted, self._place.key = replace(self._place.wanted, text=text.strip()), None

    def open(self, job_id: int, position: int | None) -> None:
        self.jobs.read(job_id)
        if ledger := self.jobs.ledgers.get(job_id):
            self._place.key = -job_id
            self._enter(Target(ledger, position))

    def enter(self) -> None:
        if not self._pages and (target := self.chosen()):
            self._enter(target)

    def _enter(self, target: Target) -> None:
        if target.is_sweep:
            self._places.append(_Place(TaskList(target.ledger), Filter(self._place.wanted.tab), target))
        else:
            self._pages = [DetailPage(target, self._wake)]

    def show_details(self) -> None:
        if target := self.chosen():
            self._pages = [DetailPage(target, self._wake)]

    def show_log(self, stream: str) -> None:
        if (target := self.chosen()) and not target.is_sweep:
            self._pages = [*(page for page in self._pages if isinstance(page, DetailPage)), LogPage(target, stream)]

    def back(self) -> None:
        if self._pages:
            self._pages.pop()
        elif self._place.wanted.text:
            self._place.wanted = Filter(self._place.wanted.tab)
        elif self._place.sweep:
            self._places.pop()
        else:
            self._place.wanted = Filter()

    def work(self) -> bool:
        """True if more is left to read."""
        opened = [each for each in (self._place.sweep, *(page.target for page in self._pages)) if each]
        # What is on the screen is read whether or not a daemon tells of it.
        shown = {each.ledger.job.id for each in opened} or self._visible
        self.watched = {each for each in shown if (ledger := self.jobs.ledgers.get(each)) and not ledger.settled}
        for job_id in self.watched:
            self.jobs.read(job_id)
        is_loading = self.jobs.work()
        if any(each.ledger.job.id not in self.jobs.ledgers for each in opened):
            self._places, self._pages = self._places[:1], []  # it was cleaned away
        self._place.locate()
        self._is_searching = self._place.sweep is not None and self._place.listing.work()
        return is_loading or self._is_searching

    @property
    def _pane_height(self) -> int:
        return min(14, self.height // 3 + 1) if self.height >= _LOWEST_WITH_PANE else 0

    @property
    def _rows(self) -> int:
        return max(1, self.height - _HEAD_LINES - self._pane_height)

    def lines(self) -> list[Text]:
        """All but the screen's last line."""
        body = self._pages[-1].draw(self.width, self.height - 1) if self._pages else self._list(self.chosen())
        return [self._title(), *body]

    def _title(self) -> Text:
        subject = self._pages[-1].target if self._pages else self._place.sweep
        path = [f"{subject.id} {subject.ledger.job.name[:30]}"] if subject else []
        path += [page.title for page in self._pages[-1:]]
        left = plain(" > ".join([" orch top", *path]), "bold")
        if self.trouble:
            return Text.assemble(left, "  ", plain(self.trouble, "yellow"))
        if subject and subject.is_sweep:
            room = self.width - left.cell_len - 2
            right = progress(subject.ledger, room, self.jobs.seconds_left(subject.ledger))
        elif self.jobs.damaged:
            right = plain(f"{len(self.jobs.damaged)} damaged: see `orch ls`", "yellow")
        elif subject:
            right = Text()
        else:
            count = len(self._place.locate())
            right = plain(f"{count:,} job{'s' * (count != 1)}", "dim")
        return apart(left, right, self.width)

    def _list(self, target: Target | None) -> list[Text]:
        place, height, now = self._place, self._rows, time.time()
        keys = place.locate()
        place.top = max(0, place.row - height + 1, min(place.top, place.row, len(keys) - height))
        targets = [place.listing.target(key) for key in keys[place.top : place.top + height]]
        self._visible = [each.ledger.job.id for each in targets]
        sweep = place.sweep.ledger if place.sweep else None
        longest = sweep.job.task_id(len(sweep.codes) - 1) if sweep else ""
        table = Table(self.width, max([len(longest), *(len(each.id) for each in targets)]), sweep)
        rows = [
            table.row(each, now, self.jobs.seconds_left(each.ledger), chosen=row == place.row)
            for row, each in enumerate(targets, place.top)
        ] or [plain(f" {self._why_empty()}", "dim")]
        rows += [Text()] * (height - len(rows))
        counts = tabs(place.listing.tally(), place.wanted.tab, self.width)
        return [counts, table.heading(), *rows, *(self._pane(target, len(keys)) if target else ())]

    def _pane(self, target: Target, count: int) -> list[Text]:
        if not self._pane_height:
            return []
        rule, *rest = pane(target, self.width, self._pane_height)
        spot = f"{self._place.row + 1:,}/{count:,}{'…' * self._is_searching}"
        rule.truncate(self.width - len(spot) - 1)
        return [apart(rule, plain(spot, "dim"), self.width), *rest]

    def _why_empty(self) -> str:
        if self._is_searching or self.jobs.is_loading:
            return "Reading…"
        if self._place.wanted != Filter():
            return "Nothing matches."
        return "There are no jobs yet. Try: orch submit -- sleep 60"

    def keys(self) -> dict[str, str]:
        """Those that do something here."""
        choice, keys = self.chosen(), {}
        if self._pages or self._place.sweep or self._place.wanted.text:
            text = "" if self._pages else self._place.wanted.text
            keys["esc"] = f"clear /{text[:12]}" if text else "back"
        if not self._pages:
            keys |= {"enter": "tasks" if choice.is_sweep else "details"} if choice else {}
            keys |= {} if self._place.wanted.text else {"←→": "state", "/": "find"}
        if choice:
            if not choice.is_sweep:
                keys["o/e"] = "logs"
            elif not self._pages:
                keys["d"] = "details"
            keys |= {"c": "cancel"} if unended(choice) else {}
            keys |= {"r": "retry"} if unhappy(choice) else {}
        return keys


def unended(target: Target) -> int:
    return target.count(*set(State) - FINAL)


def unhappy(target: Target) -> int:
    """How many tasks a retry would run."""
    return target.count(State.FAILED, State.CANCELLED)
