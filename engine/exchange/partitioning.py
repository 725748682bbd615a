"""The ways in which rows can lie in partitions, and how to get them there."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pyarrow as pa

from recordmill.engine.exchange import buckets
from recordmill.engine.exchange.buckets import Arrived, Grid, Outgoing, Side
from recordmill.engine.exchange.in_place import spill_runs
from recordmill.engine.exchange.ordering import ByIds
from recordmill.engine.exchange.spilled import Spilled, cut, spilled_in
from recordmill.engine.rows import ENCODED, Rows
from recordmill.engine.tasks.chunk import (
    Chunk,
    Waiting,
    chunks_of,
    pack,
    partition_of,
    side_by_side,
)
from recordmill.engine.tasks.stages import Items, Stages, barrier
from recordmill.engine.tasks.task import Task
from recordmill.errors import DataError
from recordmill.randomness import Hashes

if TYPE_CHECKING:
    # It loads DuckDB, which a plain conversion should not wait for.
    from recordmill.engine.keys import Key

# Small cells share a task, and then a file. Larger partitions would outgrow the CPU's cache.
_HASHED_BYTES = 8 << 20


@dataclass(frozen=True)
class Move:
    """What a partitioning is given to work with."""

    stages: Stages
    label: str
    inputs: Sequence[Items]
    schemas: Sequence[pa.Schema]
    size: int
    """A rough size in bytes. It shapes the exchange, never which rows there are."""
    chunk_bytes: int
    encoder: Waiting | None
    written: pa.Schema
    """The first input's columns, even if its rows are already encoded."""

    @property
    def crossing(self) -> pa.Schema:
        return ENCODED if self.encoder else self.schemas[0]

    @property
    def cells(self) -> int:
        return buckets.bucket_count(self.size)

    def exchange(
        self, sides: Sequence[Side], then: Callable[[Arrived], list[Chunk]], cells: int = 0
    ) -> Items:
        return buckets.exchange(self.stages, self.label, sides, then, cells or self.cells)


@dataclass(frozen=True)
class Partitioning:
    exchanges: ClassVar[bool] = False
    """Whether rows are scattered. If not, only what tasks are given changes."""
    leaves_at_rest: ClassVar[bool] = True
    can_encode: ClassVar[bool] = False
    """Whether rows may be encoded on their way."""
    streamed_inputs: ClassVar[int] = 0
    """So many of its first inputs are exempt from `needs_rest`."""

    @property
    def needs_rest(self) -> bool:
        """Whether its inputs must be spilled first."""
        return False

    def arrange(self, move: Move) -> Items:
        """The new chunks. For several inputs they are `side_by_side`."""
        raise NotImplementedError


@dataclass(frozen=True)
class Single(Partitioning):
    """All rows in one partition."""

    stops_early: bool = False
    """Its reader may leave rows unread, so they are computed only as it asks for them."""

    leaves_at_rest = False

    def __str__(self) -> str:
        return "into one partition" + (", read only as far as needed" if self.stops_early else "")

    @property
    def needs_rest(self) -> bool:
        # Otherwise one task would do all the work above.
        return not self.stops_early

    def arrange(self, move: Move) -> Items:
        return barrier(_as_one, *move.inputs)


def _as_one(*inputs: Sequence[Chunk]) -> list[Chunk]:
    return side_by_side(*([Chunk(0, tuple(chunks))] for chunks in inputs))


@dataclass(frozen=True)
class Balanced(Partitioning):
    """The same order, in partitions of near-equal size."""

    def __str__(self) -> str:
        return "into equal partitions"

    def arrange(self, move: Move) -> Items:
        # Arrow's columns take about twice the room of the text that they came from.
        size = 2 * move.chunk_bytes
        spill = functools.partial(_spill_runs, move.schemas[0], size)
        runs = move.stages.run(move.inputs[0], move.label, spill)
        return barrier(functools.partial(balanced, size), runs)


def _spill_runs(schema: pa.Schema, size: int, chunk: Chunk, task: Task) -> list[Spilled]:
    return spill_runs(chunk.read(task), task, schema, size)


def balanced(size: int, runs: Sequence[Sequence[Spilled]], *_: Any) -> list[Chunk]:
    return chunks_of(itertools.chain(*runs), size)


@dataclass(frozen=True)
class Numbered(Partitioning):
    """The same partitions, each knowing the number of its first row."""

    rereads: bool = False
    """Count by reading the input twice, where most of it would be spilled for nothing."""

    leaves_at_rest = False

    def __str__(self) -> str:
        return "by counting each partition's rows"

    @property
    def needs_rest(self) -> bool:
        return not self.rereads

    def arrange(self, move: Move) -> Items:
        (chunks,) = move.inputs
        if self.rereads:
            counted = move.stages.run(chunks, move.label, _counted, passes_on=True)
            return barrier(_numbered, counted)
        return barrier(_numbered, chunks.each(_with_known_count))


def _counted(chunk: Chunk, task: Task) -> tuple[Chunk, int]:
    return chunk, chunk.count(task)


def _with_known_count(chunk: Chunk) -> tuple[Chunk, int | None]:
    return chunk, chunk.rows


def _numbered(counted: Sequence[tuple[Chunk, int]]) -> list[Chunk]:
    firsts = itertools.accumulate((rows for _, rows in counted), initial=0)
    pairs = zip(counted, firsts, strict=False)
    return [dataclasses.replace(chunk, first_row=first) for (chunk, _), first in pairs]


@dataclass(frozen=True)
class SameRows(Partitioning):
    """Inputs of equal length, cut at the same row numbers."""

    needs_rest = True

    def __str__(self) -> str:
        return "at the same row numbers"

    def arrange(self, move: Move) -> Items:
        return barrier(functools.partial(_cut_alike, move.label), *move.inputs)


def _cut_alike(label: str, *inputs: Sequence[Chunk]) -> list[Chunk]:
    ends = [list(itertools.accumulate(chunk.rows or 0 for chunk in chunks)) for chunks in inputs]
    if len({own[-1] for own in ends}) > 1:
        counts = " and ".join(f"{own[-1]:,}" for own in ends)
        raise DataError(
            f"step '{label}' pairs rows by position, but its inputs have {counts} rows."
        )
    # The input with the most chunks is the bulkiest, so its cuts suit all.
    cuts = max(ends, key=len)
    sides = (cut(spilled_in(chunks), cuts) for chunks in inputs)
    return side_by_side(*([Chunk(n, tuple(own)) for n, own in enumerate(side)] for side in sides))


@dataclass(frozen=True)
class ByHash(Partitioning):
    """Rows with equal keys, of all inputs, in one partition and in their input order."""

    key: Key | None = None
    """With no key, the rows' ids must be hashes of one, and partitions are ranges of them."""

    exchanges = True

    def __str__(self) -> str:
        return f"by hash of {self.key or 'the key'}"

    def arrange(self, move: Move) -> Items:
        outgoing = functools.partial(Outgoing, grid=Grid(cuts=move.cells))
        pairs = zip(move.inputs, move.schemas, strict=True)
        sides = [Side(chunks.each(outgoing), schema, self._hashes) for chunks, schema in pairs]
        return move.exchange(sides, functools.partial(packed_cells, len(sides)))

    def _hashes(self, rows: Rows) -> Hashes:
        return self.key.hashes(rows) if self.key else rows.ids


def packed_cells(sides: int, arrived: Arrived) -> list[Chunk]:
    groups = pack(arrived.cells, lambda cell: sum(own.size for own in cell.sides), _HASHED_BYTES)
    return side_by_side(
        *(
            [Chunk(n, tuple(cell.sides[side] for cell in cells)) for n, cells in enumerate(groups)]
            for side in range(sides)
        )
    )


@dataclass(frozen=True)
class AtRandom(Partitioning):
    """A shuffle. The order follows from the ids and the seed, whatever the partitions."""

    seed: int

    exchanges = True
    can_encode = True

    def __str__(self) -> str:
        return "at random"

    def arrange(self, move: Move) -> Items:
        outgoing = functools.partial(Outgoing, grid=Grid(cuts=move.cells))
        order = ByIds(self.seed)
        side = Side(move.inputs[0].each(outgoing), move.crossing, order.hashes, move.encoder, order)
        return move.exchange([side], cell_by_cell)


def cell_by_cell(arrived: Arrived) -> list[Chunk]:
    return [Chunk(n, cell.sides) for n, cell in enumerate(arrived.cells)] or [Chunk(0, ())]


@dataclass(frozen=True)
class ToPlaces(Partitioning):
    """The first input stays. The second's ids are places in it, and each row goes to its place."""

    exchanges = True
    leaves_at_rest = False

    def __str__(self) -> str:
        return "back to the partitions that they are about"

    def arrange(self, move: Move) -> Items:
        side = Side(barrier(_addressed, *move.inputs), move.schemas[1])
        return barrier(side_by_side, move.inputs[0], move.exchange([side], _slots))


def _addressed(staying: Sequence[Chunk], moving: Sequence[Chunk]) -> list[Outgoing]:
    return [Outgoing(chunk, Grid(slots=len(staying)), _slot_of_place) for chunk in moving]


def _slot_of_place(rows: Rows, *_: Any) -> Hashes:
    return np.asarray(partition_of(rows.ids))


def _slots(arrived: Arrived) -> list[Chunk]:
    return [Chunk(slot, tuple(origins)) for slot, origins in enumerate(arrived.by_slot())]
