"""orch show"""

import argparse
from collections.abc import Iterator
lazy import textwrap

from orchestrator.cli import terminal
from orchestrator.client.records import record
from orchestrator.client.session import Session
lazy from orchestrator.views.explanation import explain

EXAMPLES = """
orch show last
orch show 14.207
orch show --json align | jq .counts
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ids", nargs="+", metavar="ID")
    parser.add_argument("--all", action="store_true", help="read every task of a large sweep, not a sample")
    parser.add_argument("--json", action="store_true", help="print the job's record")


def _wrapped(line: str, width: int | None) -> Iterator[str]:
    if width is None or len(line) <= width:
        yield line
        return
    # A line goes on under its last column.
    head, gap, _ = line[: width // 2].rpartition("  ")
    indent = " " * len(head + gap) if head else "  "
    yield from textwrap.wrap(line, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)


def run(arguments: argparse.Namespace) -> int:
    with Session() as session:
        targets = session.current(arguments.ids)
    if arguments.json:
        print("\n".join(record(target).as_json() for target in targets))
        return 0
    width, paragraphs = terminal.width(), []
    for target in targets:
        sections = explain(target, thorough=arguments.all)
        for section in sections:
            title = terminal.styled(section.title, "bold", *([target.state] if section is sections[0] else []))
            lines = (
                part for line in section.lines for part in _wrapped(f"  {line}", None if section.verbatim else width)
            )
            paragraphs.append("\n".join([title, *lines]))
    print("\n\n".join(paragraphs))
    return 0
