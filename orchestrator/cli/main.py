"""Picks the subcommand and imports that one alone."""

import argparse
import gc
import sys
from importlib import import_module
from typing import Any, NoReturn

from orchestrator import __version__
from orchestrator.cli import terminal
from orchestrator.core.errors import UsageError, closest, suggest
from orchestrator.system.entry import run_command
from orchestrator.system.imports import as_if_missing

# Each is a module here, with `configure(parser)`, `run(arguments)` and perhaps EXAMPLES.
COMMANDS = {
    "run": "run a job, stream its output and exit with its code",
    "submit": "submit a job, a sweep or a list of jobs, and print the id",
    "ls": "list jobs, or the tasks of a sweep",
    "show": "explain a job: where it stands, why, and what to try",
    "wait": "wait until jobs have ended",
    "logs": "print a job's output",
    "cancel": "cancel jobs or tasks",
    "retry": "run again what failed, and revive what depended on it",
    "events": "print or follow the event log",
    "top": "watch and steer jobs on a live screen",
    "report": "write an HTML report",
    "clean": "remove old jobs and their workspaces",
    "init": "find the scheduler and write a config",
    "doctor": "run a small job and check each link",
    "daemon": "run, start or stop the daemon, or ask how it is",
    "completion": "print a completion script for bash, zsh or fish",
}
# What other tools call them.
_SYNONYMS = {
    "status": "show", "info": "show", "explain": "show", "why": "show", "list": "ls", "ps": "ls", "queue": "ls",
    "jobs": "ls", "kill": "cancel", "stop": "cancel", "tail": "logs", "output": "logs", "rerun": "retry",
    "resubmit": "retry", "rm": "clean", "watch": "top", "dashboard": "top", "version": "--version",
}  # fmt: skip
OWN_COMMAND = (sys.executable, "-P", "-c", "from orchestrator.cli.main import main; main()")


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        hint = f"See `{self.prog} --help`."
        if message.startswith("unrecognized arguments: "):
            word = message.split()[2].partition("=")[0]
            if word.startswith("-") and (match := closest(word, self._option_string_actions)):
                hint = f"Did you mean {match}?"
        raise UsageError(f"{message}. {hint}")


def _formatter(prog: str) -> argparse.HelpFormatter:
    # A given width spares argparse the import of shutil.
    width = terminal.width() or 100
    return argparse.RawDescriptionHelpFormatter(prog, max_help_position=28, width=max(60, min(width, 120) - 2))


def load(command: str) -> tuple[Any, Parser]:
    module = import_module(f"orchestrator.cli.{command}")
    examples = "".join(f"  {line}\n" for line in getattr(module, "EXAMPLES", "").strip().splitlines())
    parser = Parser(
        prog=f"orch {command}",
        description=f"{COMMANDS[command][0].upper()}{COMMANDS[command][1:]}.",
        epilog=f"examples:\n{examples}" if examples else None,
        formatter_class=_formatter,
        allow_abbrev=False,
        color=False,
    )
    module.configure(parser)
    for action in parser._actions:
        if action.metavar == "ID" and not action.help:
            action.help = "a job's id or name, `last`, or a task's ID.INDEX"
    return module, parser


def _overview() -> str:
    commands = "".join(f"  {name:<12}{summary}\n" for name, summary in COMMANDS.items())
    return (
        "usage: orch COMMAND [options]\n\nRuns jobs on a cluster, on ssh hosts or on this machine.\n\n"
        f"commands:\n{commands}\n"
        "examples:\n  orch run -- echo hello\n  orch submit -b slurm --time 1h --array 0-99 -- ./sim --seed {index}\n"
        "  orch show last\n\n`orch COMMAND --help` tells more."
    )


def _with_directives_joined(parser: Parser, words: list[str]) -> list[str]:
    """A directive begins with a dash, which argparse would take for the next option. The job's own words are left."""
    takes_command = any(action.nargs == argparse.REMAINDER for action in parser._actions)
    joined: list[str] = []
    is_value = False
    for at, word in enumerate(words):
        if word == "--" or (takes_command and not is_value and not word.startswith("-")):
            return joined + words[at:]
        if is_value and joined[-1] == "--directive":
            word = f"{joined.pop()}={word}"
        joined.append(word)
        action = None if is_value else parser._option_string_actions.get(word)
        is_value = action is not None and action.nargs != 0
    return joined


def _dispatch() -> int:
    command, *rest = sys.argv[1:] or [""]
    if command == "help" and rest:
        command, rest = rest[0], ["--help"]
    if command in ("-h", "--help", "help", "--version", ""):
        print(
            f"orch {__version__}" if command == "--version" else _overview(), file=sys.stdout if command else sys.stderr
        )
        return 0 if command else 2
    if command not in COMMANDS:
        hint = f"Did you mean {_SYNONYMS[command]!r}?" if command in _SYNONYMS else suggest(command, COMMANDS)
        raise UsageError(f"there is no command {command!r}. {hint}")
    module, parser = load(command)
    if command == "completion" and rest[1:2] == ["--words"]:
        # These are another command line's words, in which argparse would stop at `--`.
        arguments = argparse.Namespace(shell=rest[0], words=rest[2:])
    else:
        arguments = parser.parse_args(_with_directives_joined(parser, rest))
    code: int = module.run(arguments)
    return code


def main() -> NoReturn:
    gc.set_threshold(50_000)  # or a command that holds many jobs keeps rescanning them
    vars(argparse)["_"] = str  # we read its messages, in English, and its search for translations is slow
    with as_if_missing("typing_extensions"):  # which imports inspect: an eighth of a short command's time
        import_module("msgspec")
    run_command("orch", _dispatch)
