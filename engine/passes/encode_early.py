"""Rows that are only moved on their way to a write move as its records: one column, not many."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import pyarrow as pa

from recordmill.contracts import Sink
from recordmill.engine.exchange.sharding import Runs, Sharding
from recordmill.engine.operators import Repartition, Spill, sink_of
from recordmill.engine.passes.demands import partitioning_asked
from recordmill.engine.passes.find_identities import sink_identity
from recordmill.engine.plan import Plan
from recordmill.engine.relation import Readers, Relation, readers_in, rewrite
from recordmill.engine.rows import ENCODED, Rows, Stream
from recordmill.engine.tasks.chunk import Waiting
from recordmill.engine.tasks.task import Scope

_FEW_COLUMNS = 100


def encode_early(plan: Plan) -> Plan:
    if plan.open:
        return plan
    readers = readers_in(plan.roots)

    def change(old: Relation, new: Relation) -> Relation:
        if not _can_encode(new):
            return new
        ends = list(_past_cuts(old, readers))
        sink = sink_of(ends[0])
        if sink is None or not sink._abilities.encodes_rows:
            return new
        if any((own := sink_of(end)) is None or not _alike(own, sink) for end in ends):
            return new
        if _are_few_numbers(new.schema) and not any(map(_needs_records, [old, *readers[old]])):
            return new
        return new.with_options(encoder=Waiting(ends[0].label, functools.partial(_encode, sink)))

    return plan.but(roots=rewrite(plan.roots, change))


def _can_encode(relation: Relation) -> bool:
    operator = relation.operator
    if isinstance(operator, Spill):
        return not operator.parts
    return isinstance(operator, Repartition) and operator.to.can_encode


def _past_cuts(relation: Relation, readers: Readers) -> Iterator[Relation]:
    for reader in readers[relation]:
        yield from readers[reader] if isinstance(partitioning_asked(reader), Runs) else [reader]


def _alike(one: Sink, other: Sink) -> bool:
    return type(one) is type(other) and sink_identity(one) == sink_identity(other)


def _are_few_numbers(schema: pa.Schema) -> bool:
    # They are quick to gather, and take half the room that they do with their names.
    return len(schema) <= _FEW_COLUMNS and all(map(pa.types.is_primitive, schema.types))


def _needs_records(relation: Relation) -> bool:
    asked = partitioning_asked(relation)
    if isinstance(asked, Runs) and asked.count == 1:
        # One task would encode them all.
        return True
    return isinstance(asked, Sharding) and bool(asked.bytes)


def _encode(sink: Sink, stream: Stream, scope: Scope) -> Stream:
    for rows in stream:
        records = sink._encode(rows.batch, scope)
        yield Rows(pa.RecordBatch.from_arrays([records], schema=ENCODED), rows.ids)
