"""orch events"""

import argparse
import sys

from orchestrator.cli.output import tell
from orchestrator.client.event_stream import stream
from orchestrator.client.session import Session

EXAMPLES = """
orch events -f | jq -r --unbuffered 'select(.state == "failed") | .id'
orch events --after 1200
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-f", "--follow", action="store_true", help="go on as events come")
    parser.add_argument("--after", type=int, default=0, metavar="SEQ", help="only events with a higher number")
    parser.add_argument("--json", action="store_true", help="accepted for symmetry: events are always JSON lines")


def run(arguments: argparse.Namespace) -> int:
    seq = max(0, arguments.after)
    with Session() as session:
        for item in stream(session, seq, follow=arguments.follow):
            if item is None:
                sys.stdout.flush()
                continue
            event, line = item
            if event.seq > seq + 1:
                tell(f"events {seq + 1} to {event.seq - 1} are no longer kept.")
            seq = event.seq
            sys.stdout.buffer.write(line)
    return 0
