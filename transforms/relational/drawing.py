"""Drawing negatives: which values each key has seen, and the draws."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill import resources
from recordmill.engine.compute.batch import Batch, Stream, coalesce
from recordmill.engine.compute.fields import FieldPath
from recordmill.engine.compute.int64_keys import Int64s
from recordmill.engine.compute.keys import Key, KeyNumbers
from recordmill.engine.compute.streams import in_slices
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.randomness import scramble
from recordmill.transforms.relational import _draws, _windows, growth
from recordmill.transforms.relational.candidates import Candidates
from recordmill.transforms.relational.clock import Clock

_BLOCK_BYTES = 32 << 20
_CANDIDATE = pa.field("candidate", pa.int64())


class _Drawn(NamedTuple):
    candidates: Int64s
    """Those of all rows, end to end."""
    chances: NDArray[np.float64]
    counts: Int64s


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
    group: Key
    clock: Clock | None
    count: int
    seed: int
    schema: pa.Schema
    has_chances: bool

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
            yield self._with_draws(
                rows, self._unseen_but_for_own(rows, side, context), context, side
            )

    def for_owners(
        self, stream: Partition, seen: Partition, context: TaskContext, side: Candidates
    ) -> Stream:
        numbers, excluded = seen.prepared(functools.partial(self._index, seen, side))
        for rows in self._in_small_batches(iter(stream), side):
            owners = numbers.find(self.owner, rows.data)
            drawn = self._draw(rows, excluded, owners, side, context)
            if not (known := owners > 0).all():
                # A row with a null key has seen only its own value.
                alone = self._unseen_but_for_own(rows.keep(~known), side, context)
                drawn = _merged(drawn, alone, known)
            yield self._with_draws(rows, drawn, context, side)

    def _index(self, seen: Partition, side: Candidates) -> tuple[KeyNumbers, _Excluded]:
        numbers, pairs = KeyNumbers(), np.empty(0, np.int64)
        # A block at a time, so that a key takes room for what it has seen, and not how often.
        for rows in coalesce(seen, _BLOCK_BYTES):
            own = (
                numbers.add(self.seen_key, rows.data) << 32 | rows.data[_CANDIDATE.name].to_numpy()
            )
            pairs = np.sort(np.concatenate([pairs, own]))
            pairs = pairs[np.append(True, pairs[1:] != pairs[:-1])]
        chosen, counts = side.of_values(pairs & 0xFFFFFFFF)
        if len(chosen) > len(pairs):
            pairs = np.sort(np.repeat(pairs >> 32, counts) << 32 | chosen)
        edges = np.searchsorted(pairs, np.arange(len(numbers) + 2) << 32)
        chosen = pairs & 0xFFFFFFFF
        return numbers, _Excluded(chosen, side.weight_before(chosen), edges)

    def _unseen_but_for_own(self, rows: Batch, side: Candidates, context: TaskContext) -> _Drawn:
        found = side.find(self.value, rows.data)
        own, counts = side.of_values(found[found >= 0])
        edges = growth.totals(counts)[growth.totals(found >= 0)]
        excluded = _Excluded(own, side.weight_before(own), edges)
        return self._draw(rows, excluded, np.arange(rows.size), side, context)

    def _draw(
        self, rows: Batch, excluded: _Excluded, runs: Int64s, side: Candidates, context: TaskContext
    ) -> _Drawn:
        times = self.clock.read(rows.data, self.value, context.label) if self.clock else None
        limits = side.open_to(self.group, rows.data, times)
        span = excluded.edges[runs], excluded.edges[runs + 1]
        if self.clock or self.group.paths:
            first, end = (_windows.search(excluded.candidates, *span, at, False) for at in limits)
            span = first, end
        cut_out = excluded.candidates, excluded.weight_before
        seeds = scramble(rows.ids, self.seed)
        return _Drawn(*_draws.draw(side.edges, *cut_out, *span, *limits, seeds, self.count))

    def _in_small_batches(self, stream: Stream, side: Candidates) -> Stream:
        return in_slices(stream, max(1, 4 * resources.sizes().batch // (self.count * side.widest)))

    def _with_draws(
        self, rows: Batch, draws: _Drawn, context: TaskContext, side: Candidates
    ) -> Batch:
        drawn, chances, counts = draws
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
        items = [side.values.take(drawn)]
        items += [pa.array(np.log(chances).astype(np.float32))] if self.has_chances else []
        lists = (pa.ListArray.from_arrays(offsets, own) for own in items)
        return Batch(pa.record_batch([*rows.data.columns, *lists], schema=self.schema), rows.ids)


def _merged(drawn: _Drawn, others: _Drawn, kept: NDArray[np.bool_]) -> _Drawn:
    """With the `others` in place of the draws of those rows that are not `kept`."""
    counts = drawn.counts.copy()
    counts[~kept] = others.counts
    before, after = np.repeat(kept, drawn.counts), np.repeat(kept, counts)
    merged = _Drawn(np.empty(len(after), np.int64), np.empty(len(after)), counts)
    for new, old, other in zip(merged[:2], drawn, others, strict=False):
        new[after], new[~after] = old[before], other
    return merged
