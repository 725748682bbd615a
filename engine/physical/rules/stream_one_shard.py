"""On one machine, rows that go in order into one shard are not spilled and then copied.

Threads encode them while one task writes. The bytes are the same, but a rerun starts afresh.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from recordmill import resources
from recordmill.engine.physical.operators import Repartition, Spill
from recordmill.engine.physical.plan import (
    Operator,
    PhysicalNode,
    PhysicalPlan,
    Properties,
    readers_in,
    rewrite,
    walk,
)
from recordmill.engine.runtime.partition_spec import FusedMap, PartitionSpec
from recordmill.engine.runtime.read_ahead import ReadAhead
from recordmill.engine.runtime.stages import Deferred, Stages, barrier
from recordmill.engine.shuffle.sharding import ContiguousSharding

# More threads would only wait for the one that writes.
_MOST_THREADS = 8


def stream_one_shard(plan: PhysicalPlan, threads: int) -> PhysicalPlan:
    """The same plan, if it has no such shard."""
    readers = readers_in(plan.roots)

    def change(old: PhysicalNode, new: PhysicalNode) -> PhysicalNode:
        to = old.operator.to if isinstance(old.operator, Repartition) else None
        if not (
            isinstance(to, ContiguousSharding)
            and to.count == 1
            and old.size >= resources.sizes().streamed_shard
        ):
            return new
        spill, is_alone = new.inputs[0], len(readers[old]) == len(readers[old.inputs[0]]) == 1
        if not (is_alone and isinstance(spill.operator, Spill) and spill.operator.encoder):
            return new
        streamed = _Streamed(to, spill.operator.encoder, min(threads, _MOST_THREADS))
        return new.but(operator=streamed, inputs=spill.inputs)

    roots = rewrite(plan.roots, change) if threads > 1 else ()
    is_changed = any(isinstance(one.operator, _Streamed) for one in walk(roots))
    return plan.but(roots=roots) if is_changed else plan


@dataclass(frozen=True)
class _Streamed(Operator):
    to: ContiguousSharding
    encoder: FusedMap
    threads: int

    def properties(self, inputs: Sequence[Properties]) -> Properties:
        return Properties(sharded=True, encoded=True, partitioning=self.to)

    def lower(self, own: PhysicalNode, inputs: Sequence[Deferred], stages: Stages) -> Deferred:
        encoded = inputs[0].each(functools.partial(PartitionSpec.then, fused=self.encoder))
        return barrier(functools.partial(_as_one, self.threads), encoded)


def _as_one(threads: int, specs: Sequence[PartitionSpec]) -> list[PartitionSpec]:
    return [PartitionSpec(0, (ReadAhead(tuple(specs), threads),))]
