"""Looking at stored data, with no pipeline: what `cat` and `inspect` show."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from recordmill.batches import window
from recordmill.contracts import Context, Source, Split
from recordmill.errors import DataError, WrongGuessError
from recordmill.io_connectors.codecs.json_values.plans import with_exact_types
from recordmill.io_connectors.datasets.file_source import FileSource, FileSplit
from recordmill.io_connectors.detect import format_of, open_source
from recordmill.io_connectors.formats.parquet.source import ParquetSplit
from recordmill.io_connectors.in_process import read_all, settle
from recordmill.schema import describe_schema

# Up to this many rows are held back until the guessed types have proved right for them.
_PEEK_ROWS = 10_000


class Notes(Context):
    """Collects warnings, and tolerates as many bad rows as the source allows."""

    def __init__(self, source: Source) -> None:
        self._budget = source.reject_budget
        self._counts: dict[str, int] = {}

    def reject(self, error: DataError, content: bytes = b"") -> None:
        self._budget -= 1
        if self._budget < 0:
            raise error
        self.warn("{count} bad rows were left out.")

    def warn(self, message: str, count: int = 1) -> None:
        self._counts[message] = self._counts.get(message, 0) + count

    @property
    def messages(self) -> list[str]:
        return [text.replace("{count}", f"{count:,}") for text, count in self._counts.items()]


def first_batches(source: Source, limit: int | None, notes: Notes) -> Iterator[pa.RecordBatch]:
    """The source's rows. A few of a large input come without reading the rest."""
    plan = source.plan()
    if plan.guessed and limit is not None and limit <= _PEEK_ROWS:
        try:
            yield from list(
                window(read_all(source, with_exact_types(plan), Notes(source)), 0, limit)
            )
            return
        except WrongGuessError:
            pass
    plan = with_exact_types(settle(source, plan))
    for warning in plan.warnings:
        notes.warn(warning)
    batches = read_all(source, plan, notes)
    yield from batches if limit is None else window(batches, 0, limit)


def describe_path(path: str, format: str | None, options: Mapping[str, Any]) -> dict[str, Any]:
    """As `describe`. For a checkpoint with no tensor chosen, the type and shape of each."""
    format = format_of(path, format, options)
    if format != "checkpoint" or options:
        return describe(*open_source(path, format, options))
    from recordmill.io_connectors.formats.checkpoint.reader import CheckpointReader

    with CheckpointReader(path) as reader:
        kinds, shapes = reader.variable_dtypes, reader.variable_shapes
    tensors = {name: {"dtype": kinds[name], "shape": list(shapes[name])} for name in kinds}
    return {"format": format, "tensors": tensors}


def _compressions(split: Split) -> Sequence[str]:
    if isinstance(split, ParquetSplit):
        return split.page_codecs
    return [split.codec] if isinstance(split, FileSplit) else []


def describe(format: str, source: Source) -> dict[str, Any]:
    """Format, schema, row count and shards. With a manifest, no shard is read."""
    listing = source.list_files() if isinstance(source, FileSource) else None
    if listing and listing.manifest and not any(file.partition for file in listing.files):
        rows = {file.name: file.rows or 0 for file in listing.files}
        schema, codecs, warnings = listing.manifest.schema, {listing.manifest.compression}, []
    else:
        plan, notes = with_exact_types(settle(source)), Notes(source)
        rows = dict.fromkeys(plan.inputs, 0) if listing else {}
        narrow = plan.schema if source.reject_budget else pa.schema(list(plan.schema)[:1])
        for split in plan.splits:
            count = split.rows
            if count is None:
                count = sum(batch.num_rows for batch in source.read(split, narrow, notes))
            rows[split.file or ""] = rows.get(split.file or "", 0) + count
        codecs = {name for split in plan.splits for name in _compressions(split)}
        schema, warnings = describe_schema(plan.schema), [*plan.warnings, *notes.messages]
    return {
        "format": format,
        "compression": ", ".join(sorted(codecs)) or "none",
        "rows": sum(rows.values()),
        **(
            {"trial": trial}
            if (trial := listing and listing.manifest and listing.manifest.trial)
            else {}
        ),
        "schema": schema,
        "shards": [
            {"path": file.name, "rows": rows[file.name], "bytes": file.size}
            for file in (listing.files if listing else [])
        ],
        "warnings": warnings,
    }
