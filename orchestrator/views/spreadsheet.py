"""Records as CSV in which no cell can be taken for a formula."""

import csv
import re
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import TextIO

from orchestrator.client.records import Record
from orchestrator.core.states import State
from orchestrator.core.text import printable

_FIELDS = [name for name in Record.__struct_fields__ if name != "counts"]
_FORMULA = re.compile(r"\s*[-=+@\uff0d\uff1d\uff0b\uff20]")
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")


def _text(value: str) -> str:
    if value[:1].isalnum() and value.isprintable():  # most are, and a million tasks have ten million
        return value
    text = printable(value)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def _write(out: TextIO, heading: Sequence[str], table: Iterable[tuple[Record, Iterable[object]]]) -> None:
    # All text is quoted, as some spreadsheets also split at semicolons.
    writer, fields = csv.writer(out, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n"), attrgetter(*_FIELDS)
    writer.writerow(map(_text, (*_FIELDS, *heading)))
    for record, more in table:
        writer.writerow([_text(cell) if isinstance(cell, str) else cell for cell in (*fields(record), *more)])


def write_jobs(out: TextIO, records: Iterable[Record]) -> None:
    def counts(record: Record) -> list[int]:
        by_state = record.counts or {record.state: 1}
        return [by_state.get(state, 0) for state in State]

    _write(out, [f"tasks_{state}" for state in State], ((each, counts(each)) for each in records))


def write_tasks(out: TextIO, columns: Sequence[str], tasks: Iterable[tuple[Record, Sequence[str]]]) -> None:
    """`index` has a column of its own, as a spreadsheet reads the ids 7.1 and 7.10 as one number."""
    heading = ["index", *(f"value_{name}" for name in columns)]
    _write(out, heading, ((each, (int(each.id.partition(".")[2]), *values)) for each, values in tasks))
