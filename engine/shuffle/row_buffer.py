"""Rows held in memory, to be taken in another order."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill.batches import emptied, value_offsets
from recordmill.engine.compute.batch import ENCODED, Batch, take_column
from recordmill.engine.shuffle import _gather


class RowBuffer:
    """It empties `parts`, and frees each column's old order as soon as it has the new one.

    Encoded rows stay where they lie until they are cut out.
    """

    def __init__(self, parts: list[Batch]) -> None:
        self.schema = parts[0].data.schema
        self.ids = np.concatenate([rows.ids for rows in parts])
        self.nbytes = sum(rows.nbytes for rows in parts)
        self._spans = _spans_of(parts) if self.schema == ENCODED else None
        self._columns = list(zip(*(rows.data.columns for rows in emptied(parts)), strict=True))

    @property
    def rows(self) -> Batch:
        if self._spans is not None:
            return next(self.cut(0, [len(self.ids)]))
        for number, pieces in enumerate(self._columns):
            self._columns[number] = (_joined(pieces),)
        if not self._columns:
            return Batch(pa.record_batch([self.ids], names=[""]).select([]), self.ids)
        columns = [column for (column,) in self._columns]
        return Batch(pa.RecordBatch.from_arrays(columns, schema=self.schema), self.ids)

    def reorder(self, order: NDArray[np.intp]) -> None:
        if (order[1:] > order[:-1]).all() and len(order) == len(self.ids):
            return
        self.ids = self.ids.take(order)
        if self._spans is not None:
            self._spans = self._spans.take(order, axis=0)
            return
        for number in range(len(self._columns)):
            # Joining a narrow column also brings it into the cache.
            self._columns[number] = (_joined(self._columns[number]),)
            self._columns[number] = (take_column(self._columns[number][0], order),)

    def cut(self, start: int, ends: Iterable[int]) -> Iterator[Batch]:
        """The rows from `start` on, in runs that stop at each of the `ends`."""
        spans, edges = self._spans, itertools.pairwise([start, *ends])
        if spans is None:
            whole = self.rows
            return (whole.slice(first, end - first) for first, end in edges)
        return (Batch(_records(spans[first:end]), self.ids[first:end]) for first, end in edges)

    def take(self, order: NDArray[np.intp], ends: Iterable[int]) -> Iterator[Batch]:
        self.reorder(order)
        yield from self.cut(0, ends)


def _joined(pieces: Sequence[pa.Array]) -> pa.Array:
    return pa.concat_arrays(pieces) if pieces[1:] else pieces[0]


def _records(spans: NDArray[np.int64]) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([_gather.gather(spans)], schema=ENCODED)


def _spans_of(parts: list[Batch]) -> NDArray[np.int64]:
    """Each record's address and size."""
    spans, first = np.empty((sum(rows.size for rows in parts), 2), np.int64), 0
    for records in (rows.data.column(0) for rows in parts if rows.size):
        offsets, filled = value_offsets(records), spans[first : first + len(records)]
        filled[:, 0], filled[:, 1] = offsets[:-1] + records.buffers()[2].address, np.diff(offsets)
        first += len(records)
    return spans
