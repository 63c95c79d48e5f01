"""The job options as arguments of `run`, `submit` and `retry`."""

import argparse
from collections.abc import Mapping
from typing import Any

from orchestrator.client.options import JOB, RESOURCES, RUNNING, flag

_SHORT = {"backend": ["-b"], "resource": ["-r"]}


def add_group(parser: argparse.ArgumentParser, title: str, options: Mapping[str, tuple[str, str]]) -> None:
    group = parser.add_argument_group(title)
    for key, (metavar, summary) in options.items():
        action = "append" if metavar.startswith("*") else "store"
        group.add_argument(*_SHORT.get(key, ()), flag(key), action=action, metavar=metavar.lstrip("*"), help=summary)


def add_all(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] -- COMMAND [ARGUMENT...]"
    parser.add_argument("--json", action="store_true", help="print the job's record")
    parser.add_argument("--dry-run", action="store_true", help="print the job file and touch nothing")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="the program and its arguments; no shell reads them")
    for title, options in (("the job", JOB), ("resources", RESOURCES), ("running, retries and packing", RUNNING)):
        add_group(parser, title, options)


def given(arguments: argparse.Namespace) -> dict[str, Any]:
    options = {
        key: value for key in (*JOB, *RESOURCES, *RUNNING) if (value := getattr(arguments, key, None)) is not None
    }
    command = getattr(arguments, "command", [])
    if command := command[1:] if command[:1] == ["--"] else command:
        options["command"] = command
    return options
