"""The exchange: a shuffle through spill files.

A *cell* is the unit that a later task reads whole, such as one hash range of one shard. A *bucket*
is what a spill file keeps apart: one cell or, if there are too many, a group of neighbours.

1. Each map task scatters its rows into spill files, with one piece for each bucket.
2. Only with grouped cells: tasks divide portions of each bucket into its cells.
3. Tasks list the pieces of a range of buckets, and cut again each cell that measures too large.
4. A barrier hands the cells to the partitioning, which makes partitions of them.

A barrier sees one index for each task. Only the task that lists a bucket reads its entries.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from recordmill import resources
from recordmill.engine.compute.batch import TAG, Batch, with_positions
from recordmill.engine.runtime.partition_spec import MAX_TASKS, FusedMap, PartitionSpec
from recordmill.engine.runtime.stages import Deferred, Stages, barrier
from recordmill.engine.runtime.staging_area import StagingArea
from recordmill.engine.runtime.task import Task
from recordmill.engine.shuffle import scatter, spill
from recordmill.engine.shuffle.index import Index, pieces_in, scatter_indexed, write_listing
from recordmill.engine.shuffle.ordering import Order, load_of
from recordmill.engine.shuffle.spill import NO_PIECES, PieceList, Pieces
from recordmill.engine.shuffle.spilled import SpillRange
from recordmill.errors import StorageError
from recordmill.randomness import Hashes

_BYTES_PER_PLANNER = 128 << 20
_MAX_PLANNERS = 8192

Hasher = Callable[[Batch], Hashes]


def bucket_count(size: int) -> int:
    """A first guess at the cells for `size` bytes of input. Measured sizes correct it."""
    guess = min(size // (4 << 20), max(64, size // (24 << 20)))
    return max(resources.sizes().fewest_cells, min(guess, resources.sizes().most_cells))


@dataclass(frozen=True)
class Grid:
    """The cells of an exchange: `slots` (shards or key ranges), each cut into hash ranges."""

    slots: int = 1
    cuts: int = 1

    @property
    def group(self) -> int:
        """How many cells travel together. Two levels of equal fan-out make the fewest pieces."""
        cells = self.slots * self.cuts
        return (
            max(-(-cells // resources.sizes().buckets), math.isqrt(cells))
            if has_two_levels(cells)
            else 1
        )

    @property
    def buckets(self) -> int:
        return -(-self.slots * self.cuts // self.group)


def _cut_of(hashes: Hashes, cuts: int) -> Hashes:
    return ((hashes >> np.uint64(32)) * np.uint64(cuts)) >> np.uint64(32)


@dataclass(frozen=True)
class ScatterInput:
    """A partition to scatter. `slot_of` is given a batch, its rows' positions and the task."""

    spec: PartitionSpec
    grid: Grid
    slot_of: Callable[[Batch, Hashes, Task], Hashes] | None = None
    first_position: int = 0


@dataclass(frozen=True)
class ShuffleInput:
    """One input of an exchange."""

    to_scatter: Deferred
    schema: pa.Schema
    """Of the rows as they cross, encoded or not."""
    hasher: Hasher | None = None
    """Gives the hash that cuts a slot into cells. Without one, a slot is one cell."""
    encoder: FusedMap | None = None
    order: Order | None = None


@dataclass(frozen=True)
class Cell:
    """One hash range of one slot, with its rows from each input of the exchange."""

    slot: int
    sides: tuple[SpillRange, ...]


@dataclass(frozen=True)
class ShuffleOutput:
    """The cells that have rows, in the order of their slots and hashes."""

    slots: int
    cells: list[Cell]

    def by_slot(self) -> list[list[SpillRange]]:
        slots: list[list[SpillRange]] = [[] for _ in range(self.slots)]
        for cell in self.cells:
            slots[cell.slot].append(cell.sides[0])
        return slots


def exchange(
    stages: Stages,
    label: str,
    sides: Sequence[ShuffleInput],
    then: Callable[[ShuffleOutput], list[PartitionSpec]],
    cells: int,
) -> Deferred:
    """The partitions that `then` makes of the cells. The cells of all sides line up.

    `cells` is a guess at their number. If it is too low, fewer tasks share the work.
    """
    scattered = [
        stages.run(side.to_scatter, label, functools.partial(_scatter, side.hasher, side.encoder))
        for side in sides
    ]
    for number, side in enumerate(sides if has_two_levels(cells) else ()):
        listing = stages.staging_area, f"{scattered[number].stage}-files"
        portions = barrier(functools.partial(_portions, *listing), scattered[number])
        scattered[number] = stages.run(portions, label, functools.partial(_divide, side.schema))
    listing = stages.staging_area, f"{scattered[0].stage}-files"
    spans = barrier(functools.partial(_bucket_ranges, *listing), *scattered)
    planner = _CellPlanner([(side.schema, side.hasher, side.order) for side in sides])
    planned = stages.run(spans, label, planner.plan, passes_on=True)
    return barrier(functools.partial(_collect_cells, then), planned)


def has_two_levels(cells: int) -> bool:
    return cells > resources.sizes().buckets


@dataclass(frozen=True)
class _Scattered:
    grid: Grid
    index: Index
    rows_in_all: int | None = None
    """After the second level: what the first wrote, in all tasks."""
    of_bucket: int | None = None
    """After the second level: the index is of this bucket's cells."""


def _scatter(
    hasher: Hasher | None, encoder: FusedMap | None, item: ScatterInput, task: Task
) -> _Scattered:
    grid = item.grid

    def routed() -> Iterator[tuple[Batch, Hashes]]:
        for rows, positions in with_positions(item.spec.read(task), item.first_position):
            cells = _cut_of(hasher(rows), grid.cuts) if hasher else np.zeros(rows.size, np.uint64)
            if item.slot_of:
                cells += item.slot_of(rows, positions, task) * np.uint64(grid.cuts)
            if encoder:
                (rows,) = encoder.apply(iter([rows]), task)
            yield rows, cells

    return _Scattered(grid, scatter_indexed(routed(), task, grid.buckets, grid.group))


@dataclass(frozen=True)
class _Portion:
    """What some neighbouring tasks wrote to one bucket."""

    grid: Grid
    bucket: int
    listing: PieceList
    rows_in_all: int


def _portions(
    staging_area: StagingArea, name: str, results: Sequence[_Scattered]
) -> list[_Portion]:
    grid, indexes = results[0].grid, [result.index for result in results]
    (listing,) = write_listing(staging_area, name, [indexes])
    sizes = np.stack([index.sizes for index in indexes], axis=1)
    rows = sum(index.rows for index in indexes)
    wanted = max(4 * resources.sizes().cell, int(sizes.sum()) // MAX_TASKS)
    portions = []
    for bucket, task_sizes in enumerate(sizes):
        offsets = np.cumsum(task_sizes) - task_sizes
        starts = np.unique(offsets // wanted, return_index=True)[1].tolist()
        edges = itertools.pairwise([*starts, len(task_sizes)])
        portions += [_Portion(grid, bucket, listing.part(*edge), rows) for edge in edges]
    return portions


def _divide(schema: pa.Schema, portion: _Portion, task: Task) -> _Scattered:
    grid, bucket = portion.grid, portion.bucket
    (pieces,) = pieces_in(portion.listing, range(bucket, bucket + 1), task)
    index = scatter_indexed(_by_cell(grid, pieces, schema, task), task, grid.group)
    return _Scattered(grid, index, portion.rows_in_all, bucket)


def _by_cell(grid: Grid, pieces: Pieces, schema: pa.Schema, task: Task) -> scatter.Routed:
    """A bucket's rows, each with its cell's number within the bucket."""
    if grid.group == 1:
        plain = spill.read_pieces(task, pieces, schema)
        return ((rows, np.zeros(rows.size, np.uint32)) for rows in plain)
    tagged = map(Batch.untagged, spill.read_pieces(task, pieces, schema.append(TAG)))
    return ((rows, cells % grid.group) for rows, cells in tagged)


@dataclass(frozen=True)
class _BucketRange:
    """The buckets whose pieces one task lists: one, or several if they are small."""

    grid: Grid
    listings: Sequence[PieceList]
    """One for each side."""
    of_bucket: int | None
    columns: range
    """Buckets or, in the indexes of one bucket, its cells."""
    cell_bytes: int
    rows_in_all: int


def _bucket_ranges(
    staging_area: StagingArea, name: str, *sides: Sequence[_Scattered]
) -> list[_BucketRange]:
    grid = sides[0][0].grid
    blocks: dict[int | None, list[list[Index]]] = defaultdict(lambda: [[] for _ in sides])
    for number, side in enumerate(sides):
        for result in side:
            blocks[result.of_bucket][number].append(result.index)
    rows = sum(side[0].rows_in_all or sum(result.index.rows for result in side) for side in sides)
    size = sum(result.index.size for side in sides for result in side)
    cell_bytes = max(resources.sizes().cell, load_of(size, rows) // MAX_TASKS)
    wanted = max(_BYTES_PER_PLANNER, size // _MAX_PLANNERS)
    listings = iter(write_listing(staging_area, name, itertools.chain(*blocks.values())))
    spans = []
    for bucket, indexes in blocks.items():
        side_listings = [next(listings) for _ in sides]
        width = grid.buckets if bucket is None else grid.group
        tasks = min(width, 1 + sum(index.size for index in itertools.chain(*indexes)) // wanted)
        edges = itertools.pairwise(width * number // tasks for number in range(tasks + 1))
        spans += [
            _BucketRange(grid, side_listings, bucket, range(*edge), cell_bytes, rows)
            for edge in edges
        ]
    return spans


@dataclass(frozen=True)
class _CellPlanner:
    sides: Sequence[tuple[pa.Schema, Hasher | None, Order | None]]

    def plan(self, span: _BucketRange, task: Task) -> tuple[_BucketRange, list[Cell]]:
        entries = [pieces_in(listing, span.columns, task) for listing in span.listings]
        cells = [
            (cell // span.grid.cuts, finer)
            for column, *sides in zip(span.columns, *entries, strict=True)
            for cell, pieces in self._cells(span, column, sides, task)
            for finer in self._cut_again(span, pieces, task)
        ]
        lists = iter(spill.write_lists(task, [pieces for _, sides in cells for pieces in sides]))
        return span, [
            Cell(
                slot,
                tuple(
                    SpillRange.whole(schema, next(lists), pieces, order=order)
                    for pieces, (schema, _, order) in zip(sides, self.sides, strict=True)
                ),
            )
            for slot, sides in cells
        ]

    def _cells(
        self, span: _BucketRange, column: int, sides: list[Pieces], task: Task
    ) -> list[tuple[int, list[Pieces]]]:
        grid = span.grid
        if span.of_bucket is not None or grid.group == 1:
            cell = (span.of_bucket or 0) * grid.group + column
            return [(cell, sides)] if any(map(len, sides)) else []
        pairs = zip(sides, self.sides, strict=True)
        divided = [
            scatter.divide(_by_cell(grid, pieces, side[0], task), task) for pieces, side in pairs
        ]
        return [(column * grid.group + cell, finer) for cell, finer in _lined_up(divided)]

    def _cut_again(self, span: _BucketRange, sides: list[Pieces], task: Task) -> list[list[Pieces]]:
        grid = span.grid
        load = sum(load_of(spill.size_of(pieces), spill.rows_in(pieces)) for pieces in sides)
        if load <= 2 * span.cell_bytes or self.sides[0][1] is None:
            return [sides]
        parts = min(-(-load // span.cell_bytes), (1 << 32) // grid.cuts - 1)

        def routed(pieces: Pieces, schema: pa.Schema, hasher: Any) -> scatter.Routed:
            for rows in spill.read_pieces(task, pieces, schema):
                yield rows, _cut_of(hasher(rows), grid.cuts * parts) % np.uint64(parts)

        pairs = zip(sides, self.sides, strict=True)
        divided = [scatter.divide(routed(pieces, *side[:2]), task) for pieces, side in pairs]
        return [finer for _, finer in _lined_up(divided)]


def _lined_up(sides: Sequence[dict[int, Pieces]]) -> list[tuple[int, list[Pieces]]]:
    numbers = sorted(set().union(*sides))
    return [(number, [side.get(number, NO_PIECES) for side in sides]) for number in numbers]


def _collect_cells(
    then: Callable[[ShuffleOutput], list[PartitionSpec]],
    planned: Sequence[tuple[_BucketRange, list[Cell]]],
) -> list[PartitionSpec]:
    span, cells = planned[0][0], [cell for _, task_cells in planned for cell in task_cells]
    arrived = sum(side.rows for cell in cells for side in cell.sides)
    if arrived != span.rows_in_all:
        raise StorageError(
            f"spill files are damaged: they list {arrived:,} of {span.rows_in_all:,} rows. "
            "Run again."
        )
    return then(ShuffleOutput(span.grid.slots, cells))
