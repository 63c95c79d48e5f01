"""`orch top` in a real pseudo-terminal."""

import os
import re
import select
import subprocess
import termios

import pytest

from orchestrator.core.states import Cause, State
from orchestrator.store.home import Home
from tests import history
from tests.user import ORCH, until

STYLE = r"\x1b\[([0-9;]*)m"


class Terminal:
    def __init__(self, user, *arguments, **variables):
        self._master, self.device = os.openpty()
        termios.tcsetwinsize(self.device, (24, 80))
        self.modes = termios.tcgetattr(self.device)
        env = user.env | {"TERM": "xterm-256color", "NO_COLOR": "", "LC_ALL": "C.UTF-8"} | variables
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.device)
        self.process = subprocess.Popen([ORCH, "top", *arguments], env=env, start_new_session=True, **streams)
        self.received = b""

    def read(self):
        while select.select([self._master], [], [], 0)[0]:
            self.received += os.read(self._master, 2**16)
        return self.received.decode(errors="replace")

    def sees(self, text):
        until(lambda: text in re.sub(STYLE, "", self.read()))

    def type(self, keys):
        os.write(self._master, keys.encode())

    def hang_up(self):
        with open(os.devnull) as null:
            os.dup2(null.fileno(), self._master)

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._master)
        os.close(self.device)


@pytest.mark.parametrize(("no_color", "quit_key"), [("", "q"), ("1", "\x03")])
def test_text_stays_text_and_the_terminal_is_left_as_it_was(user, no_color, quit_key):
    task = history.ended(state=State.FAILED, cause=Cause.EXIT, exit_code=3, reason="[bold]why[/]\x1b[2J", node="n[/]")
    job = history.write(Home(user.home), "[red]x[/\x1b]0;title\x07\udcff", [task])
    history.say(job, 0, "[@click=app.quit]log[/] \x1b]52;c;aGk=\x07 \x9b \n10%\r\x1b[31m100%\x1b[0m\n")
    terminal = Terminal(user, NO_COLOR=no_color)
    try:
        terminal.sees(r"[red]x[/\x1b]0;title\x07\udcff")
        terminal.sees(r"[@click=app.quit]log[/] \x1b]52;c;aGk=\x07 \x9b")
        terminal.sees("err │ 100%")
        terminal.type("/red\r\r")
        terminal.sees("Timeline")
        terminal.type("e")
        terminal.sees("> stderr")
        terminal.type(quit_key)
        until(lambda: terminal.read() and terminal.process.poll() is not None)
        assert terminal.process.returncode == 0
        assert termios.tcgetattr(terminal.device) == terminal.modes
        output = terminal.read()
    finally:
        terminal.close()
    assert not re.search("\x1b](0|52);|\x9b|10%", output)
    assert output.rindex("\x1b[?1049l") > output.rindex("\x1b[?1049h")
    codes = {int(code) for found in re.findall(STYLE, output) for code in found.split(";") if code}
    assert bool(codes & {*range(30, 39), *range(40, 49), *range(90, 108)}) == (not no_color)


def test_it_ends_when_its_terminal_goes(user):
    terminal = Terminal(user)
    try:
        terminal.sees("There are no jobs yet")
        terminal.hang_up()
        assert terminal.process.wait(90) != 0
    finally:
        terminal.close()


def test_without_a_terminal_it_says_what_to_use(user):
    done = user("top", code=2)
    assert (done.stdout, "needs a terminal" in done.stderr, "orch ls" in done.stderr) == ("", True, True)
