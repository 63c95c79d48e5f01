"""The tables of `--table` and the lists of `--each`, as people and spreadsheets save them."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from operator import itemgetter
from typing import Any
lazy import logging

from msgspec import Struct
from msgspec.structs import replace

from orchestrator.core.errors import UsageError
from orchestrator.core.placeholders import AWK_WORDS
from orchestrator.inputs.indices import MAX_TASKS
from orchestrator.system.files import read_user_text

MAX_BYTES = 2**29
MAX_CELLS = 100_000_000
MAX_COLUMNS = 20_000
MAX_VALUE = 2**17  # the csv module's limit, and that of Linux on one argument
HEADER_ROWS = 100  # the header is among this many rows that are not empty
_SPARE_LINES = 1000  # for titles and empty rows in a table that is at the limit
_SAMPLE = 2**20
# Where several fit equally well, the earlier is the less likely to be a part of a value.
_SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas"}
_NUMBER = re.compile(r"\s*[-+]?\d+(?:[.,]\d+)*\s*")


class Table(Struct, frozen=True):
    columns: tuple[str, ...]  # trimmed and case-folded
    rows: Sequence[Sequence[str]]


class _Header(Struct, frozen=True):
    separator: str
    line: int  # counted from 1
    cells: list[str]
    fit: tuple[int, ...]  # the greatest wins


def read_list(path: str) -> Table:
    """One item for each line that is not blank."""
    items = list(filter(str.strip, _read(path).split("\n")))
    _check_count(path, len(items), "items")
    if max(map(len, items)) > MAX_VALUE:
        raise UsageError(f"{_shown(path)} has a line that is over the limit of {MAX_VALUE:,} characters.")
    # It may be an editor's doing, or a part of a file's name. Only the user knows.
    if padded := next((item for item in items if item[-1].isspace()), None):
        logging.getLogger("orch").warning("%s: %.80r ends in a space, which stays part of it.", _shown(path), padded)
    return Table(("item",), list(zip(items)))


def read_table(path: str, wanted: Collection[str]) -> Table:
    """`wanted` are the names that the command mentions. They tell the header from a title above it."""
    text = _read(path)
    if not text.strip():
        raise UsageError(f"{_shown(path)} is empty.")
    try:
        header = _find_header(text, frozenset(wanted))
        positions = _column_positions(header, wanted)
        rows = _read_rows(text, header, list(positions.values()))
    except UsageError as error:
        raise UsageError(f"{_shown(path)}: {error}") from None
    _check_count(path, len(rows), f"rows below its header (line {header.line})")
    return Table(tuple(positions), rows)


def _shown(path: str) -> str:
    return "stdin" if path == "-" else path


def _read(path: str) -> str:
    # `cat` of several files leaves the byte order mark of each at the start of a line.
    text = read_user_text(path, MAX_BYTES).replace("\n\ufeff", "\n")
    if (lines := text.count("\n")) > MAX_TASKS + _SPARE_LINES:
        raise UsageError(f"{_shown(path)} has {lines:,} lines, over the limit of {MAX_TASKS:,} tasks.")
    return text


def _check_count(path: str, count: int, what: str) -> None:
    if not count:
        raise UsageError(f"{_shown(path)} has no {what}.")
    if count > MAX_TASKS:
        raise UsageError(f"{_shown(path)} has {count:,} {what}, over the limit of {MAX_TASKS:,} tasks.")


def _name(cell: str) -> str:
    return " ".join(cell.split()).casefold()


def _filled(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def _records(text: str, separator: str, first_line: int = 1, **dialect: Any) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not empty, each with the line on which it begins."""
    reader = csv.reader(islice(io.StringIO(text), first_line - 1, None), delimiter=separator, **dialect)
    line = first_line
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield line, cells
            line = first_line + reader.line_num
    except csv.Error as error:
        if "field limit" in str(error):
            cause = f"has a quote that is never closed, or a value over the limit of {MAX_VALUE:,} characters"
        else:
            cause = 'has a quote that is not closed at the end of its value. Write a " between quotes as ""'
        raise UsageError(f"line {line} {cause}.") from None


def _find_header(text: str, wanted: frozenset[str]) -> _Header:
    sample = text[:_SAMPLE]
    # Excel's way to name the separator.
    if declared := re.match(r'(?i)"?sep=([^\w\n"])"?[,;\t]*\n', sample):
        sample = "\n" + sample[declared.end() :]
    candidates: list[_Header] = []
    for separator in declared[1] if declared else _SEPARATORS:
        rows: list[tuple[int, list[str]]] = []
        with suppress(UsageError):  # under the right separator, reading the rows reports it
            rows.extend(islice(_records(sample, separator, strict=False), HEADER_ROWS))
        if not rows and len(sample.strip()) <= MAX_VALUE:
            raise UsageError("every row is empty.")
        candidates += _candidates(rows, separator, wanted - AWK_WORDS)
    if not candidates:
        raise UsageError(f"the first row has a value over the limit of {MAX_VALUE:,} characters.")
    best = max(candidates, key=lambda header: header.fit)
    return best if len(best.cells) > 1 or declared else _lone_header(best, sample, wanted)


def _lone_header(header: _Header, sample: str, wanted: frozenset[str]) -> _Header:
    """A header of one name shows no separator. It is the comma, unless the values have decimal commas."""
    name = _name(header.cells[0])
    if name not in wanted and not wanted.isdisjoint(re.split(r"[ |]+", name)) and re.search("[ |]", name):
        raise UsageError(f"line {header.line} has no commas, semicolons or tabs between the names of its columns.")
    with_commas = [line for line in sample.split("\n")[header.line :] if "," in line]
    decimal = with_commas and all(map(_NUMBER.fullmatch, with_commas))
    return replace(header, separator=";" if decimal else ",")


def _candidates(rows: list[tuple[int, list[str]]], separator: str, wanted: frozenset[str]) -> Iterator[_Header]:
    """The rows that name something wanted, and the first one that is no title."""
    widths = Counter(len(cells) for _, cells in rows)
    first_wide = next((at for at, (_, cells) in enumerate(rows) if _filled(cells) > 1), len(rows))
    # A lone cell above the rest is a title only if most of the rest have several.
    several = 2 * sum(len(cells) > 1 for _, cells in rows[first_wide:]) > len(rows) - first_wide
    for at, (line, cells) in enumerate(rows):
        hits = wanted.intersection(map(_name, cells))
        if hits and _is_data(rows, at, hits):
            continue
        if hits or at == (first_wide if several else 0):
            alike = widths[len(cells)] if len(cells) > 1 else 0
            yield _Header(separator, line, cells, (len(hits), _filled(cells) > 1, alike, -line, len(cells)))


def _is_data(rows: list[tuple[int, list[str]]], at: int, hits: frozenset[str]) -> bool:
    """Whether a row, below one that could be the header, only happens to hold a wanted name as a value."""
    cells = rows[at][1]
    if not any(len(above) == len(cells) and _filled(above) >= max(2, _filled(cells)) for _, above in rows[:at]):
        return False
    recurs = any(not hits.isdisjoint(map(_name, below)) for _, below in rows[at + 1 :])
    return recurs or any(_NUMBER.fullmatch(cell) for cell in cells)


def _column_positions(header: _Header, wanted: Collection[str]) -> dict[str, int]:
    """Leaves out columns without a name, such as the row numbers that R and pandas write."""
    if len(header.cells) > MAX_COLUMNS:
        raise UsageError(f"line {header.line} is over the limit of {MAX_COLUMNS:,} columns.")
    positions: dict[str, int] = {}
    for position, name in enumerate(map(_name, header.cells)):
        if name in wanted and name in positions:
            raise UsageError(f"line {header.line} names the column {name!r} twice. Rename one of them.")
        if name in wanted and name == "index":
            raise UsageError("{index} could be the task's number or the column 'index'. Rename the column.")
        if name:
            positions.setdefault(name, position)
    return positions


def _read_rows(text: str, header: _Header, positions: list[int]) -> list[tuple[str, ...]]:
    if text.count(header.separator) > MAX_CELLS:
        raise UsageError(f"it is over the limit of {MAX_CELLS:,} cells.")
    width = max(at for at, cell in enumerate(header.cells, 1) if cell.strip())
    rows = []
    spaced = width > 1 and _is_spaced(text, header)
    records = _records(text, header.separator, header.line, strict=True, skipinitialspace=spaced)
    names = next(records)[1][:width]
    line = 0
    for line, cells in records:
        if len(cells) != width:
            if len(cells) < width or "".join(cells[width:]).strip():
                raise UsageError(_ragged(line, len(cells), width, header))
            del cells[width:]
        if cells == names and width > 1:
            raise UsageError(f"line {line} repeats the header. Remove it.")
        rows.append(tuple(cells))
    if width > 1 and len(rows) > 2:
        if _holds_units(rows[0], rows[1:HEADER_ROWS]):
            raise UsageError(f"the row below the header (line {header.line}) holds units, not a task. Remove it.")
        if _holds_totals(rows):
            raise UsageError(f"line {line} holds totals, not a task. Remove it, or move it up if it is a task.")
    if len(positions) == width:
        return rows
    picked = map(itemgetter(*positions), rows)
    return list(picked if len(positions) > 1 else zip(picked))


def _is_spaced(text: str, header: _Header) -> bool:
    """Whether a space follows every separator, as in a table typed by hand, and so is a part of it."""
    if header.separator == "\t" or not all(cell.startswith(" ") for cell in header.cells[1:] if cell):
        return False
    table = text.split("\n", header.line - 1)[-1]
    return not any(found[1] for found in re.finditer(rf'"[^"]*"|({re.escape(header.separator)})[^ \n"]', table))


def _holds_units(first: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Words above every column of numbers, and nothing above the others."""
    numeric = [all(map(_NUMBER.fullmatch, column)) for column in zip(*below, strict=True)]
    above_numbers = [cell.strip() for cell, numbers in zip(first, numeric, strict=True) if numbers]
    above_text = {cell.strip() for cell, numbers in zip(first, numeric, strict=True) if not numbers}
    if not above_numbers or any(map(_NUMBER.fullmatch, above_numbers)) or not above_text <= {"", "-"}:
        return False
    return bool(above_text) or all(cell.startswith(("(", "[")) for cell in above_numbers)


def _holds_totals(rows: Sequence[Sequence[str]]) -> bool:
    """The last row says so, and one of its numbers is the sum of those above."""
    if {"total", "totals", "grand total", "sum"}.isdisjoint(_name(cell).rstrip(":") for cell in rows[-1]):
        return False
    for column, cell in enumerate(rows[-1]):
        with suppress(ValueError):
            twice = 2 * float(cell.replace(",", "."))
            if math.isclose(sum(float(row[column].replace(",", ".") or 0) for row in rows), twice):
                return True
    return False


def _ragged(line: int, count: int, width: int, header: _Header) -> str:
    separators = _SEPARATORS.get(header.separator, repr(header.separator))
    fix = f"Put values that hold {separators} in double quotes." if count > width else "Keep a cell for each column."
    values = "1 value" if count == 1 else f"{count} values"
    return f"line {line} has {values}, but the header (line {header.line}) has {width}. {fix}"
