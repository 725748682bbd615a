"""Shards that are sized in bytes on disk learn whose bytes those are."""

from __future__ import annotations

import dataclasses

from recordmill.engine.compute.hashing import digest
from recordmill.engine.logical.fingerprints import sink_options
from recordmill.engine.physical.endpoints import sink_of
from recordmill.engine.physical.operators import Repartition
from recordmill.engine.physical.plan import PhysicalNode, PhysicalPlan, rewrite
from recordmill.engine.shuffle.sharding import Sharding
from recordmill.errors import ConfigError
from recordmill.sink_protocols import MeasuresShards


def size_for_sinks(plan: PhysicalPlan) -> PhysicalPlan:
    # Sinks that write the same bytes share their shards.
    sized: dict[str, PhysicalNode] = {}

    def for_reader(shards: PhysicalNode, reader: PhysicalNode) -> PhysicalNode:
        operator = shards.operator
        to = operator.to if isinstance(operator, Repartition) else None
        if not (isinstance(to, Sharding) and to.bytes):
            return shards
        sink = sink_of(reader)
        if not any(node.spec for node in plan.logical.sinks) and not plan.logical.pipeline.is_open:
            # The rows are only looked at.
            return shards.with_options(to=dataclasses.replace(to, bytes=None, count=1))
        if not isinstance(sink, MeasuresShards):
            with plan.logical.node(reader.label).locating():
                raise ConfigError(
                    "sizes on disk need a step that writes files directly after assign_shards.",
                    key="bytes_per_shard",
                )
        name = f"{shards.name} for {digest(sink_options(sink))}"
        for_sink = shards.with_options(to=dataclasses.replace(to, sink=sink)).but(name=name)
        return sized.setdefault(name, for_sink)

    def change(_: PhysicalNode, reader: PhysicalNode) -> PhysicalNode:
        return reader.but(inputs=tuple(for_reader(input, reader) for input in reader.inputs))

    return plan.but(roots=rewrite(plan.roots, change))
