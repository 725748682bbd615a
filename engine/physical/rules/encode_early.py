"""Rows that are only moved on their way to a write move as its records: one column, not many."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import pyarrow as pa

from recordmill import resources
from recordmill.contracts import Sink
from recordmill.engine.compute.batch import ENCODED, Batch, Stream
from recordmill.engine.logical.fingerprints import sink_options
from recordmill.engine.physical.endpoints import sink_of
from recordmill.engine.physical.operators import Repartition, Spill
from recordmill.engine.physical.plan import PhysicalNode, PhysicalPlan, Readers, readers_in, rewrite
from recordmill.engine.physical.rules.demands import partitioning_asked
from recordmill.engine.runtime.partition_spec import FusedMap
from recordmill.engine.runtime.task import TaskContext
from recordmill.engine.shuffle.sharding import ContiguousSharding, Sharding
from recordmill.sink_protocols import EncodesRows


def encode_early(plan: PhysicalPlan) -> PhysicalPlan:
    if plan.logical.pipeline.is_open:
        return plan
    readers = readers_in(plan.roots)

    def change(old: PhysicalNode, new: PhysicalNode) -> PhysicalNode:
        if not _can_encode(new):
            return new
        ends = list(_past_cuts(old, readers))
        sink = sink_of(ends[0])
        if not (isinstance(sink, EncodesRows) and sink.takes_encoded_rows):
            return new
        if any((other := sink_of(end)) is None or not _alike(other, sink) for end in ends):
            return new
        if _are_few_numbers(new.schema) and not any(map(_needs_records, [old, *readers[old]])):
            return new
        return new.with_options(encoder=FusedMap(ends[0].label, functools.partial(_encode, sink)))

    return plan.but(roots=rewrite(plan.roots, change))


def _can_encode(node: PhysicalNode) -> bool:
    operator = node.operator
    if isinstance(operator, Spill):
        return not operator.parts
    return isinstance(operator, Repartition) and operator.to.can_encode


def _past_cuts(node: PhysicalNode, readers: Readers) -> Iterator[PhysicalNode]:
    for reader in readers[node]:
        yield from (
            readers[reader]
            if isinstance(partitioning_asked(reader), ContiguousSharding)
            else [reader]
        )


def _alike(sink: Sink, other: Sink) -> bool:
    return type(sink) is type(other) and sink_options(sink) == sink_options(other)


def _are_few_numbers(schema: pa.Schema) -> bool:
    # They are quick to gather, and take half the room that they do with their names.
    return len(schema) <= resources.sizes().unencoded_columns and all(
        map(pa.types.is_primitive, schema.types)
    )


def _needs_records(node: PhysicalNode) -> bool:
    asked = partitioning_asked(node)
    if isinstance(asked, ContiguousSharding) and asked.count == 1:
        # One task would encode them all.
        return True
    return isinstance(asked, Sharding) and bool(asked.bytes)


def _encode(sink: EncodesRows, stream: Stream, context: TaskContext) -> Stream:
    for rows in stream:
        records = sink.encode(rows.data, context)
        yield Batch(pa.RecordBatch.from_arrays([records], schema=ENCODED), rows.ids)
