"""The operators at which rows enter and leave a physical plan."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from recordmill import resources
from recordmill.contracts import Sink, Source, SourcePlan
from recordmill.engine.commit.hub_layout import HubLayout
from recordmill.engine.physical.plan import Operator, PhysicalNode, Properties
from recordmill.engine.physical.row_ids import row_ids
from recordmill.engine.runtime.partition_spec import (
    PartitionInput,
    PartitionSpec,
    SplitInput,
    partitions_of,
)
from recordmill.engine.runtime.row_names import RowNames
from recordmill.engine.runtime.stages import Deferred, Stages
from recordmill.engine.shuffle.ordering import Order
from recordmill.source_protocols import Columnar

if TYPE_CHECKING:
    from recordmill.engine.sql.range_tests import RangeTest


@dataclass(frozen=True)
class Scan(Operator):
    source: Source
    plan: SourcePlan
    wanted_bytes: int = 0
    skipped: frozenset[int] = frozenset()
    """The numbers of the splits that are not read."""
    by_split: bool = False
    """Whether maps below it run on each split by itself."""
    screen: tuple[str, RangeTest] | None = None
    """See `SplitInput.screen`."""

    def __str__(self) -> str:
        return f"scan {len(self.plan.splits) - len(self.skipped):,} split(s)"

    def properties(self, inputs: Sequence[Properties]) -> Properties:
        return Properties(
            from_files=all(split.file for split in self.plan.splits),
            columnar=isinstance(self.source, Columnar) and not self.source.reject_budget,
        )

    def lower(self, node: PhysicalNode, inputs: Sequence[Deferred], stages: Stages) -> Deferred:
        return Deferred(given=self.partitions(node))

    def partitions(self, node: PhysicalNode) -> list[PartitionSpec]:
        ids = row_ids(self.source, self.plan.splits)
        splits = (
            SplitInput(
                node.label,
                self.source,
                node.schema,
                split,
                n,
                ids[n],
                self.wanted_bytes,
                self.screen,
            )
            for n, split in enumerate(self.plan.splits)
            if n not in self.skipped
        )
        specs = partitions_of(splits, node.partition_bytes)
        return list(map(self._by_split, specs)) if self.by_split else specs

    def _by_split(self, spec: PartitionSpec) -> PartitionSpec:
        """Of very many splits the tiny ones stay together, since each call has its cost."""
        sizes = resources.sizes()
        groups: list[Sequence[PartitionInput]] = []
        are_many = len(self.plan.splits) > sizes.splits_mapped_apart
        for is_tiny, run in itertools.groupby(
            spec.inputs, lambda one: one.size < sizes.small_batch
        ):
            inputs = list(run)
            groups += [inputs] if is_tiny and are_many else [[one] for one in inputs]
        if len(groups) < 2:
            return spec
        return PartitionSpec(spec.index, tuple(map(spec.only, groups)), by_input=True)


@dataclass(frozen=True)
class Given(Operator):
    """Rows that the user's own Beam steps have spilled, or those of another plan."""

    specs: Deferred
    known: Properties = Properties(materialized=True)  # noqa: RUF009

    def __str__(self) -> str:
        return "take as given"

    def properties(self, inputs: Sequence[Properties]) -> Properties:
        return self.known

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
    layout: HubLayout = dataclasses.field(default_factory=HubLayout, compare=False)

    def __str__(self) -> str:
        return "write" if self.sink else "give to Beam"

    def properties(self, inputs: Sequence[Properties]) -> Properties:
        return inputs[0]

    def lower(self, node: PhysicalNode, inputs: Sequence[Deferred], stages: Stages) -> Deferred:
        return inputs[0]


def sink_of(node: PhysicalNode) -> Sink | None:
    return node.operator.sink if isinstance(node.operator, WriteSink) else None
