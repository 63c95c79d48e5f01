"""Turning `--array`, `--each` or `--table` into a sweep's tasks."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from orchestrator.client.options import Options, flag
from orchestrator.core import placeholders
from orchestrator.core.errors import UsageError
from orchestrator.core.job import Job, Recipe
from orchestrator.inputs.indices import parse_array
from orchestrator.store import rows as stored_rows
from orchestrator.store.ledger import Ledger
lazy from orchestrator.inputs import tables

Rows = Sequence[Sequence[str]]


def expand(job: Job, recipe: Recipe, options: Options) -> tuple[Job, Rows]:
    keys = [key for key in ("array", "each", "table") if key in options.given]
    if len(keys) > 1:
        raise UsageError(f"give only one of {' and '.join(map(flag, keys))}.")
    texts = [*job.command, *filter(None, (job.creates, options.text("cwd"))), *recipe.inputs, *recipe.outputs]
    columns: tuple[str, ...] = ()
    rows: Rows = ()
    if keys == ["array"]:
        if isinstance(indices := options.given["array"], range):
            if not indices or indices.step < 0:
                raise UsageError(f"array takes a range that rises and is not empty, unlike {indices}.")
            options = Options({"array": f"{indices.start}-{indices.stop - 1}:{indices.step}"})
        spans = options.parsed("array", parse_array) or ()
    else:
        columns, rows = _values(keys[0], options, texts)
        spans = ((0, len(rows), 1),)
    placeholders.check(texts, ["index", *columns])
    return replace(job, spans=spans, columns=columns), rows


def _values(key: str, options: Options, texts: Sequence[str]) -> tuple[tuple[str, ...], Rows]:
    source = options.given[key]
    if isinstance(source, str) or not isinstance(source, Iterable):
        path = options.text(key) or ""
        table = tables.read_list(path) if key == "each" else tables.read_table(path, placeholders.mentioned(texts))
        return table.columns, table.rows
    items = list(source)
    if not items:
        raise UsageError(f"{flag(key)} is empty.")
    if key == "each":
        return ("item",), [(text,) for text in Options({key: items}).texts(key)]
    for number, item in enumerate(items):
        if not isinstance(item, Mapping) or item.keys() != items[0].keys():
            raise UsageError(f"table: row {number} is not a mapping with the same keys as the first.")
    names = list(items[0])
    rows = [Options({key: [item[name] for name in names]}).texts(key) for item in items]
    return tuple(str(name).strip().casefold() for name in names), rows


def require_counterparts(job: Job, rows: Rows, parent: Ledger, reference: str) -> None:
    """Tasks are paired by their order, so the two sweeps must line up."""
    if not parent.job.is_sweep or "." in reference:
        raise UsageError(f"--after-each: {reference} is not a sweep. Use --after.")
    if parent.job.size != job.size:
        raise UsageError(f"--after-each: sweep {reference} has {parent.job.size} tasks, and this one {job.size}.")
    if job.columns and parent.job.columns == job.columns:
        theirs = [tuple(stored_rows.row(parent.home, parent.job, position)) for position in range(job.size)]
        ours = [tuple(row) for row in rows]
        if theirs != ours and sorted(theirs) == sorted(ours):
            raise UsageError(
                f"--after-each: sweep {reference} has the same rows in another order, and tasks pair up by order."
            )
