"""A total order: partitions that are rising ranges of a sort key, each sorted as it is read."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from recordmill import resources
from recordmill.engine.compute.batch import Batch
from recordmill.engine.runtime.partition_spec import MAX_TASKS, PartitionSpec
from recordmill.engine.runtime.stages import Deferred, barrier
from recordmill.engine.runtime.task import Task
from recordmill.engine.shuffle import ranges
from recordmill.engine.shuffle.buckets import Grid, ScatterInput, ShuffleInput
from recordmill.engine.shuffle.ordering import Order, load_of
from recordmill.engine.shuffle.partitioning import Partitioning, ShuffleRequest, cell_by_cell
from recordmill.io_connectors import storage
from recordmill.randomness import Hashes

# Any bytes will do for an edge, and a key can be a whole document.
_EDGE_BYTES = 256
_PARTITIONS_PER_HEAD = 32


@dataclass(frozen=True)
class RangePartitioning(Partitioning):
    """A row's place is part of its key, so a value that most rows have is spread as well."""

    order: Order
    sampled_columns: tuple[str, ...] = ()
    """If the input is columnar: those of the order, which are then read twice and not spilled."""

    exchanges = True

    @property
    def needs_materialized(self) -> bool:
        return not self.sampled_columns

    def __str__(self) -> str:
        return f"by sampled ranges of {self.order}"

    def arrange(self, request: ShuffleRequest) -> Deferred:
        (specs,) = request.inputs
        sized = specs.each(_with_size)
        if self.sampled_columns:
            heads = request.stages.run(barrier(_some, specs), request.label, _head_size)
            sized = barrier(functools.partial(_narrowed, self.sampled_columns), specs, heads)
        samples = request.stages.run(
            sized, request.label, functools.partial(self._sample, request.size)
        )
        file = request.stages.staging_area.file(f"{samples.stage}-edges")
        to_scatter = barrier(functools.partial(self._choose_edges, file), specs, samples)
        side = ShuffleInput(to_scatter, request.schemas[0], order=self.order)
        return request.exchange([side], cell_by_cell)

    def _sample(self, size: int, item: tuple[PartitionSpec, int], task: Task) -> ranges.KeySample:
        spec, held_bytes = item
        rows = spec.count(task)
        load = load_of(held_bytes, rows)
        count = min(_range_count(4 * load), 1 + load * MAX_TASKS // max(size, 1))
        sampled = ranges.sampled(spec.read(task), spec.first_position, rows, count)
        keys = [pc.binary_slice(self.order.keys(*pair), 0, _EDGE_BYTES) for pair in sampled]
        return ranges.KeySample(pa.concat_arrays([pa.array([], ranges.KEYS), *keys]), load)

    def _choose_edges(
        self, file: str, specs: Sequence[PartitionSpec], samples: Sequence[ranges.KeySample]
    ) -> list[ScatterInput]:
        edges = ranges.edges_of(samples, _range_count(sum(sample.size for sample in samples)))
        storage.write_bytes(file, pickle.dumps(edges))
        grid, slot_of = Grid(slots=len(edges) + 1), functools.partial(self._range_of, file)
        return [ScatterInput(spec, grid, slot_of, spec.first_position) for spec in specs]

    def _range_of(self, file: str, rows: Batch, positions: Hashes, task: Task) -> Hashes:
        edges = task.staging_area.once(file, lambda: pickle.loads(storage.read_bytes(file)))
        return ranges.range_of(self.order.keys(rows, positions), edges)


def _with_size(spec: PartitionSpec) -> tuple[PartitionSpec, int]:
    return spec, spec.size


def _some(specs: Sequence[PartitionSpec]) -> Sequence[PartitionSpec]:
    return specs[::_PARTITIONS_PER_HEAD]


def _head_size(spec: PartitionSpec, task: Task) -> tuple[int, int]:
    """The bytes and rows of its first batch. Stored sizes say little of what rows take."""
    rows = next(spec.read(task), None)
    return (rows.nbytes + rows.ids.nbytes, rows.size) if rows else (0, 0)


def _narrowed(
    columns: Sequence[str], specs: Sequence[PartitionSpec], heads: Sequence[tuple[int, int]]
) -> list[tuple[PartitionSpec, int]]:
    size, rows = map(sum, zip(*heads, strict=True))
    return [
        (spec.narrowed(columns), max(spec.size, (spec.rows or 0) * size // max(rows, 1)))
        for spec in specs
    ]


def _range_count(load: int) -> int:
    return min(1 + load // resources.sizes().cell, MAX_TASKS)
