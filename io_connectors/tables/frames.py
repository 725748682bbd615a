"""`read_frame`: rows that the calling program holds, through the Arrow stream protocol."""

from __future__ import annotations

import bisect
import contextlib
import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import crc32c
import pyarrow as pa
import pydantic

from recordmill import resources
from recordmill.batches import coalesce, window
from recordmill.contracts import Context, Source, SourcePlan
from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors import storage
from recordmill.io_connectors.codecs import pandas_ranges
from recordmill.io_connectors.codecs.stored_columns import (
    conformed,
    planned_schema,
    revision_of_declared,
    slices,
)
from recordmill.io_connectors.datasets.file_source import usual_split_size
from recordmill.io_connectors.tables.source import RowRange
from recordmill.schema import DeclaredSchema, parse_schema
from recordmill.source_protocols import NamesInputs

_UNNAMED_INDEX = "__index_level_0__"


def _is_frame(value: Any) -> bool:
    return hasattr(value, "__arrow_c_stream__") or _is_hub_dataset(value)


def _is_hub_dataset(value: Any) -> bool:
    # `datasets` has no Arrow stream, and its `data` ignores a `select` or a `shuffle`.
    return all(hasattr(value, name) for name in ("with_format", "iter", "features"))


@dataclass
class _Rows:
    """A frame that has been read once, as IPC messages in memory or in one file."""

    name: str
    schema: pa.Schema
    file: str | None
    messages: list[pa.Buffer] = field(default_factory=list)
    starts: list[int] = field(default_factory=lambda: [0])
    offsets: list[int] = field(default_factory=lambda: [0])
    checksums: list[int] = field(default_factory=list)

    def batch(self, number: int) -> pa.RecordBatch:
        if self.file is None:
            return pa.ipc.read_record_batch(self.messages[number], self.schema)
        start, end = self.offsets[number : number + 2]
        message = storage.read_buffer(self.file, start, end - start)
        return pa.ipc.read_record_batch(message, self.schema)


class FrameSource(Source, NamesInputs):
    """Reads the frame that `recordmill.run` was given in `inputs`, under this step's `name`."""

    _wire_name = "FrameSource"

    declared: DeclaredSchema | None = pydantic.Field(None, alias="schema")
    """Types to cast columns to."""
    split_bytes: pydantic.PositiveInt | None = None
    """About how much one task reads. By default 32 MiB."""

    _rows: _Rows | None = None

    def with_frame(self, frame: Any, name: str, file: str | None = None) -> Self:
        """This source with the frame's rows, which a stream gives only once."""
        declared = parse_schema(self.declared or {})
        stored, batches = _stream(frame, name)
        rows = _Rows(name, planned_schema(stored, declared, name), file)
        parts = (
            conformed(part, rows.schema, declared.names, name)
            for batch in batches
            for part in slices(batch)
        )
        with storage.create(file) if file else contextlib.nullcontext() as writer:
            for batch in coalesce(parts, resources.sizes().batch // 2):
                message = batch.serialize()
                (writer.write if writer else rows.messages.append)(message)
                rows.starts.append(rows.starts[-1] + batch.num_rows)
                rows.offsets.append(rows.offsets[-1] + message.size)
                rows.checksums.append(crc32c.crc32c(message))
        holding = self.model_copy()
        holding._rows = rows
        return holding

    def _revision(self, *schemas: pa.Schema) -> int:
        return revision_of_declared(self.declared)

    def input_names(self, inputs: Mapping[str, str]) -> list[str]:
        # Another frame under the same name is another input.
        return [f"{name} #{content[:16]}" for name, content in inputs.items()]

    def plan(self) -> SourcePlan:
        if (rows := self._rows) is None:
            raise ConfigError("this step needs a frame: recordmill.run(config, inputs={name: …}).")
        count, size = rows.starts[-1], rows.offsets[-1]
        # A power of two, so that the rows' ids do not depend on how the frame was cut in batches.
        fitting = (self.split_bytes or usual_split_size(size)) * count // max(size, 1)
        step = 1 << max(fitting.bit_length() - 1, 0)
        whole = RowRange(size=size, rows=count)
        content = hashlib.sha256(repr((str(rows.schema), rows.checksums)).encode()).hexdigest()
        unnamed = f"pandas' index is the column {_UNNAMED_INDEX}. `reset_index` names or drops it."
        return SourcePlan(
            schema=rows.schema,
            splits=[whole.part(start, min(start + step, count)) for start in range(0, count, step)],
            inputs={rows.name: content},
            warnings=[unnamed] if _UNNAMED_INDEX in rows.schema.names else [],
        )

    def read(self, split: Any, schema: pa.Schema, context: Context) -> Iterator[pa.RecordBatch]:
        rows = self._rows
        assert rows
        first = bisect.bisect_right(rows.starts, split.skip) - 1
        batches = (rows.batch(n).select(schema.names) for n in range(first, len(rows.checksums)))
        yield from window(batches, split.skip - rows.starts[first], split.rows)
        context.advance(split.size)


def _stream(frame: Any, name: str) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    if not _is_frame(frame):
        raise ConfigError(
            f"{name} is a {type(frame).__name__}, which has no `__arrow_c_stream__`. Give a frame "
            "or an Arrow table; of a lazy frame, its `collect()`; of several splits, one."
        )
    with _reporting(name):
        if hasattr(frame, "__arrow_c_stream__"):
            reader = pa.RecordBatchReader.from_stream(frame)
            stored, batches = reader.schema, iter(reader)
        elif frame.features is None:
            raise ConfigError(f"{name} does not know its columns. Give it `features`.")
        else:
            tables = frame.with_format("arrow").iter(1024)
            stored = frame.features.arrow_schema
            batches = (batch for table in tables for batch in table.to_batches())
    sized = hasattr(frame, "__len__")
    ranges = pandas_ranges.named_ranges(stored, lambda: len(frame) if sized else -1)
    batches = pandas_ranges.with_ranges(_reported(batches, name), ranges)
    return pandas_ranges.with_range_fields(stored, ranges), batches


def _reported(batches: Iterator[pa.RecordBatch], name: str) -> Iterator[pa.RecordBatch]:
    with _reporting(name):
        yield from batches


@contextlib.contextmanager
def _reporting(name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, TypeError, OverflowError) as failure:
        cause = "; ".join(map(str, failure.args))[:400]
        raise DataError(f"it cannot be turned into Arrow rows ({cause}).", file=name) from failure
