"""The operators at which rows enter and leave a physical plan."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from recordmill.contracts import Sink, Source, SourcePlan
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

    def __str__(self) -> str:
        return f"scan {len(self.plan.splits) - len(self.skipped):,} split(s)"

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

    def __str__(self) -> str:
        return "take from Beam"

    def properties(self, inputs: Sequence[Properties]) -> Properties:
        return Properties(materialized=True)

    def lower(self, node: PhysicalNode, inputs: Sequence[Deferred], stages: Stages) -> Deferred:
        return self.specs


@dataclass(frozen=True)
class WriteSink(Operator):
    """Where rows leave the plan: for a sink or, with none, for the user's own Beam steps."""

    sink: Sink | None
    attachments: Mapping[str, str]
    """By its name in the output, each file of the staging area to publish with the shards."""
    allow_empty: bool
    order: Order | None = None
    """In which each shard's rows are written."""
    names: RowNames = dataclasses.field(default_factory=RowNames)

    def __str__(self) -> str:
        return "write" if self.sink else "give to Beam"

    def properties(self, inputs: Sequence[Properties]) -> Properties:
        return inputs[0]

    def lower(self, node: PhysicalNode, inputs: Sequence[Deferred], stages: Stages) -> Deferred:
        return inputs[0]


def sink_of(node: PhysicalNode) -> Sink | None:
    return node.operator.sink if isinstance(node.operator, WriteSink) else None
