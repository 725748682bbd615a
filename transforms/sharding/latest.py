"""A split that holds out each key's last rows.

Only keys and times cross the exchange, and the places of the rows that are held out come back. The
rows themselves stay where they are, so their order holds.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill.engine.compute.batch import Batch, Stream, with_positions
from recordmill.engine.compute.keys import Key, KeyNumbers
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.engine.shuffle.by_columns import ByColumns
from recordmill.engine.shuffle.partitioning import HashPartitioning, PositionPartitioning
from recordmill.transforms.relational.clock import require_known
from recordmill.transforms.relational.groups import by_group
from recordmill.transforms.sharding.stratify import Mark

_PARTS = pa.schema([("part", pa.uint32())])


@dataclass(frozen=True)
class Latest:
    """Part 0 is the rest. The others take `counts` rows each, and the last of them the latest."""

    key: Key
    order: ByColumns
    counts: Sequence[int]
    min_rows: int

    @property
    def uses(self) -> list[str]:
        return list(dict.fromkeys([*self.key.columns, *self.order.columns]))

    def tagged(self, builder: PlanBuilder, mark: Mark) -> PlanBuilder:
        narrow = pa.schema([builder.schema.field(name) for name in self.uses])
        placed = builder.map_partitions(self._placed, narrow)
        placed = placed.sized(
            min(builder.size, builder.size * (len(narrow) + 1) / len(builder.schema))
        )
        held_out = placed.map_partitions(self._held_out, _PARTS, needs=HashPartitioning(self.key))
        deal = functools.partial(_deal, mark)
        return builder.map_partitions(deal, beside=[held_out], needs=PositionPartitioning())

    def _placed(self, partition: Partition, context: TaskContext) -> Stream:
        for rows, places in with_positions(partition, partition.first_position):
            for path, _ in self.order.terms:
                require_known(path.values(rows.data), path, rows.data, self.key, context.label)
            yield self.key.without_nulls(Batch(rows.data.select(self.uses), places))

    def _held_out(self, partition: Partition, context: TaskContext) -> Stream:
        numbers, sizes = KeyNumbers(), np.zeros(1, np.int64)
        for rows in partition:
            found = np.bincount(numbers.add(self.key, rows.data), minlength=len(sizes))
            found[: len(sizes)] += sizes
            sizes = found
        context.count("keys_too_short", int(np.count_nonzero(sizes[1:] < self.min_rows)))
        ends, reach = np.cumsum(sizes), np.cumsum(self.counts[::-1])
        for tagged, places in with_positions(by_group(partition, self.key, numbers, self.order)):
            keys = tagged.untagged()[1]
            later_rows = ends[keys] - 1 - places.view(np.int64)
            parts = len(reach) - np.searchsorted(reach, later_rows, "right")
            held = (parts > 0) & (sizes[keys] >= self.min_rows)
            batch = pa.RecordBatch.from_arrays([parts[held].astype(np.uint32)], schema=_PARTS)
            yield Batch(batch, tagged.ids[held])


def _deal(mark: Mark, partition: Partition, held_out: Partition, context: TaskContext) -> Stream:
    found = [(rows.ids, rows.data.column(0).to_numpy()) for rows in held_out]
    places = np.concatenate([np.empty(0, np.uint64), *(ids for ids, _ in found)]).view(np.int64)
    order = np.argsort(places)
    parts = np.concatenate([np.empty(0, np.uint32), *(own for _, own in found)])[order]
    places, first = places[order], partition.first_position

    def choose(rows: Batch, _: TaskContext) -> NDArray[Any]:
        nonlocal first
        own = slice(*np.searchsorted(places, [first, first + rows.size]))
        chosen = np.zeros(rows.size, np.intp)
        chosen[places[own] - first] = parts[own]
        first += rows.size
        return chosen

    return mark(choose, iter(partition), context)
