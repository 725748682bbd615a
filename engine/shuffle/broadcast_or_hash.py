"""Bringing each row together with those of a second input that have its key."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Sequence
from dataclasses import dataclass

from recordmill import resources
from recordmill.engine.compute.batch import Stream
from recordmill.engine.compute.keys import Key
from recordmill.engine.runtime.partition_spec import PartitionSpec, side_by_side
from recordmill.engine.runtime.stages import Deferred, barrier
from recordmill.engine.runtime.task import Task
from recordmill.engine.shuffle import buckets
from recordmill.engine.shuffle.buckets import Grid, ScatterInput, ShuffleInput
from recordmill.engine.shuffle.ordering import load_of
from recordmill.engine.shuffle.partitioning import Partitioning, ShuffleRequest, packed_cells
from recordmill.engine.shuffle.spilled import spilled_in
from recordmill.io_connectors import storage


@dataclass(frozen=True)
class BroadcastOrHash(Partitioning):
    """If the second input measures small, every partition of the first gets all of it.

    The first then stays where it is. Otherwise both go by the hashes of their keys.
    """

    left: Key
    right: Key

    exchanges = True
    materializes = False
    needs_materialized = True
    streamed_inputs = 1

    def __str__(self) -> str:
        return (
            f"by hash of {self.left}, unless what is looked up measures under "
            f"{resources.sizes().broadcast >> 20} MiB and is broadcast"
        )

    def arrange(self, request: ShuffleRequest) -> Deferred:
        sides = [
            ShuffleInput(
                barrier(functools.partial(_scatter_inputs, n, request.size), *request.inputs),
                schema,
                key.hashes,
            )
            for n, (schema, key) in enumerate(
                zip(request.schemas, (self.left, self.right), strict=True)
            )
        ]
        hashed = request.exchange(sides, functools.partial(packed_cells, 2))
        file = request.stages.staging_area.file(f"lookup-{len(request.stages.all)}")
        return barrier(functools.partial(_paired, file), *request.inputs, hashed)


def _is_small(specs: Sequence[PartitionSpec]) -> bool:
    return sum(load_of(spec.size, spec.rows or 0) for spec in specs) <= resources.sizes().broadcast


def _scatter_inputs(side: int, size: int, *inputs: Sequence[PartitionSpec]) -> list[ScatterInput]:
    # The Beam graph is fixed before any size is known, so an unwanted exchange runs with no rows.
    if _is_small(inputs[1]):
        return [ScatterInput(PartitionSpec(0, ()), Grid())]
    grid = Grid(cuts=buckets.bucket_count(size))
    return [ScatterInput(spec, grid) for spec in inputs[side]]


def _paired(
    file: str,
    left: Sequence[PartitionSpec],
    right: Sequence[PartitionSpec],
    hashed: Sequence[PartitionSpec],
) -> Sequence[PartitionSpec]:
    if not _is_small(right):
        return hashed
    whole = PartitionSpec(0, tuple(spilled_in(right)))
    storage.write_bytes(file, pickle.dumps(whole))
    everywhere = PartitionSpec(0, (_Stored(file, whole.size, whole.rows),), broadcast_as=file)
    return side_by_side(left, [everywhere] * len(left))


@dataclass(frozen=True)
class _Stored:
    """A partition whose list of inputs is in a file, since every task gets it."""

    file: str
    size: int
    rows: int | None

    materialized = True

    def read(self, task: Task) -> Stream:
        spec: PartitionSpec = pickle.loads(storage.read_bytes(self.file))
        return spec.read(task)
