"""orch top"""

import argparse
import os

from orchestrator.cli.main import OWN_COMMAND
from orchestrator.client.session import Session
from orchestrator.core.errors import UsageError
lazy from orchestrator.views.top_app import Top

EXAMPLES = """
orch top
orch top last
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", nargs="?", metavar="ID", help="open this job, sweep or task at once")


def run(arguments: argparse.Namespace) -> int:
    # textual draws on stderr.
    if not all(map(os.isatty, (0, 1, 2))) or os.environ.get("TERM") == "dumb":
        raise UsageError("`orch top` needs a terminal; over ssh, use `ssh -t`. In a script or a pipe, use `orch ls`.")
    with Session() as session:
        first = session.resolve([arguments.id])[0] if arguments.id else None
    if not os.environ.get("NO_COLOR"):
        os.environ.pop("NO_COLOR", None)  # an empty one does not count, but textual would obey it
    app = Top(session.home, OWN_COMMAND, first)
    # Without the mouse, the terminal can still select text, and most turn the wheel into arrow keys.
    app.run(mouse=False)
    return app.return_code or 0
