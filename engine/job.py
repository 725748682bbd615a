"""The driver's side of one pipeline: it turns plans into stages, and begins their outputs."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from recordmill.contracts import Run
from recordmill.engine.commit.artifacts import refuse_foreign_files
from recordmill.engine.commit.pending_write import PendingWrite, still_staged, write_shards
from recordmill.engine.compute.hashing import digest
from recordmill.engine.logical.find_identities import sink_identity
from recordmill.engine.logical.plan import Duties, Plan
from recordmill.engine.logical.provenance import run_of
from recordmill.engine.physical.endpoints import Scan, WriteSink
from recordmill.engine.physical.plan import PhysicalNode, walk
from recordmill.engine.runtime.stages import Deferred, Stages
from recordmill.engine.runtime.staging_area import StagingArea
from recordmill.engine.shuffle.sharding import Sharding
from recordmill.io_connectors import storage


@dataclass
class Job:
    staging_area: StagingArea
    overwrite: bool = False
    force: bool = False
    discard: Sequence[str] = ()
    runs: Mapping[str, Run] = field(default_factory=dict)
    """By sink, as a config has them. In Python, each is made from the steps above the sink."""
    recipe: str | None = None
    split_range: Sequence[int] = ()
    owns_exports: bool = False
    """Whether this very job has published before, so that what is at its paths is its own."""

    bytes_to_read: int = 0
    writes: list[PendingWrite] = field(default_factory=list)
    duties: Duties = field(default_factory=Duties)
    labels: set[str] = field(default_factory=set)
    """The steps that have been lowered."""
    _lowered: dict[str, Deferred] = field(default_factory=dict)
    _shipped: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.stages = Stages(self.staging_area)

    def add(self, plan: Plan) -> list[Deferred]:
        """For each of the plan's sinks, its tasks' receipts. Where there is no sink, the chunks."""
        if not (self.overwrite or self.owns_exports):
            refuse_foreign_files(plan.duties.exports)
        self.duties |= plan.duties
        self.labels |= {node.name for node in plan.nodes}
        for relation in walk(plan.roots):
            if relation.name not in self._lowered:
                inputs = [self._lowered[one.name] for one in relation.inputs]
                self._lowered[relation.name] = relation.operator.lower(
                    relation, inputs, self.stages
                )
                self.bytes_to_read += relation.size if isinstance(relation.operator, Scan) else 0
        return [self._deliver(plan, root) for root in plan.roots]

    def ship(self) -> None:
        for name in self.duties.shipped.keys() - self._shipped:
            given, target = self.duties.shipped[name], self.staging_area.file(name)
            if isinstance(given, bytes):
                storage.write_bytes(target, given)
            else:
                storage.copy(given, target)
            self._shipped.add(name)

    def _deliver(self, plan: Plan, root: PhysicalNode) -> Deferred:
        assert isinstance(root.operator, WriteSink)
        sink, lineage, chunks = root.operator.sink, root.operator.lineage, self._lowered[root.name]
        if sink is None:
            return chunks
        planned = self.runs.get(root.label) or run_of(
            plan, plan.node(root.label), digest(lineage.identity, plan.seed, sink_identity(sink))
        )
        run = dataclasses.replace(
            planned,
            id=self.staging_area.run_id,
            discard=self.discard,
            overwrite=self.overwrite,
            force=self.force,
            inputs=lineage.inputs,
            recipe=self.recipe,
            split_range=self.split_range,
        )
        with plan.node(root.label).locating():
            ticket = sink.begin(run, root.schema)
        shards = root.properties.partitioning
        write = PendingWrite(
            sink,
            ticket,
            lineage.allow_empty,
            lineage.attachments_by_name(),
            shards if isinstance(shards, Sharding) else None,
        )
        self.writes.append(write)
        encoded, order = root.properties.encoded, root.operator.order
        work = functools.partial(write_shards, sink, ticket, encoded, order, root.operator.names)
        return self.stages.run(
            chunks, root.label, work, reusable=functools.partial(still_staged, sink)
        )
