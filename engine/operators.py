"""What a plan is made of once its steps are expanded, and how each part becomes stages.

Four operators move rows: `Map`, `Repartition`, `MapPartitions` and `Broadcast`. The others say
where rows come from, where they branch or meet, and where they go.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from recordmill.contracts import Sink, Source, SourcePlan
from recordmill.engine.exchange.in_place import spill_chunk
from recordmill.engine.exchange.ordering import Order
from recordmill.engine.exchange.partitioning import Move, Partitioning
from recordmill.engine.exchange.sharding import Sharding
from recordmill.engine.lineage import Lineage
from recordmill.engine.relation import Operator, Properties, Relation
from recordmill.engine.row_names import RowNames
from recordmill.engine.rows import ENCODED, Rows, Stream
from recordmill.engine.tasks.chunk import Chunk, Operation, SourceOrigin, Waiting, chunks_of
from recordmill.engine.tasks.partition import Applied, Partition, PartitionFunction, SideFile
from recordmill.engine.tasks.stages import Items, Stages, barrier
from recordmill.engine.tasks.task import Scope, Task

_bind = functools.partial


@dataclass(frozen=True)
class Scan(Operator):
    source: Source
    plan: SourcePlan
    first_split: int
    wanted_bytes: int = 0
    skipped: frozenset[int] = frozenset()
    """These splits are not read. The others keep their numbers, and so their rows' ids."""

    def properties(self, inputs: Sequence[Properties]) -> Properties:
        return Properties(from_files=all(split.file for split in self.plan.splits))

    def lower(self, own: Relation, inputs: Sequence[Items], stages: Stages) -> Items:
        origins = (
            SourceOrigin(own.label, self.source, own.schema, split, ordinal, self.wanted_bytes)
            for ordinal, split in enumerate(self.plan.splits, self.first_split)
            if ordinal - self.first_split not in self.skipped
        )
        return Items(given=chunks_of(origins, own.chunk_bytes))


@dataclass(frozen=True)
class Received(Operator):
    """Rows that the user's own Beam steps have spilled."""

    chunks: Items

    def properties(self, inputs: Sequence[Properties]) -> Properties:
        return Properties(at_rest=True)

    def lower(self, own: Relation, inputs: Sequence[Items], stages: Stages) -> Items:
        return self.chunks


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

    def properties(self, inputs: Sequence[Properties]) -> Properties:
        return Properties(from_files=inputs[0].from_files, sharded=inputs[0].sharded)

    def lower(self, own: Relation, inputs: Sequence[Items], stages: Stages) -> Items:
        waiting = Waiting(own.label, self.operation, self.batch_bytes, self.reads_ahead)
        return _after(*inputs).each(_bind(Chunk.then, waiting=waiting))


def _after(chunks: Items, *awaited: Items) -> Items:
    return barrier(_first, chunks, *awaited) if awaited else chunks


def _first(items: Sequence[Any], *_: Any) -> Sequence[Any]:
    return items


@dataclass(frozen=True)
class Repartition(Operator):
    """The same rows in other partitions. Those of several inputs line up."""

    to: Partitioning
    encoder: Waiting | None = None

    def __str__(self) -> str:
        encoded = f", encoded for {self.encoder.label}" if self.encoder else ""
        return f"{'exchange' if self.to.exchanges else 'regroup'} {self.to}{encoded}"

    def properties(self, inputs: Sequence[Properties]) -> Properties:
        return Properties(
            at_rest=self.to.leaves_at_rest,
            sharded=isinstance(self.to, Sharding),
            encoded=bool(self.encoder) or inputs[0].encoded,
            partitioning=self.to if len(inputs) == 1 else None,
        )

    def lower(self, own: Relation, inputs: Sequence[Items], stages: Stages) -> Items:
        schemas = [ENCODED if one.properties.encoded else one.schema for one in own.inputs]
        size = sum(one.size for one in own.inputs)
        return self.to.arrange(
            Move(
                stages, own.label, inputs, schemas, size, own.chunk_bytes, self.encoder, own.schema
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

    def properties(self, inputs: Sequence[Properties]) -> Properties:
        return Properties()

    def lower(self, own: Relation, inputs: Sequence[Items], stages: Stages) -> Items:
        apply = _bind(_applied, own.label, self.function, self.sides, self.order)
        return _after(*inputs).each(apply)


def _applied(
    label: str, function: PartitionFunction, sides: int, order: Order | None, chunk: Chunk
) -> Chunk:
    chunks: Any = chunk.origins if sides > 1 else (chunk,)
    return Chunk(chunk.index, (Applied(label, function, chunks, order),))


@dataclass(frozen=True)
class Broadcast(Operator):
    """One task writes a small file from all the rows. Each worker process loads it once."""

    file: SideFile
    write: Callable[[Partition, Scope, str], None]

    def __str__(self) -> str:
        return "broadcast the result"

    def properties(self, inputs: Sequence[Properties]) -> Properties:
        return Properties(at_rest=True)

    def lower(self, own: Relation, inputs: Sequence[Items], stages: Stages) -> Items:
        return stages.run(inputs[0], own.label, _bind(_write_file, self.write, self.file.name))


def _write_file(write: Callable[..., None], name: str, chunk: Chunk, task: Task) -> None:
    write(Partition(chunk, task), task.scope(), task.workspace.file(name))


@dataclass(frozen=True)
class Spill(Operator):
    """The same partitions at rest, so that the maps above run once."""

    keeps_files: bool = False
    parts: int = 0
    """If the rows are tagged, how many tags there are. Each is then read by a `Part`."""
    encoder: Waiting | None = None

    def __str__(self) -> str:
        how = f", encoded for {self.encoder.label}" if self.encoder else ""
        return ("spill each part by itself" if self.parts else "spill") + how

    def properties(self, inputs: Sequence[Properties]) -> Properties:
        return Properties(
            at_rest=True,
            from_files=self.keeps_files and inputs[0].from_files,
            sharded=inputs[0].sharded,
            encoded=bool(self.encoder),
            apart=bool(self.parts),
        )

    def lower(self, own: Relation, inputs: Sequence[Items], stages: Stages) -> Items:
        schema = ENCODED if self.encoder else own.schema
        spill = _bind(spill_chunk, schema=schema, parts=self.parts, keeps_files=self.keeps_files)
        parts = stages.run(
            inputs[0].each(_bind(Chunk.then, waiting=self.encoder)), own.label, spill
        )
        return parts if self.parts else parts.each(operator.itemgetter(0))


@dataclass(frozen=True)
class Part(Operator):
    """The rows whose tag is `number`, of `count` tags."""

    number: int
    count: int

    def properties(self, inputs: Sequence[Properties]) -> Properties:
        return dataclasses.replace(inputs[0], apart=False)

    def lower(self, own: Relation, inputs: Sequence[Items], stages: Stages) -> Items:
        if own.inputs[0].properties.apart:
            return inputs[0].each(operator.itemgetter(self.number))
        keep = Waiting(own.label, _bind(_keep_tag, self.number))
        return inputs[0].each(_bind(Chunk.then, waiting=keep))


def _keep_tag(number: int, stream: Stream, _: Scope) -> Stream:
    return (rows.keep(tags == number) for rows, tags in map(Rows.untagged, stream))


@dataclass(frozen=True)
class Union(Operator):
    """The partitions of each input in turn."""

    def properties(self, inputs: Sequence[Properties]) -> Properties:
        return Properties(from_files=all(one.from_files for one in inputs))

    def lower(self, own: Relation, inputs: Sequence[Items], stages: Stages) -> Items:
        return barrier(_renumbered, *inputs)


def _renumbered(*inputs: Sequence[Chunk]) -> Iterator[Chunk]:
    for index, chunk in enumerate(itertools.chain(*inputs)):
        yield dataclasses.replace(chunk, index=index, shard_lengths=())


@dataclass(frozen=True)
class Deliver(Operator):
    """Where rows leave the plan: for a sink or, with none, for the user's own Beam steps."""

    sink: Sink | None
    lineage: Lineage
    order: Order | None = None
    """In which each shard's rows are written."""
    names: RowNames = dataclasses.field(default_factory=RowNames)

    def properties(self, inputs: Sequence[Properties]) -> Properties:
        return inputs[0]

    def lower(self, own: Relation, inputs: Sequence[Items], stages: Stages) -> Items:
        return inputs[0]


def sink_of(relation: Relation) -> Sink | None:
    return relation.operator.sink if isinstance(relation.operator, Deliver) else None
