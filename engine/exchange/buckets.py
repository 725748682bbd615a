"""Moving rows to cells: scatter into coarse buckets, then plan each bucket from what it measures.

A barrier sees a list of files. The pieces are listed in those files' footers, and only the task
that plans a bucket reads its entries.
"""

from __future__ import annotations

import functools
import itertools
import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from recordmill.engine.exchange import scatter, spill
from recordmill.engine.exchange.ordering import Order, load_of
from recordmill.engine.exchange.spill import NO_PIECES, PieceList, Pieces
from recordmill.engine.exchange.spilled import Spilled
from recordmill.engine.rows import TAG, Rows, with_places
from recordmill.engine.tasks.chunk import Chunk, Waiting
from recordmill.engine.tasks.stages import Items, Stages, barrier
from recordmill.engine.tasks.task import Task
from recordmill.errors import StorageError
from recordmill.io_connectors import storage
from recordmill.randomness import Hashes

# The most pieces in one file. With more cells than this, neighbours first travel together.
MAX_BUCKETS = 1024
# What a cell should take in memory. One of more than twice this is cut again.
CELL_BYTES = 56 << 20
_BYTES_PER_PLANNER = 128 << 20

Hasher = Callable[[Rows], Hashes]


def bucket_count(size: int) -> int:
    """A first guess at the cells for `size` bytes of input. Measured sizes correct it."""
    return max(1, min(size // (4 << 20), max(64, size // (24 << 20))))


@dataclass(frozen=True)
class Grid:
    """A row's slot is chosen for it. Each slot is cut into equal ranges of a hash."""

    slots: int = 1
    cuts: int = 1

    @property
    def group(self) -> int:
        return -(-self.slots * self.cuts // MAX_BUCKETS)

    @property
    def buckets(self) -> int:
        return -(-self.slots * self.cuts // self.group)


def _cut_of(hashes: Hashes, cuts: int) -> Hashes:
    return ((hashes >> np.uint64(32)) * np.uint64(cuts)) >> np.uint64(32)


@dataclass(frozen=True)
class Outgoing:
    """A chunk to scatter. `slot_of` is given a batch, its rows' places and the task."""

    chunk: Chunk
    grid: Grid
    slot_of: Callable[[Rows, Hashes, Task], Hashes] | None = None
    first_place: int = 0


@dataclass(frozen=True)
class Side:
    """One input of an exchange."""

    outgoing: Items
    schema: pa.Schema
    """Of the rows as they cross, encoded or not."""
    hasher: Hasher | None = None
    """Without one, a slot is never cut."""
    encoder: Waiting | None = None
    order: Order | None = None


@dataclass(frozen=True)
class Cell:
    slot: int
    sides: tuple[Spilled, ...]


@dataclass(frozen=True)
class Arrived:
    """The cells that have rows, in the order of their slots and hashes."""

    slots: int
    cells: list[Cell]

    def by_slot(self) -> list[list[Spilled]]:
        slots: list[list[Spilled]] = [[] for _ in range(self.slots)]
        for cell in self.cells:
            slots[cell.slot].append(cell.sides[0])
        return slots


def exchange(
    stages: Stages, label: str, sides: Sequence[Side], then: Callable[[Arrived], list[Chunk]]
) -> Items:
    """The chunks that `then` makes of the cells. The cells of all sides line up."""
    scattered = [
        stages.run(side.outgoing, label, functools.partial(_scatter, side.hasher, side.encoder))
        for side in sides
    ]
    listing = stages.workspace.file(f"{scattered[0].stage}-files")
    shares = barrier(functools.partial(_share_buckets, listing), *scattered)
    planner = _Planner(listing, [(side.schema, side.hasher, side.order) for side in sides])
    planned = stages.run(shares, label, planner.plan, passes_on=True)
    return barrier(functools.partial(_arrive, then), planned)


@dataclass(frozen=True)
class _Scattered:
    grid: Grid
    footers: list[PieceList]
    rows: int
    size: int


def _scatter(
    hasher: Hasher | None, encoder: Waiting | None, item: Outgoing, task: Task
) -> _Scattered:
    grid = item.grid

    def routed() -> Iterator[tuple[Rows, Hashes]]:
        for rows, places in with_places(item.chunk.read(task), item.first_place):
            cells = _cut_of(hasher(rows), grid.cuts) if hasher else np.zeros(rows.size, np.uint64)
            if item.slot_of:
                cells += item.slot_of(rows, places, task) * np.uint64(grid.cuts)
            if encoder:
                (rows,) = encoder.apply(iter([rows]), task)
            yield rows, cells

    footers, rows, size = [], 0, 0
    for listed, pieces in scatter.scatter(routed(), task, grid.buckets, grid.group):
        footers.append(listed)
        rows, size = rows + spill.rows_in(pieces), size + spill.size_of(pieces)
    return _Scattered(grid, footers, rows, size)


@dataclass(frozen=True)
class _Share:
    """The buckets that one task plans: one, or several where all are small."""

    grid: Grid
    buckets: range
    rows_in_all: int


def _share_buckets(listing: str, *sides: Sequence[_Scattered]) -> list[_Share]:
    footers = [[footer for result in side for footer in result.footers] for side in sides]
    storage.write_bytes(listing, pickle.dumps(footers))
    results = list(itertools.chain(*sides))
    grid, rows = results[0].grid, sum(result.rows for result in results)
    tasks = min(grid.buckets, 1 + sum(result.size for result in results) // _BYTES_PER_PLANNER)
    edges = (grid.buckets * number // tasks for number in range(tasks + 1))
    return [_Share(grid, range(start, stop), rows) for start, stop in itertools.pairwise(edges)]


@dataclass(frozen=True)
class _Planner:
    listing: str
    sides: Sequence[tuple[pa.Schema, Hasher | None, Order | None]]

    def plan(self, share: _Share, task: Task) -> tuple[_Share, list[Cell]]:
        files = pickle.loads(storage.read_bytes(self.listing))
        entries = [self._entries(footers, share.buckets, task) for footers in files]
        cells = [
            (cell // share.grid.cuts, finer)
            for column, bucket in enumerate(share.buckets)
            for cell, pieces in self._cells(
                share.grid, bucket, [e[:, column] for e in entries], task
            )
            for finer in self._cut_again(share.grid, pieces, task)
        ]
        lists = iter(spill.write_lists(task, [own for _, sides in cells for own in sides]))
        return share, [
            Cell(
                slot,
                tuple(
                    Spilled.whole(schema, next(lists), pieces, order=order)
                    for pieces, (schema, _, order) in zip(sides, self.sides, strict=True)
                ),
            )
            for slot, sides in cells
        ]

    def _entries(self, footers: Sequence[PieceList], buckets: range, task: Task) -> Pieces:
        """A row for each file, and a column for each bucket."""
        own = [footer.part(buckets.start, buckets.stop) for footer in footers]
        loaded = storage.in_parallel(lambda part: part.load(task), own, self.listing)
        return np.concatenate([NO_PIECES, *loaded]).reshape(-1, len(buckets))

    def _cells(
        self, grid: Grid, bucket: int, entries: Sequence[Pieces], task: Task
    ) -> list[tuple[int, list[Pieces]]]:
        sides = [own[own["rows"] > 0] for own in entries]
        if grid.group == 1:
            return [(bucket, sides)] if any(map(len, sides)) else []
        streams = (
            spill.read_pieces(task, pieces, schema.append(TAG))
            for pieces, (schema, _, _) in zip(sides, self.sides, strict=True)
        )
        return _lined_up([scatter.divide(map(Rows.untagged, rows), task) for rows in streams])

    def _cut_again(self, grid: Grid, sides: list[Pieces], task: Task) -> list[list[Pieces]]:
        load = sum(load_of(spill.size_of(own), spill.rows_in(own)) for own in sides)
        if load <= 2 * CELL_BYTES or self.sides[0][1] is None:
            return [sides]
        parts = min(-(-load // CELL_BYTES), (1 << 32) // grid.cuts - 1)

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
    then: Callable[[Arrived], list[Chunk]], planned: Sequence[tuple[_Share, list[Cell]]]
) -> list[Chunk]:
    share, cells = planned[0][0], [cell for _, own in planned for cell in own]
    arrived = sum(side.rows for cell in cells for side in cell.sides)
    if arrived != share.rows_in_all:
        raise StorageError(
            f"spill files are damaged: they list {arrived:,} of {share.rows_in_all:,} rows. "
            "Run again."
        )
    return then(Arrived(share.grid.slots, cells))
