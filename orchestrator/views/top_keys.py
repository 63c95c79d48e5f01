"""What the keys of `orch top` do, and its last line. Keys that arrive in a burst act as if typed one by one."""

import shlex
import subprocess
import threading
import time
from collections.abc import Callable, Sequence

from msgspec import Struct
from rich.text import Text

from orchestrator.client.references import Target
from orchestrator.core.text import printable
from orchestrator.store import markers
from orchestrator.views import advice, failures
from orchestrator.views.top_lines import hints, plain, wrapped
from orchestrator.views.top_lists import TABS
from orchestrator.views.top_state import Dashboard, unended, unhappy
from orchestrator.views.wording import clipped, counted

_FAR = 10**9
_NOTICE_S = 10
_NOTICE_LINES = 4
_LONGEST_ANSWER = 1000
_TAB_KEYS = {str(number): tab for number, tab in enumerate(TABS, 1)}


class _Question(Struct):
    label: str
    answer: Callable[[str], None]
    typed: str | None = None  # None: one key answers
    hint: str = ""


def _advised_options(target: Target) -> str:
    """Those of `orch show`, if it advises just one retry."""
    failed = failures.summarise(target.ledger, logs=1) if target.is_sweep else None
    start = f"orch retry {target.id} "
    commands = [f"{step.command} " for step in advice.next_steps(target, failed)]
    retries = [command.removeprefix(start) for command in commands if command.startswith(start)]
    return retries[0] if len(retries) == 1 else ""


class Controls:
    def __init__(self, board: Dashboard, orch: Sequence[str], leave: Callable[[], object]) -> None:
        """`orch` starts our own command line, which does the cancelling and retrying."""
        self._board, self._orch = board, orch
        self._question: _Question | None = None
        self._notice = Text(), 0.0
        actions: dict[str, Callable[[], object]] = {
            "up k": lambda: board.move(-1),
            "down j": lambda: board.move(1),
            "pageup b": lambda: board.move(-1, pages=True),
            "pagedown space": lambda: board.move(1, pages=True),
            "home g": lambda: board.move(-_FAR),
            "end G": lambda: board.move(_FAR),
            "left shift+tab": lambda: board.turn_tab(-1),
            "right tab": lambda: board.turn_tab(1),
            "enter": board.enter,
            "escape backspace": board.back,
            "d": board.show_details,
            "o": lambda: board.show_log(markers.STDOUT),
            "e": lambda: board.show_log(markers.STDERR),
            "slash": self._ask_search,
            "c": self._ask_cancel,
            "r": self._ask_retry,
            "q": leave,
        }
        self._actions = {key: action for keys, action in actions.items() for key in keys.split()}

    def press(self, key: str, character: str | None) -> None:
        self._notice = Text(), 0
        if self._question:
            self._reply(self._question, key, character)
        elif key in _TAB_KEYS:
            self._board.choose_tab(_TAB_KEYS[key])
        elif key in self._actions:
            self._actions[key]()

    def type(self, text: str) -> None:
        """Pasted text goes into an open question, and never counts as keys."""
        if self._question and self._question.typed is not None:
            self._question.typed = (self._question.typed + "".join(filter(str.isprintable, text)))[:_LONGEST_ANSWER]

    def _reply(self, question: _Question, key: str, character: str | None) -> None:
        if question.typed is None or key in ("enter", "escape"):
            self._question = None
            if key != "escape":
                question.answer(key if question.typed is None else question.typed)
        elif key in ("backspace", "ctrl+u"):
            question.typed = question.typed[:-1] if key == "backspace" else ""
        else:
            self.type(character or "")

    def _ask_search(self) -> None:
        hint = "words of an id, name, command, value, node or cause"
        self._question = _Question(" Find: ", self._board.search, self._board.search_text, hint)

    def _ask_cancel(self) -> None:
        choice = self._board.chosen()
        if not choice or not unended(choice):
            self._tell("Nothing here is left to cancel.")
            return

        def answer(key: str) -> None:
            if key in ("y", "Y"):
                self._run("cancel", choice.id)

        name = clipped(printable(choice.ledger.job.name), 24)
        tasks = f", {counted(unended(choice), 'task')} not ended" if choice.is_sweep else ""
        self._question = _Question(f" Cancel {choice.id} ({name}{tasks})? y/n", answer)

    def _ask_retry(self) -> None:
        choice = self._board.chosen()
        if not choice or not unhappy(choice):
            self._tell("Nothing here has failed or was cancelled.")
            return

        def answer(options: str) -> None:
            try:
                words = shlex.split(options)
            except ValueError as error:
                self._tell(f"{error}. Nothing was retried.", "bold red")
            else:
                self._run("retry", choice.id, *words)

        hint = f"enter runs {counted(unhappy(choice), 'task')}; or add options such as --mem 8G"
        self._question = _Question(f" orch retry {choice.id} ", answer, _advised_options(choice), hint)

    def _run(self, *words: str) -> None:
        """In a process of its own, which may wait for the daemon, and finishes even if the user leaves at once."""
        command, null = f"orch {shlex.join(words)}", subprocess.DEVNULL
        try:
            process = subprocess.Popen(
                [*self._orch, *words], stdin=null, stdout=null, stderr=subprocess.PIPE, start_new_session=True
            )
        except OSError as error:
            self._tell(f"{command}: {error}", "bold red")
            return

        def wait() -> None:
            lines = process.communicate()[1].decode(errors="replace").splitlines()
            said = " ".join(line.removeprefix("orch: ") for line in lines)
            if process.returncode:
                self._tell(said or f"{command} failed.", "bold red")
            else:
                self._tell(said or f"{command}: done.")

        self._tell(f"{command} …")
        threading.Thread(target=wait, daemon=True).start()

    def _tell(self, words: str, style: str = "bold") -> None:
        self._notice = plain(f" {words}", style), time.monotonic() + _NOTICE_S

    def footer(self, keys: dict[str, str], width: int) -> list[Text]:
        if question := self._question:
            if question.typed is None:
                return wrapped([plain(question.label, "bold")], width)
            end = question.typed[-max(1, width - len(question.label) - 1) :]
            hint = plain("" if question.typed else f" {question.hint}", "dim")
            return [Text.assemble(plain(question.label, "bold"), end, (" ", "reverse"), hint)]
        notice, expires = self._notice
        if time.monotonic() < expires:
            return wrapped([notice], width)[:_NOTICE_LINES]
        return [hints(keys | {"q": "quit"}, width)]
