"""docs/commands.md leaves nothing out, and lists no option that is gone."""

import re
from pathlib import Path

import pytest

from orchestrator.cli import daemon, wait
from orchestrator.cli.main import COMMANDS, load
from orchestrator.client.records import Record
from orchestrator.core.errors import OrchError, UsageError
from orchestrator.core.states import Cause, State

PAGE = (Path(__file__).parents[2] / "docs" / "commands.md").read_text()
SECTIONS = dict(re.findall(r"(?ms)^#+ ([^\n]+)\n(.*?)(?=^#|\Z)", PAGE))
AT_RETRY = ("Resources", "Running, retries and packing")
SHARED = {"run": ("The job", *AT_RETRY), "submit": ("The job", *AT_RETRY), "retry": AT_RETRY}


def first_cells(text):
    return [word for cell in re.findall(r"(?m)^\| (`.*?) \|", text) for word in re.findall(r"`([^` ]+)[^`]*`", cell)]


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_has_all_its_options_and_no_others(command):
    text = "".join(SECTIONS[title] for title in (f"`orch {command}`", *SHARED.get(command, ())))
    actions = load(command)[1]._actions
    options = {name for action in actions for name in action.option_strings} - {"-h", "--help"}
    choices = {choice for action in actions if not action.option_strings for choice in action.choices or ()}
    assert (options | choices) - set(re.findall(r"[\w-]+", " ".join(re.findall(r"`(.*?)`", text)))) == set()
    assert {word for word in first_cells(text) if word.startswith("-")} - options == set()


@pytest.mark.parametrize(
    ("title", "names"), [("Records", Record.__struct_fields__), ("States", State), ("Causes", Cause)]
)
def test_a_table_has_every_name(title, names):
    assert first_cells(SECTIONS[title]) == list(names)


def test_the_exit_codes_are_listed():
    codes = (OrchError.exit_code, UsageError.exit_code, daemon.NOT_RUNNING, wait.TIMED_OUT)
    assert set(map(str, codes)) <= set(first_cells(SECTIONS["Exit codes"]))
