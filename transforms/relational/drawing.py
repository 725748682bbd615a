"""Drawing negatives: the candidates, which of them each key has seen, and the draws."""

from __future__ import annotations

import functools
import pickle
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill import resources
from recordmill.batches import concat
from recordmill.engine.compute.batch import Batch, Stream, coalesce
from recordmill.engine.compute.fields import FieldPath
from recordmill.engine.compute.int64_keys import Int64s
from recordmill.engine.compute.keys import Key, KeyNumbers
from recordmill.engine.compute.streams import in_slices
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.errors import DataError
from recordmill.io_connectors import storage
from recordmill.randomness import scramble
from recordmill.transforms.relational import _draws, growth

# Weights are whole numbers that add up to about this, so that cutting one out is exact.
_TOTAL_WEIGHT = 2**44
_BLOCK_BYTES = 32 << 20
_CANDIDATE = pa.field("candidate", pa.int64())


def save_candidates(
    value: Key, power: float, counted: Partition, context: TaskContext, path: str
) -> None:
    """`counted` has each value, and then its row count."""
    batches = [pa.record_batch([pa.nulls(0, value.types[0]), pa.nulls(0, pa.int64())], ["", "n"])]
    found = 0
    for rows in map(value.without_nulls, counted):
        batches.append(pa.record_batch([*value.values(rows.data), rows.data.column(1)], ["", "n"]))
        if (found := found + rows.size) > resources.sizes().most_candidates:
            raise DataError(
                f"step '{context.label}' has more than {resources.sizes().most_candidates:,} "
                "values to draw from. "
                "Give `from` a step that samples or filters them."
            )
    values, counts = concat(batches).columns
    chances = counts.to_numpy().astype(np.float64) ** power
    weights = np.maximum(chances / (chances.sum() or 1) * _TOTAL_WEIGHT, 1).astype(np.int64)
    storage.write_bytes(path, pickle.dumps((values, weights)))


class Candidates:
    def __init__(self, path: str) -> None:
        self.values, self.weights = pickle.loads(storage.read_bytes(path))
        self.edges = growth.totals(self.weights)
        self.widest = int(np.max(growth.row_sizes([self.values]), initial=8))
        self._numbers = KeyNumbers()
        key = Key((FieldPath(("value",)),), (self.values.type,))
        self._numbers.add(key, pa.record_batch({"value": self.values}))

    def find(self, value: Key, batch: pa.RecordBatch) -> Int64s:
        """Each row's own candidate, or -1."""
        return self._numbers.find(value, batch) - 1

    def weight_before(self, chosen: Int64s) -> NDArray[np.uint64]:
        """Running totals. They may wrap around, and their differences still hold."""
        return growth.totals(self.weights[chosen]).view(np.uint64)


@dataclass(frozen=True)
class _Excluded:
    """Runs of rising candidates. Run n lies between `edges` n and n + 1."""

    candidates: Int64s
    weight_before: NDArray[np.uint64]
    edges: Int64s


@dataclass(frozen=True)
class Draws:
    value: Key
    owner: Key
    count: int
    seed: int
    schema: pa.Schema

    @functools.cached_property
    def seen_key(self) -> Key:
        paths = tuple(FieldPath((f"key {n}",)) for n in range(len(self.owner.paths)))
        return Key(paths, self.owner.types)

    @functools.cached_property
    def seen_schema(self) -> pa.Schema:
        return pa.schema([*zip(self.seen_key.columns, self.owner.types, strict=True), _CANDIDATE])

    def seen(self, owner: Key, value: Key, rows: Batch, _: TaskContext, side: Candidates) -> Batch:
        found = side.find(value, rows.data)
        batch = pa.record_batch([*owner.values(rows.data), found], schema=self.seen_schema)
        return self.seen_key.without_nulls(Batch(batch, rows.ids).keep(found >= 0))

    def for_any_row(self, stream: Stream, context: TaskContext, side: Candidates) -> Stream:
        for rows in self._in_small_batches(iter(stream), side):
            yield self._with_draws(rows, *self._unseen_but_for_own(rows, side), context, side)

    def for_owners(
        self, stream: Partition, seen: Partition, context: TaskContext, side: Candidates
    ) -> Stream:
        numbers, excluded = seen.prepared(functools.partial(self._index, seen, side))
        for rows in self._in_small_batches(iter(stream), side):
            owners = numbers.find(self.owner, rows.data)
            values, counts = self._draw(rows, excluded, owners, side)
            if not (known := owners > 0).all():
                # A row with a null key has seen only its own value.
                alone, alone_counts = self._unseen_but_for_own(rows.keep(~known), side)
                values = values[np.repeat(known, counts)]
                counts[~known] = alone_counts
                merged, from_known = np.empty(counts.sum(), np.int64), np.repeat(known, counts)
                merged[from_known], merged[~from_known] = values, alone
                values = merged
            yield self._with_draws(rows, values, counts, context, side)

    def _index(self, seen: Partition, side: Candidates) -> tuple[KeyNumbers, _Excluded]:
        numbers, pairs = KeyNumbers(), np.empty(0, np.int64)
        # A block at a time, so that a key takes room for what it has seen, and not how often.
        for rows in coalesce(seen, _BLOCK_BYTES):
            own = (
                numbers.add(self.seen_key, rows.data) << 32 | rows.data[_CANDIDATE.name].to_numpy()
            )
            pairs = np.sort(np.concatenate([pairs, own]))
            pairs = pairs[np.append(True, pairs[1:] != pairs[:-1])]
        edges = np.searchsorted(pairs, np.arange(len(numbers) + 2) << 32)
        chosen = pairs & 0xFFFFFFFF
        return numbers, _Excluded(chosen, side.weight_before(chosen), edges)

    def _unseen_but_for_own(self, rows: Batch, side: Candidates) -> tuple[Int64s, Int64s]:
        found = side.find(self.value, rows.data)
        own = found[found >= 0]
        excluded = _Excluded(own, side.weight_before(own), growth.totals(found >= 0))
        return self._draw(rows, excluded, np.arange(rows.size), side)

    def _draw(
        self, rows: Batch, excluded: _Excluded, runs: Int64s, side: Candidates
    ) -> tuple[Int64s, Int64s]:
        starts, stops = excluded.edges[runs], excluded.edges[runs + 1]
        seeds = scramble(rows.ids, self.seed)
        return _draws.draw(
            side.edges,
            excluded.candidates,
            excluded.weight_before,
            starts,
            stops,
            seeds,
            self.count,
        )

    def _in_small_batches(self, stream: Stream, side: Candidates) -> Stream:
        return in_slices(stream, max(1, 4 * resources.sizes().batch // (self.count * side.widest)))

    def _with_draws(
        self, rows: Batch, drawn: Int64s, counts: Int64s, context: TaskContext, side: Candidates
    ) -> Batch:
        if short := int(np.count_nonzero(counts < self.count)):
            context.count("rows_short", short)
            context.count("negatives_missing", self.count * rows.size - len(drawn))
            context.warn(
                f"step '{context.label}': {{count}} row(s) got fewer than {self.count:,} "
                "negatives, "
                "since no more values were left to draw.",
                short,
            )
        offsets = growth.totals(counts).astype(np.int32)
        lists = pa.ListArray.from_arrays(offsets, side.values.take(drawn))
        return Batch(pa.record_batch([*rows.data.columns, lists], schema=self.schema), rows.ids)
