"""On one machine, rows that go in order into one shard are not spilled and then copied.

Threads encode them while one task writes. The bytes are the same, but a rerun starts afresh.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from recordmill.engine.exchange.sharding import Runs
from recordmill.engine.operators import Repartition, Spill
from recordmill.engine.plan import Plan
from recordmill.engine.relation import Operator, Properties, Relation, readers_in, rewrite, walk
from recordmill.engine.tasks.chunk import CHUNK_BYTES, Chunk, Waiting
from recordmill.engine.tasks.read_ahead import ReadAhead
from recordmill.engine.tasks.stages import Items, Stages, barrier

# More threads would only wait for the one that writes.
_MOST_THREADS = 8
_FROM_BYTES = 2 * CHUNK_BYTES


def stream_one_shard(plan: Plan, threads: int) -> Plan:
    """The same plan, if it has no such shard."""
    readers = readers_in(plan.roots)

    def change(old: Relation, new: Relation) -> Relation:
        to = old.operator.to if isinstance(old.operator, Repartition) else None
        if not (isinstance(to, Runs) and to.count == 1 and old.size >= _FROM_BYTES):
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
    to: Runs
    encoder: Waiting
    threads: int

    def properties(self, inputs: Sequence[Properties]) -> Properties:
        return Properties(sharded=True, encoded=True, partitioning=self.to)

    def lower(self, own: Relation, inputs: Sequence[Items], stages: Stages) -> Items:
        encoded = inputs[0].each(functools.partial(Chunk.then, waiting=self.encoder))
        return barrier(functools.partial(_as_one, self.threads), encoded)


def _as_one(threads: int, chunks: Sequence[Chunk]) -> list[Chunk]:
    return [Chunk(0, (ReadAhead(tuple(chunks), threads),))]
