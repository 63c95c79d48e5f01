"""The event log: JSON lines, numbered without gaps, in files named after their first number."""

import os
from collections.abc import Iterator
from typing import BinaryIO

import msgspec
from msgspec import Struct

from orchestrator.store.home import Home


class Event(Struct, frozen=True, gc=False):
    """One change of state. docs/events.md describes the keys."""

    seq: int
    timestamp: str
    level: str
    event: str
    id: str
    state: str
    previous: str | None
    attempt: int | None
    cause: str | None
    exit_code: int | None
    reason: str | None
    name: str
    backend: str
    tasks: int
    revision: int


_decode = msgspec.json.Decoder(Event).decode


def segment_path(home: Home, first_seq: int) -> str:
    return f"{home.path}/events/{first_seq:015}.jsonl"


def segments(home: Home) -> list[int]:
    stems = (name.removesuffix(".jsonl") for name in os.listdir(f"{home.path}/events") if name.endswith(".jsonl"))
    return sorted(int(stem) for stem in stems if stem.isdecimal())


def parse(line: bytes) -> Event | None:
    try:
        return _decode(line)
    except msgspec.DecodeError, UnicodeDecodeError:
        return None


class EventReader:
    """Reads on from where it stopped. It holds no file between calls, and the writer never waits for it."""

    def __init__(self, home: Home, after: int = 0) -> None:
        self._home = home
        self.seq = after
        self._segment = -1
        self._offset = 0

    def read(self) -> Iterator[tuple[Event, bytes]]:
        """The events so far, each with its line. If older ones were rotated away, `seq` jumps."""
        starts = segments(self._home)
        begin = max((start for start in starts if start <= self.seq + 1), default=0)
        for start in starts:
            if start < begin:
                continue
            try:
                with open(segment_path(self._home, start), "rb") as file:
                    if start != self._segment:
                        self._segment, self._offset = start, _offset_near(file, self.seq) if start <= self.seq else 0
                    file.seek(self._offset)
                    for line in file:
                        if not line.endswith(b"\n"):
                            break
                        self._offset += len(line)
                        if (event := parse(line)) and event.seq > self.seq:
                            self.seq = event.seq
                            yield event, line
            except FileNotFoundError:
                continue


def _offset_near(file: BinaryIO, seq: int) -> int:
    """The start of a line shortly before the event after `seq`."""
    low, high = 0, file.seek(0, os.SEEK_END)
    while high - low > 2**14:
        middle = file.seek((low + high) // 2)
        start = middle + len(file.readline())
        event = parse(file.readline())
        low, high = (start, high) if event and event.seq <= seq else (low, middle)
    return low


def last_seq(home: Home) -> int:
    for start in segments(home)[-1:]:
        with open(segment_path(home, start), "rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 2**16))
            events = filter(None, map(parse, reversed(file.read().split(b"\n")[:-1])))
            return next((event.seq for event in events), start - 1)
    return 0
