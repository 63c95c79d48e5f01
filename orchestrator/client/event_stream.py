"""The events, for those who read or follow them."""

import os
from collections.abc import Iterator

from orchestrator.client.session import Session
from orchestrator.store.events import Event, EventReader


def stream(session: Session, after: int, *, follow: bool, beat: float = 5) -> Iterator[tuple[Event, bytes] | None]:
    """Yields None whenever it has caught up."""
    link, reader = session.link, EventReader(session.home, after)
    link.sync(session.home.active_ids()[-1000:], everything=True)
    if follow:
        link.tell(everything=True)  # a shared link subscribes only now
    while True:
        yield from reader.read()
        yield None
        if not follow or not os.path.isdir(session.home.path):
            return
        link.changes(beat)
