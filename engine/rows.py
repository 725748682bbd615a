"""A batch of rows with their ids, and streams of them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recordmill import batches
from recordmill.engine.exchange import _take
from recordmill.randomness import Hashes

ENCODED = pa.schema([("record", pa.large_binary())])
"""The schema of rows that a sink has already encoded."""
# From so many rows on, our kernel is worth a call for each column.
_MANY_ROWS = 1000


class Rows(NamedTuple):
    batch: pa.RecordBatch
    ids: Hashes
    """Each row's identity, from which every random choice about it is drawn."""

    @property
    def size(self) -> int:
        return len(self.ids)

    @property
    def nbytes(self) -> int:
        # About the batch's own `nbytes`, which is far slower.
        return int(pa.ipc.get_record_batch_size(self.batch))

    def keep(self, mask: NDArray[np.bool_]) -> Rows:
        return self if mask.all() else self.take(mask.nonzero()[0])

    def take(self, picked: NDArray[np.intp]) -> Rows:
        # NumPy checks the bounds once, where Arrow would for every column.
        ids = self.ids[picked]
        if len(ids) < _MANY_ROWS or not self.batch.num_columns:
            return Rows(pc.take(self.batch, pa.array(picked), boundscheck=False), ids)
        columns = [take_column(column, picked) for column in self.batch.columns]
        return Rows(pa.RecordBatch.from_arrays(columns, schema=self.batch.schema), ids)

    def slice(self, start: int, size: int) -> Rows:
        return Rows(self.batch.slice(start, size), self.ids[start : start + size])

    def tagged(self, tags: NDArray[np.integer]) -> Rows:
        """With a number for each row as an extra last column."""
        return Rows(self.batch.append_column(TAG, pa.array(tags.astype(np.uint32))), self.ids)

    def untagged(self) -> tuple[Rows, NDArray[np.uint32]]:
        last = self.batch.num_columns - 1
        return Rows(self.batch.remove_column(last), self.ids), self.batch.column(last).to_numpy()


TAG = pa.field("recordmill tag", pa.uint32())
Stream = Iterator[Rows]


def take_column(column: pa.Array, picked: NDArray[np.intp]) -> pa.Array:
    taken = _take.take(column, np.ascontiguousarray(picked, np.int64))
    return column.take(picked) if taken is None else taken


def concat_rows(parts: Sequence[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    ids = np.concatenate([part.ids for part in parts])
    return Rows(batches.concat([part.batch for part in parts]), ids)


def grouped(stream: Iterable[Rows], size: int) -> Iterator[list[Rows]]:
    """Neighbours that hold `size` bytes together. Drops empty ones."""
    return batches.groups((rows for rows in stream if rows.size), _bytes_in, size)


def _bytes_in(rows: Rows) -> int:
    return rows.nbytes + rows.ids.nbytes


def coalesce(stream: Iterable[Rows], size: int) -> Stream:
    return (concat_rows(batches.emptied(group)) for group in grouped(stream, size))


def numbered(start: int, count: int) -> Hashes:
    return np.uint64(start) + np.arange(count, dtype=np.uint64)


def with_places(stream: Iterable[Rows], first: int = 0) -> Iterator[tuple[Rows, Hashes]]:
    """Each batch with its rows' numbers in the stream, counted from `first`."""
    for rows in stream:
        yield rows, numbered(first, rows.size)
        first += rows.size


def anonymous(batch: pa.RecordBatch) -> Rows:
    """Rows about which nothing is drawn at random, such as counts."""
    return Rows(batch, np.zeros(batch.num_rows, np.uint64))


def with_fields(schema: pa.Schema, fields: Sequence[pa.Field]) -> pa.Schema:
    """The schema with each field in the place of its namesake, or else at the end."""
    return pa.schema({field.name: field for field in [*schema, *fields]}.values())


def with_columns(rows: Rows, schema: pa.Schema, columns: dict[str, pa.Array]) -> Rows:
    """Rows of `schema`, whose columns are the given ones or else those that `rows` had."""
    arrays = [columns[n] if n in columns else rows.batch.column(n) for n in schema.names]
    return Rows(pa.RecordBatch.from_arrays(arrays, schema=schema), rows.ids)
