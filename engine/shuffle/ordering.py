"""Reading a partition in another order, within a fixed amount of memory."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill import resources
from recordmill.engine.compute.batch import Batch, Stream, with_positions
from recordmill.engine.compute.int64_keys import sorted_order, to_int64_keys
from recordmill.engine.runtime.task import Task
from recordmill.engine.shuffle import ranges, spill
from recordmill.engine.shuffle.row_buffer import RowBuffer
from recordmill.engine.shuffle.scatter import divide
from recordmill.io_connectors import storage
from recordmill.randomness import Hashes, scramble

_LARGE_BYTES = 48 << 20
# For each row: its key, its place in the order, and the sort's own scratch.
_SORTING_BYTES_PER_ROW = 32
# Rows taken in a new order are written while still in the cache, but each column costs a call.
_SLICE_BYTES, _SLICE_BYTES_PER_COLUMN = 512 << 10, 32 << 10


class Order(Protocol):
    """Ties keep the order of the input."""

    def arrange(self, buffer: RowBuffer) -> NDArray[np.intp]:
        """The numbers of the buffer's rows, in order."""

    def keys(self, rows: Batch, positions: Hashes) -> pa.Array:
        """Bytes that compare as the rows do, and then as their positions do."""


@dataclass(frozen=True)
class ByIds:
    """In the order of the ids or, given a seed, of the scrambled ids: a shuffle."""

    seed: int | None = None

    def hashes(self, rows: Batch | RowBuffer) -> Hashes:
        return rows.ids if self.seed is None else scramble(rows.ids, self.seed)

    def arrange(self, buffer: RowBuffer) -> NDArray[np.intp]:
        return sorted_order([to_int64_keys(pa.array(self.hashes(buffer)))])

    def keys(self, rows: Batch, positions: Hashes) -> pa.Array:
        return ranges.as_keys([self.hashes(rows), positions])


def load_of(size: int, rows: int) -> int:
    """The memory that it takes to hold and sort some rows."""
    return size + _SORTING_BYTES_PER_ROW * rows


@dataclass(frozen=True)
class Unsorted:
    read: Callable[[], Stream]
    size: int
    rows: int

    @classmethod
    def of(cls, task: Task, pieces: spill.Pieces, schema: pa.Schema) -> Unsorted:
        read = functools.partial(spill.read_pieces, task, pieces, schema)
        return cls(read, spill.size_of(pieces), spill.rows_in(pieces))

    @property
    def load(self) -> int:
        return load_of(self.size, self.rows)


def in_order(
    task: Task, unsorted: Unsorted, order: Order, skip: int, end: int, name: Hashable = None
) -> Stream:
    """The rows from `skip` to `end` in sorted order. A `name` lets the next window sort nothing."""
    if end <= 0 or skip >= unsorted.rows:
        return
    if unsorted.load > resources.sizes().sort and unsorted.rows > 1:
        yield from _divided_on_disk(task, unsorted, order, skip, end)
        return
    if name is None or task.memo.get("sorted name") != name:
        task.memo.clear()
        if unsorted.size > _LARGE_BYTES:
            # Blocks this large seldom fit the gaps that earlier ones left, so those would add up.
            pa.default_memory_pool().release_unused()
        buffer = RowBuffer(list(unsorted.read()))
        buffer.reorder(order.arrange(buffer))
        if name is not None:
            task.memo.update({"sorted name": name, "sorted rows": buffer})
    else:
        buffer = task.memo["sorted rows"]
    start, end = max(skip, 0), min(end, len(buffer.ids))
    slice_bytes = min(
        max(_SLICE_BYTES, _SLICE_BYTES_PER_COLUMN * len(buffer.schema)), resources.sizes().batch
    )
    step = max(1, len(buffer.ids) * slice_bytes // max(buffer.nbytes, 1))
    for rows in buffer.cut(start, (min(first + step, end) for first in range(start, end, step))):
        yield rows
        task.staging_area.heartbeat()


def _divided_on_disk(task: Task, unsorted: Unsorted, order: Order, skip: int, end: int) -> Stream:
    count = -(-3 * unsorted.load // resources.sizes().sort)
    sampled = list(ranges.sampled(unsorted.read(), 0, unsorted.rows, count))
    schema, sample = sampled[0][0].data.schema, [order.keys(*pair) for pair in sampled]
    edges = ranges.edges_of([ranges.KeySample(pa.concat_arrays(sample), unsorted.size)], count)
    routed = (
        (rows, ranges.range_of(order.keys(rows, positions), edges))
        for rows, positions in with_positions(unsorted.read())
    )
    parts = divide(routed, task).values()
    for pieces in parts:
        part = Unsorted.of(task, pieces, schema)
        yield from in_order(task, part, order, skip, end)
        skip, end = skip - part.rows, end - part.rows
    for file in {file for pieces in parts for file in pieces["file"].tolist()}:
        storage.remove(task.staging_area.file(file.decode()))
