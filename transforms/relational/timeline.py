"""A partition's rows by key and then by time, to be searched. What outgrows memory is on disk."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recordmill import resources
from recordmill.batches import concat, no_rows
from recordmill.engine.compute.batch import (
    Batch,
    Stream,
    anonymous,
    coalesce,
    concat_batches,
    take_column,
    with_positions,
)
from recordmill.engine.compute.fields import FieldPath
from recordmill.engine.compute.int64_keys import HIGHEST, Int64s
from recordmill.engine.compute.streams import in_slices
from recordmill.engine.runtime.task import Task
from recordmill.engine.shuffle import spill
from recordmill.engine.shuffle.by_columns import ByColumns
from recordmill.io_connectors import storage
from recordmill.transforms.relational import _windows
from recordmill.transforms.relational.growth import row_sizes, totals

KEY, TIME = "recordmill key", "recordmill time"
BY_KEY_AND_TIME = ByColumns(((FieldPath((KEY,)), False), (FieldPath((TIME,)), False)))
_BLOCKS_HELD = 6
_WORKING_BYTES_PER_ROW, _FEWEST_SLICED_ROWS = 64, 50


def stamped(rows: Batch, keys: Int64s, times: Int64s) -> Batch:
    """With each row's key number and time as the last two columns."""
    batch = rows.data.append_column(KEY, pa.array(keys)).append_column(TIME, pa.array(times))
    return Batch(batch, rows.ids)


def stamps(rows: Batch) -> tuple[Int64s, Int64s]:
    return rows.data.column(KEY).to_numpy(), rows.data.column(TIME).to_numpy()


def unstamped(rows: Batch) -> Batch:
    return Batch(rows.data.select(range(rows.data.num_columns - 2)), rows.ids)


@dataclass
class _Block:
    rows: Batch

    def __post_init__(self) -> None:
        self.times = stamps(self.rows)[1]
        self.values = unstamped(self.rows).data

    @functools.cached_property
    def bytes_before(self) -> Int64s:
        return totals(np.broadcast_to(row_sizes(self.values.columns), self.rows.size))


class Timeline:
    """A position is a row's number in the whole. On disk, ask for positions that mostly rise."""

    def __init__(self, stream: Iterable[Batch], schema: pa.Schema, spill_in: Task | None) -> None:
        """`stream` is `stamped` and sorted, and `schema` is without the stamps."""
        none = np.empty(0, np.int64)
        empty = stamped(anonymous(no_rows(schema)), none, none)
        self._schema, self._task = empty.data.schema, spill_in
        self._held: dict[int, _Block] = {}
        self._folded: dict[Hashable, NDArray[Any]] = {}
        self._counts = np.zeros(1, np.int64)
        self._fences: list[tuple[int, int, int]] = []
        self._file: str | None = None
        self._width: int | None = None
        self.with_nulls: set[str] = set()
        """The columns that have any."""
        if spill_in:
            blocks = (
                self._noted(_Block(rows)).rows
                for rows in coalesce(stream, resources.sizes().timeline_block)
            )
            listed, self._pieces = spill.write_spill(spill_in, ((0, rows) for rows in blocks))
            self._file = spill_in.staging_area.file(listed.file)
        if not self._fences:
            self._held[0] = self._noted(_Block(concat_batches(list(stream) or [empty])))
        rows, sizes, self._first_times = map(np.array, zip(*self._fences, strict=True))
        self._firsts, self._bytes_before = totals(rows), totals(sizes)
        self._key_starts = totals(np.append(self._counts, 0))

    def _noted(self, block: _Block) -> _Block:
        counts = np.bincount(stamps(block.rows)[0], minlength=len(self._counts))
        counts[: len(self._counts)] += self._counts
        self._counts = counts
        columns = zip(block.values.schema.names, block.values.columns, strict=True)
        self.with_nulls.update(name for name, column in columns if column.null_count)
        sizes = row_sizes(block.values.columns)
        self._width = sizes if isinstance(sizes, int) else None
        size = int(np.broadcast_to(sizes, block.rows.size).sum())
        self._fences.append((block.rows.size, size, block.times[0] if block.rows.size else 0))
        return block

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            storage.remove(self._file)

    @property
    def is_on_disk(self) -> bool:
        return len(self._fences) > 1

    def blocks(self) -> Stream:
        return (self._block(n).rows for n, (rows, _, _) in enumerate(self._fences) if rows)

    def slices(self) -> Iterator[tuple[Batch, Int64s]]:
        """Its rows with their positions, in slices so small that arrays about them stay small."""
        most = max(resources.sizes().timeline_block // _WORKING_BYTES_PER_ROW, _FEWEST_SLICED_ROWS)
        for rows, positions in with_positions(in_slices(self.blocks(), most)):
            yield rows, positions.view(np.int64)

    def span(self, keys: Int64s) -> tuple[Int64s, Int64s]:
        """Where each key's rows start and stop."""
        starts = self._key_starts
        return starts[:-1].take(keys, mode="clip"), starts[1:].take(keys, mode="clip")

    def search(
        self, starts: Int64s, stops: Int64s, times: Int64s, past_equal: bool = False
    ) -> Int64s:
        """In each part of a key's span, the first position with that time or a later one."""
        if not self.is_on_disk:
            return _windows.search(self._block(0).times, starts, stops, times, past_equal)
        low, high = (np.searchsorted(self._firsts[:-1], ends) for ends in (starts, stops))
        after = _windows.search(self._first_times, low, high, times, past_equal)
        found = starts.copy()
        for number, own in _by_number(np.where(starts < stops, after - 1, -1)):
            first, last = self._firsts[number : number + 2]
            low, high = (ends[own].clip(first, last) - first for ends in (starts, stops))
            block_times = self._block(number).times
            found[own] = first + _windows.search(block_times, low, high, times[own], past_equal)
        return found

    def times(self, positions: Int64s) -> Int64s:
        """A negative position gives any time."""
        return self._picked(positions, lambda block: block.times)

    def bytes_between(self, starts: Int64s, stops: Int64s) -> Int64s:
        if self._width is not None:
            return (stops - starts) * self._width
        before = []
        for ends in (starts, stops):
            ends = np.where(starts < stops, ends, -1)
            whole = self._bytes_before[self._numbers(ends)]
            before.append(whole + self._picked(ends, lambda block: block.bytes_before))
        return np.where(starts < stops, before[1] - before[0], 0)

    def take(self, positions: Int64s, columns: list[str]) -> pa.RecordBatch:
        """A negative position gives nulls."""
        if not self.is_on_disk:
            return _taken(self._block(0).values.select(columns), positions)
        if len(positions):
            lowest, highest = self._numbers(np.array([positions.min(), positions.max()]))
            if lowest == highest >= 0:
                values = self._block(lowest).values.select(columns)
                return _taken(values, positions - self._firsts[lowest])
        parts, places, filled = [], np.full(len(positions), -1), 0
        for number, own in _by_number(self._numbers(positions)):
            values = self._block(number).values.select(columns)
            parts.append(_taken(values, positions[own] - self._firsts[number]))
            places[own] = np.arange(filled, filled + len(own))
            filled += len(own)
        nothing = no_rows(self._schema).select(columns)
        return _taken(concat(parts or [nothing]), places)

    def lists(self, starts: Int64s, stops: Int64s, columns: list[str]) -> list[pa.Array]:
        """For each column, a list of each range's values."""
        offsets = totals(stops - starts).astype(np.int32)
        items = self.take(_windows.positions(starts, stops), columns)
        return [pa.ListArray.from_arrays(offsets, column) for column in items.columns]

    def fold(
        self,
        numbers_of: Callable[[pa.RecordBatch], NDArray[Any]],
        starts: Int64s,
        stops: Int64s,
        least: bool = False,
    ) -> NDArray[Any]:
        """Each range's sum, or its `least`. Whole blocks are folded once for each function."""
        if not self.is_on_disk:
            return _windows.fold(numbers_of(self._block(0).values), starts, stops, least)

        def within(number: int, low: Int64s, high: Int64s) -> NDArray[Any]:
            first, last = self._firsts[number : number + 2]
            low, high = (ends.clip(first, last) - first for ends in (low, high))
            return _windows.fold(numbers_of(self._block(number).values), low, high, least)

        if numbers_of not in self._folded:
            everything = self._firsts[:1], self._firsts[-1:]
            parts = [within(number, *everything) for number in range(len(self._fences))]
            self._folded[numbers_of] = np.concatenate(parts)
        filled = starts < stops
        heads, tails = (self._numbers(np.where(filled, own, -1)) for own in (starts, stops - 1))
        between = heads + 1, np.maximum(tails, heads + 1)
        middle = _windows.fold(self._folded[numbers_of], *between, least)
        three = np.full((len(starts), 3), HIGHEST if least else 0, middle.dtype)
        three[:, 1] = middle
        for place, numbers in ((0, heads), (2, np.where(tails > heads, tails, -1))):
            for number, own in _by_number(numbers):
                three[own, place] = within(number, starts[own], stops[own])
        edges = np.arange(0, three.size + 1, 3)
        return _windows.fold(three.ravel(), edges[:-1], edges[1:], least)

    def _picked(self, positions: Int64s, values_of: Callable[[_Block], Int64s]) -> Int64s:
        if not self.is_on_disk and self._firsts[-1]:
            return values_of(self._block(0)).take(positions, mode="clip")
        found = np.zeros(len(positions), np.int64)
        for number, own in _by_number(self._numbers(positions)):
            found[own] = values_of(self._block(number))[positions[own] - self._firsts[number]]
        return found

    def _numbers(self, positions: Int64s) -> Int64s:
        """The block of each position, or -1 for a negative one."""
        return np.searchsorted(self._firsts[:-1], positions, "right") - 1

    def _block(self, number: int) -> _Block:
        if self._task is None:
            return self._held[number]
        if (block := self._held.pop(number, None)) is None:
            (rows,) = spill.read_pieces(self._task, self._pieces[number : number + 1], self._schema)
            block = _Block(rows)
        self._held[number] = block
        if len(self._held) > _BLOCKS_HELD:
            del self._held[next(iter(self._held))]
        return block


def _by_number(numbers: Int64s) -> Iterator[tuple[int, NDArray[np.intp]]]:
    """Each block that is wanted, and by which of the rows."""
    for number in np.flatnonzero(np.bincount(numbers + 1)[1:]).tolist():
        yield number, np.flatnonzero(numbers == number)


def _taken(batch: pa.RecordBatch, positions: Int64s) -> pa.RecordBatch:
    if positions.min(initial=0) < 0:
        return pc.take(batch, pa.array(positions, mask=positions < 0))
    columns = [take_column(column, positions) for column in batch.columns]
    return (
        pa.RecordBatch.from_arrays(columns, schema=batch.schema)
        if columns
        else batch.take(positions)
    )
