"""What a plan is made of once its steps are expanded, and how each part becomes stages.

Four operators move rows: `Map`, `Repartition`, `MapPartitions` and `Broadcast`. The others say
where they branch or meet.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from recordmill.engine.compute.batch import ENCODED, Batch, Stream
from recordmill.engine.physical.plan import Operator, PhysicalNode, Properties
from recordmill.engine.runtime.partition import (
    BroadcastFile,
    Partition,
    PartitionFunction,
    PartitionMap,
)
from recordmill.engine.runtime.partition_spec import (
    FusedMap,
    Operation,
    PartitionSpec,
)
from recordmill.engine.runtime.stages import Deferred, Stages, barrier
from recordmill.engine.runtime.task import Task, TaskContext
from recordmill.engine.shuffle.in_place import spill_partition
from recordmill.engine.shuffle.ordering import Order
from recordmill.engine.shuffle.partitioning import Partitioning, ShuffleRequest
from recordmill.engine.shuffle.sharding import Sharding

_bind = functools.partial


@dataclass(frozen=True)
class Map(Operator):
    """A stream of batches to a stream of batches, fused with its neighbours.

    A second input is the `Broadcast` that it waits for.
    """

    operation: Operation
    batch_bytes: int = 0
    """Its batches are first joined up to this size."""
    reads_ahead: bool = True
    sees_every_row: bool = False
    """What it counts must cover its whole input, even if no later step wants the rows."""
    fixed_batches: bool = False
    """Its result may depend on where batches end, so no later step may move those ends."""
    holds_gil: bool = False
    """It loops in Python, so threads would not speed it up. It must treat each batch by itself,
    because its batches may go to different worker processes."""
    batch_rows: int = 0
    """Its batches are cut to at most this many rows."""
    uses_replicas: bool = False
    """Processes of its own do its work, which a process's tasks share. It may not repeat."""
    is_costly: bool = False
    by_split: bool = False
    """It runs on each split by itself, so that a file's result does not depend on other files."""

    def __str__(self) -> str:
        return "map"

    def properties(self, inputs: Sequence[Properties]) -> Properties:
        return Properties(from_files=inputs[0].from_files, sharded=inputs[0].sharded)

    def lower(self, node: PhysicalNode, inputs: Sequence[Deferred], stages: Stages) -> Deferred:
        stages.holds_gil |= self.holds_gil
        fused = FusedMap(
            node.label,
            self.operation,
            self.batch_bytes,
            self.reads_ahead,
            self.holds_gil,
            self.batch_rows,
            self.uses_replicas,
        )
        then = PartitionSpec.then_each if self.by_split else PartitionSpec.then
        return after(*inputs).each(_bind(then, fused=fused))


def after(specs: Deferred, *awaited: Deferred) -> Deferred:
    """The same items, once the others are complete."""
    return barrier(_first, specs, *awaited) if awaited else specs


def _first(items: Sequence[Any], *_: Any) -> Sequence[Any]:
    return items


@dataclass(frozen=True)
class Repartition(Operator):
    """The same rows in other partitions. Those of several inputs line up."""

    to: Partitioning
    encoder: FusedMap | None = None

    def __str__(self) -> str:
        encoded = f", encoded for {self.encoder.label}" if self.encoder else ""
        return f"{'exchange' if self.to.exchanges else 'regroup'} {self.to}{encoded}"

    def properties(self, inputs: Sequence[Properties]) -> Properties:
        return Properties(
            materialized=self.to.materializes,
            sharded=isinstance(self.to, Sharding),
            encoded=bool(self.encoder) or inputs[0].encoded,
            partitioning=self.to if len(inputs) == 1 else None,
        )

    def lower(self, node: PhysicalNode, inputs: Sequence[Deferred], stages: Stages) -> Deferred:
        schemas = [ENCODED if input.properties.encoded else input.schema for input in node.inputs]
        size = sum(input.size for input in node.inputs)
        return self.to.arrange(
            ShuffleRequest(
                stages,
                node.label,
                inputs,
                schemas,
                size,
                node.partition_bytes,
                self.encoder,
                node.schema,
            )
        )


@dataclass(frozen=True)
class MapPartitions(Operator):
    """One function over the same partition of each of its `sides`.

    The planner brings several sides together in one `Repartition`. An input after the sides is the
    `Broadcast` that it waits for.
    """

    function: PartitionFunction
    sides: int
    needs: Partitioning | None
    order: Order | None
    holds_gil: bool = False
    reads: tuple[str, ...] = ()
    """If it needs only some columns of its one side: those."""

    def __str__(self) -> str:
        return "map each partition" + (", sorted" if self.order else "")

    def properties(self, inputs: Sequence[Properties]) -> Properties:
        return Properties()

    def lower(self, node: PhysicalNode, inputs: Sequence[Deferred], stages: Stages) -> Deferred:
        stages.holds_gil |= self.holds_gil
        apply = _bind(_applied, node.label, self.function, self.sides, self.order, self.holds_gil)
        specs = after(*inputs)
        if self.reads and node.inputs[0].properties.columnar:
            specs = specs.each(_bind(PartitionSpec.narrowed, columns=self.reads))
        return specs.each(apply)


def _applied(
    label: str,
    function: PartitionFunction,
    sides: int,
    order: Order | None,
    holds_gil: bool,
    spec: PartitionSpec,
) -> PartitionSpec:
    specs: Any = spec.inputs if sides > 1 else (spec,)
    return PartitionSpec(spec.index, (PartitionMap(label, function, specs, order, holds_gil),))


@dataclass(frozen=True)
class Broadcast(Operator):
    """One task writes a small file from all the rows. Each worker process loads it once."""

    file: BroadcastFile
    write: Callable[[Partition, TaskContext, str], None]

    def __str__(self) -> str:
        return "broadcast the result"

    def properties(self, inputs: Sequence[Properties]) -> Properties:
        return Properties(materialized=True)

    def lower(self, node: PhysicalNode, inputs: Sequence[Deferred], stages: Stages) -> Deferred:
        return stages.run(inputs[0], node.label, _bind(_write_file, self.write, self.file.name))


def _write_file(write: Callable[..., None], name: str, spec: PartitionSpec, task: Task) -> None:
    write(Partition(spec, task), task.context(), task.staging_area.file(name))


@dataclass(frozen=True)
class Spill(Operator):
    """The same partitions materialized, so that the maps above run once."""

    keeps_files: bool = False
    parts: int = 0
    """If the rows are tagged, how many tags there are. Each is then read by a `Part`."""
    encoder: FusedMap | None = None

    def __str__(self) -> str:
        how = f", encoded for {self.encoder.label}" if self.encoder else ""
        return ("spill each part by itself" if self.parts else "spill") + how

    def properties(self, inputs: Sequence[Properties]) -> Properties:
        return Properties(
            materialized=True,
            from_files=self.keeps_files and inputs[0].from_files,
            sharded=inputs[0].sharded,
            encoded=bool(self.encoder),
            apart=bool(self.parts),
        )

    def lower(self, node: PhysicalNode, inputs: Sequence[Deferred], stages: Stages) -> Deferred:
        schema = ENCODED if self.encoder else node.schema
        spill = _bind(
            spill_partition, schema=schema, parts=self.parts, keeps_files=self.keeps_files
        )
        specs = inputs[0].each(_bind(PartitionSpec.then, fused=self.encoder))
        if self.parts:
            return stages.run(specs, node.label, spill)
        return stages.run(specs, node.label, spill, bypass=_pipelined).each(operator.itemgetter(0))


def _pipelined(spec: PartitionSpec) -> list[PartitionSpec]:
    return [dataclasses.replace(spec, pipelined=True)]


@dataclass(frozen=True)
class Part(Operator):
    """The rows whose tag is `number`, of `count` tags."""

    number: int
    count: int

    def __str__(self) -> str:
        return f"part {self.number + 1} of {self.count}"

    def properties(self, inputs: Sequence[Properties]) -> Properties:
        return dataclasses.replace(inputs[0], apart=False)

    def lower(self, node: PhysicalNode, inputs: Sequence[Deferred], stages: Stages) -> Deferred:
        if node.inputs[0].properties.apart:
            return inputs[0].each(operator.itemgetter(self.number))
        keep = FusedMap(node.label, _bind(_keep_tag, self.number))
        return inputs[0].each(_bind(PartitionSpec.then, fused=keep))


def _keep_tag(number: int, stream: Stream, _: TaskContext) -> Stream:
    return (rows.keep(tags == number) for rows, tags in map(Batch.untagged, stream))


@dataclass(frozen=True)
class Union(Operator):
    """The partitions of each input in turn."""

    def __str__(self) -> str:
        return "union"

    def properties(self, inputs: Sequence[Properties]) -> Properties:
        return Properties(from_files=all(input.from_files for input in inputs))

    def lower(self, node: PhysicalNode, inputs: Sequence[Deferred], stages: Stages) -> Deferred:
        return barrier(_renumbered, *inputs)


def _renumbered(*inputs: Sequence[PartitionSpec]) -> Iterator[PartitionSpec]:
    for index, spec in enumerate(itertools.chain(*inputs)):
        yield dataclasses.replace(spec, index=index, shard_lengths=())
