"""`orch top` in a real pseudo-terminal."""

import os
import re
import shlex

import pytest

from orchestrator.core.states import Cause
from orchestrator.store.home import Home
from tests import history
from tests.terminal import STYLE, Terminal
from tests.user import ORCH

UTF8 = {"TERM": "xterm-256color", "LC_ALL": "C.UTF-8"}


@pytest.mark.parametrize(("no_color", "quit_key"), [("", "q"), ("1", "\x03")])
def test_text_stays_text_and_the_terminal_is_left_as_it_was(user, no_color, quit_key):
    task = history.ended(Cause.EXIT, exit_code=3, reason="[bold]why[/]\x1b[2J", node="n[/]")
    job = history.write(Home(user.home), "[red]x[/\x1b]0;title\x07\udcff", [task])
    history.say(job, 0, "[@click=app.quit]log[/] \x1b]52;c;aGk=\x07 \x9b \n10%\r\x1b[31m100%\x1b[0m\n")
    with Terminal(user, [ORCH, "top"], NO_COLOR=no_color, **UTF8) as terminal:
        terminal.sees(r"[red]x[/\x1b]0;title\x07\udcff")
        terminal.sees(r"[@click=app.quit]log[/] \x1b]52;c;aGk=\x07 \x9b")
        terminal.sees("err │ 100%")
        terminal.type("/red\r\r")
        terminal.sees("Timeline")
        terminal.type("e")
        terminal.sees("> stderr")
        assert not terminal.is_as_it_was
        terminal.type(quit_key)
        output = terminal.read()
        assert (terminal.process.wait(90), terminal.is_as_it_was) == (0, True)
    assert not re.search("\x1b](0|52);|\x9b|10%", output)
    assert output.rindex("\x1b[?1049l") > output.rindex("\x1b[?1049h")
    codes = {int(code) for found in re.findall(STYLE, output) for code in found.split(";") if code}
    assert bool(codes & {*range(30, 39), *range(40, 49), *range(90, 108)}) == (not no_color)


def test_it_ends_when_its_terminal_goes(user):
    with Terminal(user, [ORCH, "top"], **UTF8) as terminal:
        terminal.sees("There are no jobs yet")
        terminal.hang_up()
        assert terminal.process.wait(90) != 0


@pytest.mark.needs("ssh")
def test_it_works_over_ssh_with_no_locale(user):
    history.big_sweep(Home(user.home), 2000)
    top = shlex.join(["env", "-u", "LANG", "-u", "LC_ALL", f"ORCH_HOME={user.home}", str(ORCH), "top"])
    with Terminal(user, ["ssh", "-F", os.environ["TESTBED_SSH_CONFIG"], "-t", "node1", top]) as terminal:
        terminal.sees("■x 2,000/2,000")
        terminal.type("\r\x1b[F")
        terminal.sees("S001999")
        terminal.type("q")
        terminal.read()
        assert terminal.process.wait(90) == 0


def test_without_a_terminal_it_says_what_to_use(user):
    done = user("top", code=2)
    assert (done.stdout, "needs a terminal" in done.stderr, "orch ls" in done.stderr) == ("", True, True)
