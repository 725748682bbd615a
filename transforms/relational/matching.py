"""A join within one partition: the right is a timeline, in which each left row finds a range."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill import resources
from recordmill.engine.compute.batch import Batch, Stream, coalesce
from recordmill.engine.compute.int64_keys import Int64s
from recordmill.engine.compute.keys import Key, KeyNumbers, shown_value
from recordmill.engine.runtime.metrics import ADDED, FILTERED
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.errors import DataError
from recordmill.transforms.relational import growth
from recordmill.transforms.relational.clock import Clock
from recordmill.transforms.relational.timeline import (
    BY_KEY_AND_TIME,
    Timeline,
    stamped,
    stamps,
    unstamped,
)
from recordmill.transforms.relational.unfinished import Unfinished

MATCHED, UNMATCHED, _MULTIPLIED = "rows_matched", "rows_unmatched", "rows_multiplied"
_NO_MATCH, _NOT_YET_KNOWN = -1, -2


@dataclass(frozen=True)
class Timing:
    left: Clock
    right: Clock
    match: str
    inclusive: bool
    within: float | None
    unfinished: Unfinished | None = None

    def nearest(
        self, right: Timeline, starts: Int64s, stops: Int64s, times: Int64s
    ) -> tuple[Int64s, Int64s]:
        """Of each key's span, the rows at the chosen time."""
        if self.match != "nearest":
            return self._on_one_side(self.match == "after", right, starts, stops, times)
        earlier, later = (
            self._on_one_side(after, right, starts, stops, times) for after in (False, True)
        )
        has_earlier, has_later = (low < high for low, high in (earlier, later))
        back = self.left.between(right.times(np.where(has_earlier, earlier[0], -1)), times)
        forth = self.left.between(times, right.times(np.where(has_later, later[0], -1)))
        is_later = has_later & (~has_earlier | (forth < back))
        return np.where(is_later, later[0], earlier[0]), np.where(is_later, later[1], earlier[1])

    def _on_one_side(
        self, after: bool, right: Timeline, starts: Int64s, stops: Int64s, times: Int64s
    ) -> tuple[Int64s, Int64s]:
        edge = right.search(starts, stops, times, past_equal=self.inclusive != after)
        found = edge < stops if after else edge > starts
        chosen = right.times(np.where(found, edge - (not after), -1))
        if self.within is not None:
            limit = self.left.moved(times, self.within if after else -self.within)
            found &= chosen <= limit if after else chosen >= limit
        # Ties are rare, so only where the next row over has the same time is their end looked for.
        if after:
            tied = found & (edge + 1 < stops)
            tied &= right.times(np.where(tied, edge + 1, -1)) == chosen
            return edge, right.search(
                edge + found, np.where(tied, stops, edge + found), chosen, True
            )
        tied = found & (edge - 1 > starts)
        tied &= right.times(np.where(tied, edge - 2, -1)) == chosen
        return right.search(np.where(tied, starts, edge - found), edge - found, chosen), edge


@dataclass(frozen=True)
class Matching:
    left_key: Key
    right_key: Key
    timing: Timing | None
    how: str
    keep: str
    added: pa.Schema
    """The right's columns that the result gets, by their own names."""
    flagged: bool
    schema: pa.Schema

    @property
    def compared(self) -> tuple[list[str], list[str]]:
        """The columns of each side that decide a match."""
        clocks = (self.timing.left, self.timing.right) if self.timing else ()
        times = [clock.path.column for clock in clocks]
        return self.left_key.columns + times[:1], self.right_key.columns + times[1:]

    def run(self, left: Partition, right: Partition, context: TaskContext, side: int = 0) -> Stream:
        """`side` is the latest time in the data, where that matters."""
        numbers, timeline = right.prepared(functools.partial(self._index, right, context))

        def stamp(rows: Batch) -> Batch:
            keys = numbers.find(self.left_key, rows.data)
            clock = self.timing.left if self.timing else None
            return stamped(rows, keys, _times(clock, self.left_key, rows, context))

        with timeline:
            stream = (
                left.sorted(BY_KEY_AND_TIME, stamp) if timeline.is_on_disk else map(stamp, left)
            )
            for rows in coalesce(stream, resources.sizes().batch // 4):
                yield from self._joined(rows, timeline, side, context)

    def _index(self, right: Partition, context: TaskContext) -> tuple[KeyNumbers, Timeline]:
        numbers = KeyNumbers(expected=(right.spilled_rows or 0) if right.fits_memory else 0)

        def stamp(rows: Batch) -> Batch:
            clock = self.timing.right if self.timing else None
            times = _times(clock, self.right_key, rows, context)
            added = Batch(rows.data.select(self.added.names), rows.ids)
            return stamped(added, numbers.add(self.right_key, rows.data), times)

        spill_in = None if right.fits_memory else context.task
        return numbers, Timeline(right.sorted(BY_KEY_AND_TIME, stamp), self.added, spill_in)

    def _joined(self, rows: Batch, right: Timeline, latest: int, context: TaskContext) -> Stream:
        (keys, times), rows = stamps(rows), unstamped(rows)
        starts, stops = right.span(keys)
        if self.timing:
            starts, stops = self.timing.nearest(right, starts, stops, times)
        matched = starts < stops
        is_open = self._unfinished(rows, times, matched, latest, context)
        context.count(MATCHED, matches := int(np.count_nonzero(matched)))
        context.count(UNMATCHED, rows.size - matches)
        if self.how in ("semi", "anti") or self.keep == "first":
            stops = starts + matched
        elif self.keep == "last":
            starts = stops - matched
        elif self.keep == "error" and (several := stops - starts > 1).any():
            row = int(several.argmax())
            raise self._several(rows.data, row, int(stops[row] - starts[row]), context)
        kept = np.ones(rows.size, bool) if self.how == "left" else matched != (self.how == "anti")
        if self.timing and self.timing.unfinished and self.timing.unfinished.policy == "drop":
            kept &= ~is_open
        if not kept.all():
            context.count(FILTERED, rows.size - int(np.count_nonzero(kept)))
            rows, starts, stops, matched = rows.keep(kept), starts[kept], stops[kept], matched[kept]
            is_open = is_open[kept]
        sizes, firsts = right.bytes_between(starts, stops), np.where(matched, starts, _NO_MATCH)
        firsts[is_open] = _NOT_YET_KNOWN
        if self.keep != "all":
            for run in growth.runs(sizes):
                yield self._beside(rows.slice(run.start, run.stop - run.start), right, firsts[run])
            return
        counts = np.maximum(stops - starts, 1)
        context.count(_MULTIPLIED, int(np.count_nonzero(counts > 1)))
        context.count(ADDED, int(counts.sum()) - rows.size)
        sizes += counts * growth.row_sizes(rows.data.columns)
        for parents, ranks in growth.children(counts, sizes):
            batch, ids = rows.take(parents)
            repeated = Batch(batch, growth.child_ids(ids, ranks))
            yield self._beside(repeated, right, firsts[parents] + ranks)

    def _unfinished(
        self,
        rows: Batch,
        times: Int64s,
        matched: NDArray[np.bool_],
        latest: int,
        context: TaskContext,
    ) -> NDArray[np.bool_]:
        if not ((timing := self.timing) and (unfinished := timing.unfinished)):
            return np.zeros(rows.size, bool)
        until = latest if unfinished.until is None else unfinished.until
        ends = timing.left.moved(times, timing.within or 0)
        is_open = ~matched & (ends > until)
        if unfinished.policy == "error" and is_open.any():
            row = int(is_open.argmax())
            which = self.left_key.describe(rows.data, row)
            raise unfinished.refusal(which, timing.left, int(ends[row]), until, context.label)
        if unfinished.policy != "error":
            context.count("rows_unfinished", int(np.count_nonzero(is_open)))
        return is_open

    def _beside(self, rows: Batch, right: Timeline, positions: Int64s) -> Batch:
        added = right.take(positions, self.added.names).columns if self.added else []
        flag = [pa.array(positions >= 0, mask=positions == _NOT_YET_KNOWN)] if self.flagged else []
        columns = [*rows.data.columns, *added, *flag]
        return Batch(pa.RecordBatch.from_arrays(columns, schema=self.schema), rows.ids)

    def _several(
        self, batch: pa.RecordBatch, row: int, count: int, context: TaskContext
    ) -> DataError:
        which, tied = self.left_key.describe(batch, row), ""
        if self.timing:
            path = self.timing.left.path
            which += f" and {path} = {shown_value(path.values(batch)[row])}"
            tied = " at one time"
        return DataError(
            f"step '{context.label}': the row with {which} has {count:,} matches{tied} in the "
            "right "
            "input. Deduplicate that input, or set `keep` to first, last or all."
        )


def _times(clock: Clock | None, key: Key, rows: Batch, context: TaskContext) -> Int64s:
    return clock.read(rows.data, key, context.label) if clock else np.zeros(rows.size, np.int64)
