"""The operators at which rows enter and leave a physical plan."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from recordmill.contracts import Sink, Source, SourcePlan
from recordmill.engine.physical.lineage import Lineage
from recordmill.engine.physical.plan import Operator, PhysicalNode, Properties
from recordmill.engine.runtime.partition_spec import (
    SplitInput,
    partitions_of,
)
from recordmill.engine.runtime.row_names import RowNames
from recordmill.engine.runtime.stages import Deferred, Stages
from recordmill.engine.shuffle.ordering import Order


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

    def lower(self, node: PhysicalNode, inputs: Sequence[Deferred], stages: Stages) -> Deferred:
        splits = (
            SplitInput(node.label, self.source, node.schema, split, ordinal, self.wanted_bytes)
            for ordinal, split in enumerate(self.plan.splits, self.first_split)
            if ordinal - self.first_split not in self.skipped
        )
        return Deferred(given=partitions_of(splits, node.partition_bytes))


@dataclass(frozen=True)
class BeamInput(Operator):
    """Rows that the user's own Beam steps have spilled."""

    specs: Deferred

    def properties(self, inputs: Sequence[Properties]) -> Properties:
        return Properties(materialized=True)

    def lower(self, node: PhysicalNode, inputs: Sequence[Deferred], stages: Stages) -> Deferred:
        return self.specs


@dataclass(frozen=True)
class WriteSink(Operator):
    """Where rows leave the plan: for a sink or, with none, for the user's own Beam steps."""

    sink: Sink | None
    lineage: Lineage
    order: Order | None = None
    """In which each shard's rows are written."""
    names: RowNames = dataclasses.field(default_factory=RowNames)

    def properties(self, inputs: Sequence[Properties]) -> Properties:
        return inputs[0]

    def lower(self, node: PhysicalNode, inputs: Sequence[Deferred], stages: Stages) -> Deferred:
        return inputs[0]


def sink_of(node: PhysicalNode) -> Sink | None:
    return node.operator.sink if isinstance(node.operator, WriteSink) else None
