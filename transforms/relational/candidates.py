"""The values that `negatives` draws from, laid along a line by group and then by time.

So the candidates that one row may get are a range of that line.
"""

from __future__ import annotations

import pickle
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill import resources
from recordmill.batches import concat, no_rows
from recordmill.engine.compute.fields import FieldPath
from recordmill.engine.compute.int64_keys import Int64s, sorted_order
from recordmill.engine.compute.keys import Key, KeyNumbers
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.errors import DataError
from recordmill.io_connectors import storage
from recordmill.transforms.relational import _windows, growth
from recordmill.transforms.relational.clock import Clock

ROWS, FIRST_SEEN = "recordmill rows", "recordmill first seen"
# Weights are whole numbers that add up to about this, so that cutting one out is exact.
_TOTAL_WEIGHT = 2**44


@dataclass(frozen=True)
class Counted:
    """Rows that have a value, its group, its `ROWS` and, with a clock, when it was `FIRST_SEEN`."""

    schema: pa.Schema
    value: Key
    group: Key
    clock: Clock | None
    power: float

    def save(self, counted: Partition, context: TaskContext, path: str) -> None:
        batches, found = [no_rows(self.schema)], 0
        for rows in map(self.value.without_nulls, map(self.group.without_nulls, counted)):
            batches.append(rows.data)
            if (found := found + rows.size) > resources.sizes().most_candidates:
                raise DataError(
                    f"step '{context.label}' has more than {resources.sizes().most_candidates:,} "
                    "values to draw from. Give `from` a step that samples or filters them."
                )
        batch, times = concat(batches), np.zeros(found, np.int64)
        if self.clock:
            times = self.clock.read(batch, self.value, context.label)
        order = sorted_order([KeyNumbers().add(self.group, batch), times])
        batch = batch.take(order)
        chances = batch[ROWS].to_numpy().astype(np.float64) ** self.power
        weights = np.maximum(chances / (chances.sum() or 1) * _TOTAL_WEIGHT, 1).astype(np.int64)
        saved = *self.value.values(batch), self.group.values(batch), weights, times[order]
        storage.write_bytes(path, pickle.dumps(saved))


class Candidates:
    """A value that is in several groups is a candidate in each."""

    def __init__(self, path: str) -> None:
        self.values, groups, self.weights, self._times = pickle.loads(storage.read_bytes(path))
        self.edges = growth.totals(self.weights)
        self.widest = int(np.max(growth.row_sizes([self.values]), initial=8))
        self._values, self._groups = KeyNumbers(), KeyNumbers()
        values = _numbered(self._values, [self.values], self.values) - 1
        groups = _numbered(self._groups, groups, self.values)
        self._group_edges = growth.totals(np.bincount(groups, minlength=1))
        self._by_value = None
        if len(self._values) < len(values):
            self._by_value = np.argsort(values, kind="stable")
            self._value_edges = growth.totals(np.bincount(values))

    def find(self, value: Key, batch: pa.RecordBatch) -> Int64s:
        """The number of each row's value, or -1."""
        return self._values.find(value, batch) - 1

    def of_values(self, values: Int64s) -> tuple[Int64s, Int64s]:
        """The rising candidates of each of these numbers, end to end, and how many each has."""
        if self._by_value is None:
            return values, np.ones(len(values), np.int64)
        starts, stops = self._value_edges[values], self._value_edges[values + 1]
        return self._by_value[_windows.positions(starts, stops)], stops - starts

    def open_to(
        self, group: Key, batch: pa.RecordBatch, times: Int64s | None
    ) -> tuple[Int64s, Int64s]:
        """For each row, the range of those in its group that were seen before its time."""
        if group.paths:
            groups = self._groups.find(group, batch)
            firsts, ends = self._group_edges[groups], self._group_edges[groups + 1]
        else:
            firsts, ends = (np.full(batch.num_rows, end, np.int64) for end in (0, len(self.values)))
        if times is None:
            return firsts, ends
        return firsts, _windows.search(self._times, firsts, ends, times, False)

    def weight_before(self, chosen: Int64s) -> NDArray[np.uint64]:
        """Running totals. They may wrap around, and their differences still hold."""
        return growth.totals(self.weights[chosen]).view(np.uint64)


def _numbered(numbers: KeyNumbers, columns: list[pa.Array], like: pa.Array) -> Int64s:
    if not columns:
        return np.ones(len(like), np.int64)
    batch = pa.record_batch(columns, list(map(str, range(len(columns)))))
    paths = tuple(FieldPath((name,)) for name in batch.schema.names)
    return numbers.add(Key(paths, tuple(batch.schema.types)), batch)
