"""What an outer join adds to a left one: the right's rows that match nothing."""

from __future__ import annotations

import functools

import pyarrow as pa

from recordmill.engine.compute.batch import SOURCE_ID, Batch, Stream, with_columns, with_fields
from recordmill.engine.compute.keys import Key, KeyNumbers
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.metrics import ADDED
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.engine.shuffle.broadcast_or_hash import BroadcastOrHash
from recordmill.errors import ConfigError
from recordmill.randomness import salt, scramble
from recordmill.transforms.relational.matching import Matching
from recordmill.transforms.relational.narrowing import narrowed

_SEED = salt("unmatched on the right")


def outer_schema(left: pa.Schema, key: Key) -> pa.Schema:
    """The left's columns may be null, and its key must hold the right's values too."""
    if nested := [path for path in key.paths if path.names[1:]]:
        reason = f"'{nested[0]}' is a field, and rows of the right alone have no struct for it."
        raise ConfigError(f"{reason} Derive a column of it.", key="key")
    pairs = zip(key.columns, key.types, strict=True)
    widened = with_fields(left, [left.field(name).with_type(kind) for name, kind in pairs])
    return pa.schema(field.with_nullable(True) for field in widened)


def with_outer_schema(left: PlanBuilder, key: Key) -> PlanBuilder:
    schema = outer_schema(left.schema, key)
    return left.map_batches(functools.partial(_with_key_cast, key, schema), schema)


def unmatched_right(matching: Matching, left: PlanBuilder, right: PlanBuilder) -> PlanBuilder:
    """Rows of the join's schema."""
    mine, theirs = matching.left_key, matching.right_key
    run = functools.partial(_without_match, matching)
    return right.map_partitions(
        run,
        matching.schema,
        beside=[narrowed(left, mine.columns)],
        needs=BroadcastOrHash(theirs, mine),
    )


def _with_key_cast(key: Key, schema: pa.Schema, rows: Batch, _: TaskContext) -> Batch:
    return with_columns(rows, schema, dict(zip(key.columns, key.values(rows.data), strict=True)))


def _without_match(
    matching: Matching, right: Partition, left: Partition, context: TaskContext
) -> Stream:
    mine, theirs, schema = matching.left_key, matching.right_key, matching.schema
    known = left.prepared(functools.partial(_numbered, mine, left))
    added = schema.names[len(schema) - len(matching.added) - matching.flagged :]
    for rows in right:
        rows = rows.keep(known.find(theirs, rows.data) == 0)
        context.count("rows_only_on_the_right", rows.size)
        context.count(ADDED, rows.size)
        ids = scramble(rows.ids, _SEED)
        values = [*rows.data.select(matching.added.names).columns, pa.repeat(False, rows.size)]
        columns = {field.name: pa.nulls(rows.size, field.type) for field in schema}
        columns |= dict(zip(added, values, strict=False)) | {SOURCE_ID.name: pa.array(ids)}
        columns |= dict(zip(mine.columns, theirs.values(rows.data), strict=True))
        yield with_columns(Batch(rows.data, ids), schema, columns)


def _numbered(key: Key, partition: Partition) -> KeyNumbers:
    numbers = KeyNumbers()
    for rows in partition:
        numbers.add(key, rows.data)
    return numbers
