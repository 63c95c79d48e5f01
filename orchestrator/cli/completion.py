"""orch completion: each shell's script hands the words typed so far back to us, and the parsers supply the answers."""

import argparse
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice

from orchestrator.cli.main import COMMANDS, load
from orchestrator.core.errors import OrchError
lazy from orchestrator.client.references import newest_first
lazy from orchestrator.core.resources import DIRECTIVE_KEYS
lazy from orchestrator.core.states import Cause, State
lazy from orchestrator.core.text import printable
lazy from orchestrator.store.config import BUILT_IN_NAMES, load_config
lazy from orchestrator.store.home import Home

EXAMPLES = """
eval "$(orch completion bash)"     # in ~/.bashrc
eval "$(orch completion zsh)"      # in ~/.zshrc, after compinit
orch completion fish > ~/.config/fish/completions/orch.fish
"""
# The answer is a word and its description a line, or nothing and this code to have the shell offer files.
_FILES = 3
_SCRIPTS = {
    "bash": rf"""
_orch() {{
  local answer word
  COMPREPLY=()
  answer=$("${{1/#\~/$HOME}}" completion bash --words "${{COMP_WORDS[@]:1:COMP_CWORD}}" 2>/dev/null)
  [ $? -ne {_FILES} ] || compopt -o default
  while read -r word _; do [ -z "$word" ] || COMPREPLY+=("$word"); done <<<"$answer"
}}
complete -F _orch orch
""",
    "zsh": rf"""
#compdef orch
_orch() {{
  local answer
  local -a offers
  answer=$(${{~words[1]}} completion zsh --words "${{(@)words[2,CURRENT]}}" 2>/dev/null)
  if (( $? == {_FILES} )); then
    compset -P '--*='
    _files
    return
  fi
  offers=(${{(f)${{answer//$'\t'/:}}}})
  _describe orch offers
}}
if [[ $funcstack[1] == _orch ]]; then _orch "$@"; else compdef _orch orch; fi
""",
    "fish": rf"""
function __orch_complete
    set -l words (commandline -opc)
    set -l current (commandline -ct)
    $words[1] completion fish --words $words[2..] "$current" 2>/dev/null
    if test $status -eq {_FILES}
        __fish_complete_path "$current"
    end
end
complete -c orch -f -k -a '(__orch_complete)'
""",
}
_PATHS = ("FILE", "DIR", "PATH", "IMAGE")
_NEWEST_JOBS = 50

Offers = dict[str, str]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=list(_SCRIPTS), help="the shell to write it for")
    parser.set_defaults(words=None)


def run(arguments: argparse.Namespace) -> int:
    if arguments.words is None:
        print(_SCRIPTS[arguments.shell].strip())
        return 0
    *before, current = arguments.words or [""]
    lead = ""
    if arguments.shell == "bash":
        # It breaks words at `=`.
        before, current = ([*before, "="], "") if current == "=" else (before, current)
    elif current.startswith("--") and "=" in current:
        option, _, current = current.partition("=")
        before, lead = [*before, option], f"{option}="
    listed, comma, current = current.rpartition(",")
    offers = _offers(before, current)
    if offers is None:
        return _FILES
    for word, description in offers.items():
        # Bash puts an offer on the command line as it is, so a name that needs quotes is left to its id.
        if word.startswith(current) and re.fullmatch(r"[\w.+-]+", word):
            print(f"{lead}{listed}{comma}{word}\t{description}".rstrip())
    return 0


def _offers(before: Sequence[str], current: str) -> Offers | None:
    """None stands for files."""
    if not before or before == ["help"]:
        return {"--help": "", "--version": ""} if current.startswith("-") else COMMANDS
    if before[0] not in COMMANDS or "--" in before:
        return None
    actions = [action for action in load(before[0])[1]._actions if action.help != argparse.SUPPRESS]
    options = {name: action for action in actions for name in action.option_strings}
    positional = next((action for action in actions if not action.option_strings), None)
    awaiting, bare_words, joined = None, 0, False
    for word in before[1:]:
        if word in ("=", ":") or joined:
            awaiting, joined = (awaiting if word == "=" else None), word in ("=", ":")
        elif awaiting:
            awaiting = None
        elif word.startswith("-"):
            awaiting = options[word] if word in options and options[word].nargs != 0 else None
        else:
            bare_words += 1
    if awaiting:
        return _values(awaiting)
    runs_command = positional is not None and positional.nargs == argparse.REMAINDER
    if runs_command and (bare_words or not current.startswith("-")):
        return None
    if current.startswith("-") or not positional or (bare_words and positional.nargs not in ("+", "*")):
        return {name: action.help or "" for name, action in options.items()}
    return _values(positional)


def _values(action: argparse.Action) -> Offers | None:
    kind = action.metavar or action.dest.upper()
    known: dict[str, Iterable[str]] = {"state": State, "retry_on": Cause, "cause": Cause, "omit": DIRECTIVE_KEYS}
    if words := action.choices or known.get(action.dest):
        return dict.fromkeys(words, "")
    with suppress(OrchError):
        if action.dest == "backend":
            return _backends()
        if kind in ("ID", "SWEEP"):
            return _jobs()
    return None if kind in _PATHS else {}


def _backends() -> Offers:
    return {name: profile.type for name, profile in load_config().backends.items()} | dict.fromkeys(BUILT_IN_NAMES, "")


def _jobs() -> Offers:
    offers = {"last": "the newest job"}
    for ledger in islice((each for each in newest_first(Home()) if not each.job.serves), _NEWEST_JOBS):
        job = ledger.job
        offers[str(job.id)] = f"{printable(job.name)[:40]}, {ledger.state}"
        if not job.name.startswith("-"):
            offers.setdefault(job.name, f"job {job.id}, {ledger.state}")
    return offers
