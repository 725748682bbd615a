"""The driver's side of one Beam pipeline: it turns plans into stages, and begins their outputs."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping

from recordmill.contracts import Run
from recordmill.engine.commit.effects import Effects
from recordmill.engine.commit.pending_write import PendingWrite, still_staged, write_shards
from recordmill.engine.physical.endpoints import Scan, WriteSink
from recordmill.engine.physical.plan import PhysicalNode, PhysicalPlan, walk
from recordmill.engine.runtime.stages import Deferred, Stages
from recordmill.engine.runtime.staging_area import StagingArea
from recordmill.engine.shuffle.sharding import Sharding
from recordmill.io_connectors import storage


class Job:
    """The stages, open writes and effects of the plans that have been added.

    A config adds one plan. A user's own Beam pipeline adds one wherever rows leave our steps, and
    operators that those plans share become stages only once.
    """

    def __init__(self, staging_area: StagingArea) -> None:
        self.staging_area = staging_area
        self.stages = Stages(staging_area)
        self.writes: list[PendingWrite] = []
        self.effects = Effects()
        self.bytes_to_read = 0
        self.labels: set[str] = set()
        """The steps that have become stages."""
        self.partitions: dict[str, Deferred] = {}
        """By operator."""
        self._shipped: set[str] = set()

    def add(self, plan: PhysicalPlan, runs: Mapping[str, Run]) -> list[Deferred]:
        """For each root, its tasks' receipts or, if it has no sink, its partitions."""
        self.lower(plan)
        results = []
        for root in plan.roots:
            with plan.logical.node(root.label).locating():
                results.append(self._begin_write(root, runs))
        return results

    def lower(self, plan: PhysicalPlan) -> None:
        """Makes the stages of its operators, and begins no output."""
        self.effects |= plan.effects
        self.labels |= {node.name for node in plan.logical.nodes}
        for node in (node for node in walk(plan.roots) if node.name not in self.partitions):
            inputs = [self.partitions[input.name] for input in node.inputs]
            self.partitions[node.name] = node.operator.lower(node, inputs, self.stages)
            self.bytes_to_read += node.size if isinstance(node.operator, Scan) else 0

    def ship(self) -> None:
        for name in self.effects.shipped.keys() - self._shipped:
            given, target = self.effects.shipped[name], self.staging_area.file(name)
            if isinstance(given, bytes):
                storage.write_bytes(target, given)
            else:
                storage.copy(given, target)
            self._shipped.add(name)

    def _begin_write(self, root: PhysicalNode, runs: Mapping[str, Run]) -> Deferred:
        operator, partitions = root.operator, self.partitions[root.name]
        assert isinstance(operator, WriteSink)
        if (sink := operator.sink) is None:
            return partitions
        run = dataclasses.replace(runs[root.label], id=self.staging_area.run_id)
        ticket, partitioning = sink.begin(run, root.schema), root.properties.partitioning
        sharding = partitioning if isinstance(partitioning, Sharding) else None
        self.writes.append(
            PendingWrite(
                sink, ticket, operator.allow_empty, operator.attachments, sharding, operator.layout
            )
        )
        work = functools.partial(
            write_shards,
            sink,
            ticket,
            operator.layout,
            root.properties.encoded,
            operator.order,
            operator.names,
        )
        return self.stages.run(
            partitions, root.label, work, reusable=functools.partial(still_staged, sink)
        )
