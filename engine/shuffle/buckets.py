"""Moving rows to cells: scatter into coarse buckets, then plan each bucket from what it measures.

A barrier sees one index for each task, and only the task that plans a bucket reads its entries.
With many cells there is a second level, whose tasks each divide a portion of one bucket.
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
    """A row's slot is chosen for it. Each slot is cut into equal ranges of a hash."""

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
    """Without one, a slot is never cut."""
    encoder: FusedMap | None = None
    order: Order | None = None


@dataclass(frozen=True)
class Cell:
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
    shares = barrier(functools.partial(_share_buckets, *listing), *scattered)
    planner = _Planner([(side.schema, side.hasher, side.order) for side in sides])
    planned = stages.run(shares, label, planner.plan, passes_on=True)
    return barrier(functools.partial(_arrive, then), planned)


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
    sizes, rows = np.stack([one.sizes for one in indexes], axis=1), sum(one.rows for one in indexes)
    wanted = max(4 * resources.sizes().cell, int(sizes.sum()) // MAX_TASKS)
    portions = []
    for bucket, own in enumerate(sizes):
        starts = np.unique((np.cumsum(own) - own) // wanted, return_index=True)[1].tolist()
        edges = itertools.pairwise([*starts, len(own)])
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
class _Share:
    """The columns of some indexes that one task plans: one, or several where all are small."""

    grid: Grid
    listings: Sequence[PieceList]
    """One for each side."""
    of_bucket: int | None
    columns: range
    """Buckets or, in the indexes of one bucket, its cells."""
    cell_bytes: int
    rows_in_all: int


def _share_buckets(
    staging_area: StagingArea, name: str, *sides: Sequence[_Scattered]
) -> list[_Share]:
    grid = sides[0][0].grid
    blocks: dict[int | None, list[list[Index]]] = defaultdict(lambda: [[] for _ in sides])
    for number, side in enumerate(sides):
        for result in side:
            blocks[result.of_bucket][number].append(result.index)
    rows = sum(side[0].rows_in_all or sum(one.index.rows for one in side) for side in sides)
    size = sum(result.index.size for side in sides for result in side)
    cell_bytes = max(resources.sizes().cell, load_of(size, rows) // MAX_TASKS)
    wanted = max(_BYTES_PER_PLANNER, size // _MAX_PLANNERS)
    listings = iter(write_listing(staging_area, name, itertools.chain(*blocks.values())))
    shares = []
    for bucket, indexes in blocks.items():
        own = [next(listings) for _ in sides]
        width = grid.buckets if bucket is None else grid.group
        tasks = min(width, 1 + sum(one.size for one in itertools.chain(*indexes)) // wanted)
        edges = itertools.pairwise(width * number // tasks for number in range(tasks + 1))
        shares += [_Share(grid, own, bucket, range(*edge), cell_bytes, rows) for edge in edges]
    return shares


@dataclass(frozen=True)
class _Planner:
    sides: Sequence[tuple[pa.Schema, Hasher | None, Order | None]]

    def plan(self, share: _Share, task: Task) -> tuple[_Share, list[Cell]]:
        entries = [pieces_in(listing, share.columns, task) for listing in share.listings]
        cells = [
            (cell // share.grid.cuts, finer)
            for column, *sides in zip(share.columns, *entries, strict=True)
            for cell, pieces in self._cells(share, column, sides, task)
            for finer in self._cut_again(share, pieces, task)
        ]
        lists = iter(spill.write_lists(task, [own for _, sides in cells for own in sides]))
        return share, [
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
        self, share: _Share, column: int, sides: list[Pieces], task: Task
    ) -> list[tuple[int, list[Pieces]]]:
        grid = share.grid
        if share.of_bucket is not None or grid.group == 1:
            cell = (share.of_bucket or 0) * grid.group + column
            return [(cell, sides)] if any(map(len, sides)) else []
        pairs = zip(sides, self.sides, strict=True)
        divided = [scatter.divide(_by_cell(grid, own, side[0], task), task) for own, side in pairs]
        return [(column * grid.group + cell, finer) for cell, finer in _lined_up(divided)]

    def _cut_again(self, share: _Share, sides: list[Pieces], task: Task) -> list[list[Pieces]]:
        grid = share.grid
        load = sum(load_of(spill.size_of(own), spill.rows_in(own)) for own in sides)
        if load <= 2 * share.cell_bytes or self.sides[0][1] is None:
            return [sides]
        parts = min(-(-load // share.cell_bytes), (1 << 32) // grid.cuts - 1)

        def routed(pieces: Pieces, schema: pa.Schema, hasher: Any) -> scatter.Routed:
            for rows in spill.read_pieces(task, pieces, schema):
                yield rows, _cut_of(hasher(rows), grid.cuts * parts) % np.uint64(parts)

        pairs = zip(sides, self.sides, strict=True)
        divided = [scatter.divide(routed(pieces, *side[:2]), task) for pieces, side in pairs]
        return [finer for _, finer in _lined_up(divided)]


def _lined_up(sides: Sequence[dict[int, Pieces]]) -> list[tuple[int, list[Pieces]]]:
    numbers = sorted(set().union(*sides))
    return [(number, [side.get(number, NO_PIECES) for side in sides]) for number in numbers]


def _arrive(
    then: Callable[[ShuffleOutput], list[PartitionSpec]],
    planned: Sequence[tuple[_Share, list[Cell]]],
) -> list[PartitionSpec]:
    share, cells = planned[0][0], [cell for _, own in planned for cell in own]
    arrived = sum(side.rows for cell in cells for side in cell.sides)
    if arrived != share.rows_in_all:
        raise StorageError(
            f"spill files are damaged: they list {arrived:,} of {share.rows_in_all:,} rows. "
            "Run again."
        )
    return then(ShuffleOutput(share.grid.slots, cells))
