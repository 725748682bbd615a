"""Shards that are sized in bytes on disk learn whose bytes those are."""

from __future__ import annotations

import dataclasses

from recordmill.engine.exchange.sharding import Sharding
from recordmill.engine.hashing import digest
from recordmill.engine.operators import Repartition, sink_of
from recordmill.engine.passes.find_identities import sink_identity
from recordmill.engine.plan import Plan
from recordmill.engine.relation import Relation, rewrite
from recordmill.errors import ConfigError


def size_for_sinks(plan: Plan) -> Plan:
    # Sinks that write the same bytes share their shards.
    sized: dict[str, Relation] = {}

    def for_reader(shards: Relation, reader: Relation) -> Relation:
        operator = shards.operator
        to = operator.to if isinstance(operator, Repartition) else None
        if not (isinstance(to, Sharding) and to.bytes):
            return shards
        sink = sink_of(reader)
        if sink is None or not sink._abilities.measures:
            with plan.node(reader.label).locating():
                raise ConfigError(
                    "sizes on disk need a step that writes files directly after assign_shards.",
                    key="bytes_per_shard",
                )
        name = f"{shards.name} for {digest(sink_identity(sink))}"
        own = shards.with_options(to=dataclasses.replace(to, sink=sink)).but(name=name)
        return sized.setdefault(name, own)

    def change(_: Relation, reader: Relation) -> Relation:
        return reader.but(inputs=tuple(for_reader(one, reader) for one in reader.inputs))

    return plan.but(roots=rewrite(plan.roots, change))
