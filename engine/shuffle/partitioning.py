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

from recordmill import resources
from recordmill.engine.compute.batch import ENCODED, Batch
from recordmill.engine.runtime.partition_spec import (
    FusedMap,
    PartitionSpec,
    pack,
    partition_of,
    partitions_of,
    side_by_side,
)
from recordmill.engine.runtime.stages import Deferred, Stages, barrier
from recordmill.engine.runtime.task import Task
from recordmill.engine.shuffle import buckets
from recordmill.engine.shuffle.buckets import Grid, ScatterInput, ShuffleInput, ShuffleOutput
from recordmill.engine.shuffle.in_place import spill_runs
from recordmill.engine.shuffle.ordering import ByIds
from recordmill.engine.shuffle.spilled import SpillRange, cut, spilled_in
from recordmill.errors import DataError
from recordmill.randomness import Hashes

if TYPE_CHECKING:
    # It loads DuckDB, which a plain conversion should not wait for.
    from recordmill.engine.compute.keys import Key

_MOST_MERGED = 16


@dataclass(frozen=True)
class ShuffleRequest:
    """The inputs of a `Repartition`, as `Partitioning.arrange` is given them."""

    stages: Stages
    label: str
    inputs: Sequence[Deferred]
    schemas: Sequence[pa.Schema]
    size: int
    """A rough size in bytes. It shapes the exchange, never which rows there are."""
    partition_bytes: int
    encoder: FusedMap | None
    written: pa.Schema
    """The first input's columns, even if its rows are already encoded."""

    @property
    def crossing(self) -> pa.Schema:
        """The schema of the first input's rows in the spill files."""
        return ENCODED if self.encoder else self.schemas[0]

    @property
    def cells(self) -> int:
        return buckets.bucket_count(self.size)

    def exchange(
        self,
        sides: Sequence[ShuffleInput],
        then: Callable[[ShuffleOutput], list[PartitionSpec]],
        cells: int = 0,
    ) -> Deferred:
        return buckets.exchange(self.stages, self.label, sides, then, cells or self.cells)


@dataclass(frozen=True)
class Partitioning:
    """How rows should lie in partitions, and the stages that bring them there.

    A step names the one that it needs, and the planner adds a `Repartition` wherever the input
    does not already have an equal one. The class attributes tell the planner what that costs.
    """

    exchanges: ClassVar[bool] = False
    """Whether rows are scattered. If not, only what tasks are given changes."""
    materializes: ClassVar[bool] = True
    """Whether the new partitions are spilled."""
    can_encode: ClassVar[bool] = False
    """Whether rows may be encoded on their way."""
    streamed_inputs: ClassVar[int] = 0
    """How many leading inputs need no spill, even if `needs_materialized`."""

    @property
    def needs_materialized(self) -> bool:
        """Whether its inputs must be spilled first."""
        return False

    def arrange(self, request: ShuffleRequest) -> Deferred:
        """The new partitions. For several inputs they are `side_by_side`."""
        raise NotImplementedError


@dataclass(frozen=True)
class SinglePartition(Partitioning):
    """All rows in one partition."""

    stops_early: bool = False
    """Its reader may leave rows unread, so they are computed only as it asks for them."""

    materializes = False

    def __str__(self) -> str:
        return "into one partition" + (", read only as far as needed" if self.stops_early else "")

    @property
    def needs_materialized(self) -> bool:
        # Otherwise one task would do all the work above.
        return not self.stops_early

    def arrange(self, request: ShuffleRequest) -> Deferred:
        return barrier(_as_one, *request.inputs)


def _as_one(*inputs: Sequence[PartitionSpec]) -> list[PartitionSpec]:
    return side_by_side(*([PartitionSpec(0, tuple(specs))] for specs in inputs))


@dataclass(frozen=True)
class Rebalancing(Partitioning):
    """The same order, in partitions of near-equal size."""

    def __str__(self) -> str:
        return "into equal partitions"

    def arrange(self, request: ShuffleRequest) -> Deferred:
        # Arrow's columns take about twice the room of the text that they came from.
        size = 2 * request.partition_bytes
        spill = functools.partial(_spill_runs, request.schemas[0], size)
        runs = request.stages.run(request.inputs[0], request.label, spill)
        return barrier(functools.partial(balanced, size), runs)


def _spill_runs(schema: pa.Schema, size: int, spec: PartitionSpec, task: Task) -> list[SpillRange]:
    return spill_runs(spec.read(task), task, schema, size)


def balanced(size: int, runs: Sequence[Sequence[SpillRange]], *_: Any) -> list[PartitionSpec]:
    return partitions_of(itertools.chain(*runs), size)


@dataclass(frozen=True)
class Merging(Partitioning):
    """The same order, in fewer partitions if there are many. No row moves."""

    materializes = False

    def __str__(self) -> str:
        return "into fewer partitions"

    def arrange(self, request: ShuffleRequest) -> Deferred:
        return barrier(_merged, *request.inputs)


def _merged(specs: Sequence[PartitionSpec]) -> list[PartitionSpec]:
    step = max(1, min(len(specs) // resources.sizes().fewest_merged, _MOST_MERGED))
    starts = enumerate(range(0, len(specs), step))
    return [PartitionSpec(index, tuple(specs[start : start + step])) for index, start in starts]


@dataclass(frozen=True)
class NonEmpty(Partitioning):
    """The same partitions, less those that have no row. No row moves."""

    materializes = False

    def __str__(self) -> str:
        return "without empty partitions"

    @property
    def needs_materialized(self) -> bool:
        return True

    def arrange(self, request: ShuffleRequest) -> Deferred:
        return barrier(_non_empty, *request.inputs)


def _non_empty(specs: Sequence[PartitionSpec]) -> list[PartitionSpec]:
    kept = [spec for spec in specs if spec.rows != 0] or specs[:1]
    return [dataclasses.replace(spec, index=index) for index, spec in enumerate(kept)]


@dataclass(frozen=True)
class RowNumbering(Partitioning):
    """The same partitions, each knowing the number of its first row."""

    rereads: bool = False
    """Count by reading the input twice, where most of it would be spilled for nothing."""

    materializes = False

    def __str__(self) -> str:
        return "by counting each partition's rows"

    @property
    def needs_materialized(self) -> bool:
        return not self.rereads

    def arrange(self, request: ShuffleRequest) -> Deferred:
        (specs,) = request.inputs
        if self.rereads:
            counted = request.stages.run(specs, request.label, _counted, passes_on=True)
            return barrier(_numbered, counted)
        return barrier(_numbered, specs.each(_with_known_count))


def _counted(spec: PartitionSpec, task: Task) -> tuple[PartitionSpec, int]:
    return spec, spec.count(task)


def _with_known_count(spec: PartitionSpec) -> tuple[PartitionSpec, int | None]:
    return spec, spec.rows


def _numbered(counted: Sequence[tuple[PartitionSpec, int]]) -> list[PartitionSpec]:
    firsts = itertools.accumulate((rows for _, rows in counted), initial=0)
    pairs = zip(counted, firsts, strict=False)
    return [dataclasses.replace(spec, first_row=first) for (spec, _), first in pairs]


@dataclass(frozen=True)
class ZipPartitioning(Partitioning):
    """Inputs of equal length, cut at the same row numbers."""

    needs_materialized = True

    def __str__(self) -> str:
        return "at the same row numbers"

    def arrange(self, request: ShuffleRequest) -> Deferred:
        return barrier(functools.partial(_cut_alike, request.label), *request.inputs)


def _cut_alike(label: str, *inputs: Sequence[PartitionSpec]) -> list[PartitionSpec]:
    ends = [list(itertools.accumulate(spec.rows or 0 for spec in specs)) for specs in inputs]
    if len({input_ends[-1] for input_ends in ends}) > 1:
        counts = " and ".join(f"{input_ends[-1]:,}" for input_ends in ends)
        raise DataError(
            f"step '{label}' pairs rows by position, but its inputs have {counts} rows."
        )
    # The input with the most partitions is the bulkiest, so its cuts suit all.
    cuts = max(ends, key=len)
    sides = (cut(spilled_in(specs), cuts) for specs in inputs)
    return side_by_side(
        *([PartitionSpec(n, tuple(ranges)) for n, ranges in enumerate(side)] for side in sides)
    )


@dataclass(frozen=True)
class HashPartitioning(Partitioning):
    """Rows with equal keys, of all inputs, in one partition and in their input order."""

    key: Key | None = None
    """With no key, the rows' ids must be hashes of one, and partitions are ranges of them."""
    others: tuple[Key, ...] = ()
    """The keys of the further inputs, where those have other names."""

    exchanges = True

    def __str__(self) -> str:
        return f"by hash of {self.key or 'the key'}"

    def arrange(self, request: ShuffleRequest) -> Deferred:
        to_scatter = functools.partial(ScatterInput, grid=Grid(cuts=request.cells))
        hashers = itertools.chain(
            [self._hashes], (key.hashes for key in self.others), itertools.repeat(self._hashes)
        )
        sides = [
            ShuffleInput(specs.each(to_scatter), schema, hasher)
            for specs, schema, hasher in zip(request.inputs, request.schemas, hashers, strict=False)
        ]
        return request.exchange(sides, functools.partial(packed_cells, len(sides)))

    def _hashes(self, rows: Batch) -> Hashes:
        return self.key.hashes(rows) if self.key else rows.ids


def packed_cells(sides: int, shuffled: ShuffleOutput) -> list[PartitionSpec]:
    groups = pack(
        shuffled.cells,
        lambda cell: sum(side.size for side in cell.sides),
        resources.sizes().hashed_partition,
    )
    return side_by_side(
        *(
            [
                PartitionSpec(n, tuple(cell.sides[side] for cell in cells))
                for n, cells in enumerate(groups)
            ]
            for side in range(sides)
        )
    )


@dataclass(frozen=True)
class RandomPartitioning(Partitioning):
    """A shuffle. The order follows from the ids and the seed, whatever the partitions."""

    seed: int

    exchanges = True
    can_encode = True

    def __str__(self) -> str:
        return "at random"

    def arrange(self, request: ShuffleRequest) -> Deferred:
        to_scatter = functools.partial(ScatterInput, grid=Grid(cuts=request.cells))
        order = ByIds(self.seed)
        side = ShuffleInput(
            request.inputs[0].each(to_scatter),
            request.crossing,
            order.hashes,
            request.encoder,
            order,
        )
        return request.exchange([side], cell_by_cell)


def cell_by_cell(shuffled: ShuffleOutput) -> list[PartitionSpec]:
    return [PartitionSpec(n, cell.sides) for n, cell in enumerate(shuffled.cells)] or [
        PartitionSpec(0, ())
    ]


@dataclass(frozen=True)
class PositionPartitioning(Partitioning):
    """The first input stays. The second's ids are positions in it, to which its rows go."""

    exchanges = True
    materializes = False

    def __str__(self) -> str:
        return "back to the partitions that they are about"

    def arrange(self, request: ShuffleRequest) -> Deferred:
        side = ShuffleInput(barrier(_addressed, *request.inputs), request.schemas[1])
        return barrier(side_by_side, request.inputs[0], request.exchange([side], _slots))


def _addressed(
    staying: Sequence[PartitionSpec], moving: Sequence[PartitionSpec]
) -> list[ScatterInput]:
    return [ScatterInput(spec, Grid(slots=len(staying)), _slot_of_position) for spec in moving]


def _slot_of_position(rows: Batch, *_: Any) -> Hashes:
    return np.asarray(partition_of(rows.ids))


def _slots(shuffled: ShuffleOutput) -> list[PartitionSpec]:
    return [PartitionSpec(slot, tuple(inputs)) for slot, inputs in enumerate(shuffled.by_slot())]
