"""Rows held in memory, to be taken in another order."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill.batches import value_offsets
from recordmill.engine.exchange import _gather, _take
from recordmill.engine.rows import ENCODED, Rows, concat_rows

_TAKE_BYTES = 32 << 20
_NARROW_SHARE = 8


class RowBuffer:
    """Arrow takes from one array only. Encoded rows are taken from where they lie, unjoined."""

    def __init__(self, parts: Sequence[Rows]) -> None:
        self.schema = parts[0].batch.schema
        self._encoded = self.schema == ENCODED
        # Joining one narrow column at a time needs little room, and brings it into the cache.
        is_apart = self._encoded or _has_only_narrow_columns(parts)
        self._parts = list(parts) if is_apart else [concat_rows(parts)]
        self.ids = np.concatenate([rows.ids for rows in self._parts])
        self.nbytes = sum(rows.nbytes for rows in self._parts)
        if self._encoded:
            records = [rows.batch.column(0) for rows in parts if rows.size]
            empty = [np.empty(0, np.int64)]
            starts = [value_offsets(own)[:-1] + own.buffers()[2].address for own in records]
            self._addresses = np.concatenate(empty + starts)
            self._sizes = np.concatenate(empty + [np.diff(value_offsets(own)) for own in records])

    @property
    def rows(self) -> Rows:
        joined = concat_rows(self._parts)
        # Encoded parts must stay, since their addresses are held.
        if not self._encoded:
            self._parts = [joined]
        return joined

    def take(self, order: NDArray[np.intp], ends: Iterable[int]) -> Iterator[Rows]:
        """The rows in the given order, cut where the given counts of them are reached."""
        step = max(1, len(self.ids) * _TAKE_BYTES // max(self.nbytes, 1))
        start, first, taken = 0, 0, None
        for end in ends:
            if self._encoded:
                yield self._gather(order[start:end])
            else:
                # A column is read from memory once for each take, however few rows are wanted.
                if taken is None or end > first + taken.size:
                    first, picked = start, order[start : max(end, start + step)]
                    taken = self._take(np.ascontiguousarray(picked, np.int64))
                yield taken.slice(start - first, end - start)
            start = end

    def _take(self, picked: NDArray[np.int64]) -> Rows:
        columns = []
        for number in range(len(self.schema)):
            parts = [rows.batch.column(number) for rows in self._parts]
            column = pa.concat_arrays(parts) if parts[1:] else parts[0]
            taken = _take.take(column, picked)
            columns.append(column.take(picked) if taken is None else taken)
        if not columns:
            return self.rows.take(picked)
        return Rows(pa.RecordBatch.from_arrays(columns, schema=self.schema), self.ids[picked])

    def _gather(self, picked: NDArray[np.intp]) -> Rows:
        offsets = np.zeros(len(picked) + 1, np.int64)
        np.cumsum(self._sizes[picked], out=offsets[1:])
        data = pa.allocate_buffer(offsets[-1])
        _gather.gather(self._addresses[picked], offsets, data.address)
        buffers = [None, pa.py_buffer(offsets), data]
        records = pa.Array.from_buffers(pa.large_binary(), len(picked), buffers, 0)
        return Rows(pa.RecordBatch.from_arrays([records], schema=ENCODED), self.ids[picked])


def _has_only_narrow_columns(parts: Sequence[Rows]) -> bool:
    sizes = [column.nbytes for column in parts[0].batch.columns]
    return bool(sizes) and _NARROW_SHARE * max(sizes) <= sum(sizes)
