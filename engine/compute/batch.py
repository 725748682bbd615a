"""A batch of rows with their ids, and streams of them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recordmill import batches
from recordmill.engine.shuffle import _take
from recordmill.randomness import Hashes

ENCODED = pa.schema([("record", pa.large_binary())])
"""The schema of rows that a sink has already encoded."""
# From so many rows on, our kernel is worth a call for each column.
_MANY_ROWS = 1000


class Batch(NamedTuple):
    data: pa.RecordBatch
    ids: Hashes
    """Each row's identity, from which every random choice about it is drawn."""

    @property
    def size(self) -> int:
        return len(self.ids)

    @property
    def nbytes(self) -> int:
        # About the batch's own `nbytes`, which is far slower.
        return int(pa.ipc.get_record_batch_size(self.data))

    def keep(self, mask: NDArray[np.bool_]) -> Batch:
        return self if mask.all() else self.take(mask.nonzero()[0])

    def take(self, picked: NDArray[np.intp]) -> Batch:
        # NumPy checks the bounds once, where Arrow would for every column.
        ids = self.ids.take(picked)
        if len(ids) < _MANY_ROWS or not self.data.num_columns:
            return Batch(pc.take(self.data, pa.array(picked), boundscheck=False), ids)
        columns = [take_column(column, picked) for column in self.data.columns]
        return Batch(pa.RecordBatch.from_arrays(columns, schema=self.data.schema), ids)

    def slice(self, start: int, size: int) -> Batch:
        return Batch(self.data.slice(start, size), self.ids[start : start + size])

    def tagged(self, tags: NDArray[np.integer]) -> Batch:
        """With a number for each row as an extra last column."""
        return Batch(self.data.append_column(TAG, pa.array(tags.astype(np.uint32))), self.ids)

    def untagged(self) -> tuple[Batch, NDArray[np.uint32]]:
        last = self.data.num_columns - 1
        return Batch(self.data.remove_column(last), self.ids), self.data.column(last).to_numpy()


TAG = pa.field("recordmill tag", pa.uint32())
SOURCE_ID = pa.field("recordmill source id", pa.uint64())
"""A first column that the planner may add, and that every step which keeps ids passes on."""
PART = pa.field("recordmill part", pa.uint32())
"""The number of a row's part, while a step runs on all the parts of a split."""
Stream = Iterator[Batch]


def has_source_ids(schema: pa.Schema) -> bool:
    return len(schema) > 0 and schema.field(0).name == SOURCE_ID.name


def source_ids(rows: Batch) -> Hashes:
    """Of the source rows that these come from, for a step that `draws_by_source_row`."""
    return rows.data.column(0).to_numpy() if has_source_ids(rows.data.schema) else rows.ids


def visible(schema: pa.Schema) -> pa.Schema:
    """Without the planner's own column."""
    return schema.remove(0) if has_source_ids(schema) else schema


def take_column(column: pa.Array, picked: NDArray[np.intp]) -> pa.Array:
    taken = _take.take(column, np.ascontiguousarray(picked, np.int64))
    return column.take(picked) if taken is None else taken


def concat_batches(parts: Sequence[Batch]) -> Batch:
    if len(parts) == 1:
        return parts[0]
    ids = np.concatenate([part.ids for part in parts])
    return Batch(batches.concat([part.data for part in parts]), ids)


def grouped(stream: Iterable[Batch], size: int) -> Iterator[list[Batch]]:
    """Groups consecutive batches until they hold `size` bytes. Drops empty ones."""
    return batches.groups((rows for rows in stream if rows.size), _bytes_in, size)


def _bytes_in(rows: Batch) -> int:
    return rows.nbytes + rows.ids.nbytes


def coalesce(stream: Iterable[Batch], size: int) -> Stream:
    return (concat_batches(batches.emptied(group)) for group in grouped(stream, size))


def numbered(start: int, count: int) -> Hashes:
    numbers = np.arange(count, dtype=np.int64).view(np.uint64)
    numbers += np.uint64(start)
    return numbers


def with_positions(stream: Iterable[Batch], first: int = 0) -> Iterator[tuple[Batch, Hashes]]:
    """Each batch with its rows' numbers in the stream, counted from `first`."""
    for rows in stream:
        yield rows, numbered(first, rows.size)
        first += rows.size


def anonymous(batch: pa.RecordBatch) -> Batch:
    """A batch whose ids are all zero, for rows that no random choice depends on."""
    return Batch(batch, np.zeros(batch.num_rows, np.uint64))


def with_fields(schema: pa.Schema, fields: Sequence[pa.Field]) -> pa.Schema:
    """The schema with each field in the place of its namesake, or else at the end."""
    return pa.schema({field.name: field for field in [*schema, *fields]}.values())


def with_columns(rows: Batch, schema: pa.Schema, columns: dict[str, pa.Array]) -> Batch:
    """Rows of `schema`, whose columns are the given ones or else those that `rows` had."""
    arrays = [columns[n] if n in columns else rows.data.column(n) for n in schema.names]
    return Batch(pa.RecordBatch.from_arrays(arrays, schema=schema), rows.ids)
