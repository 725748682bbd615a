"""Calling the function of a `python` step, on a worker."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa

from recordmill.batches import concat, no_rows
from recordmill.casts import cast_batch
from recordmill.engine.compute.batch import (
    SOURCE_ID,
    Batch,
    Stream,
    has_source_ids,
    numbered,
    source_ids,
)
from recordmill.engine.compute.keys import Key
from recordmill.engine.logical.bound_step import StepContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.metrics import ADDED, FILTERED
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.shipping import CodeReference
from recordmill.engine.runtime.subtasks import map_in_processes
from recordmill.engine.runtime.task import RowFunction, TaskContext
from recordmill.engine.shuffle.by_columns import ByColumns
from recordmill.engine.shuffle.partitioning import HashPartitioning
from recordmill.engine.user_code import arguments as secrets
from recordmill.engine.user_code.captured import CapturedFunction
from recordmill.engine.user_code.loading import load_user_code
from recordmill.errors import DataError
from recordmill.randomness import scramble
from recordmill.schema import describe_schema
from recordmill.transforms.relational.groups import whole_groups


class UserFunction:
    """A user's function. One with a name is pickled by it, so workers load the file as it is."""

    def __init__(self, reference: str | CapturedFunction, folder: str, code: Any = None) -> None:
        self.reference, self._folder, self._code = reference, folder, code

    @property
    def loaded(self) -> Any:
        if isinstance(self.reference, CapturedFunction):
            return self.reference.load()
        if self._code is None:
            self._code = load_user_code(self.reference, self._folder, "function")
        return self._code

    def __reduce__(self) -> tuple[Any, ...]:
        named = isinstance(self.reference, str)
        return UserFunction, (
            CodeReference(self.reference) if named else self.reference,
            self._folder,
        )


def _apply_to_groups(
    apply: RowFunction, key: Key, order: ByColumns, partition: Partition, context: TaskContext
) -> Stream:
    groups = whole_groups(key, order, partition, context)
    return map_in_processes(functools.partial(_apply_to_each, apply), groups, context)


def _apply_to_each(apply: RowFunction, stream: Stream, context: TaskContext) -> Stream:
    return (apply(rows, context) for rows in stream)


def call_function(
    function: Callable[..., Any], arguments: Mapping[str, Any], batch: pa.RecordBatch
) -> pa.RecordBatch:
    with secrets.resolved(arguments) as values:
        result = function(batch, **values)
    if result is None:
        raise TypeError("it returned None instead of a batch")
    table = pa.table(result)
    return concat(table.to_batches() or [no_rows(table.schema)])


def conformed(
    batch: pa.RecordBatch, schema: pa.Schema, name: object, option: str
) -> pa.RecordBatch:
    """What the function called `name` returned, with the types that `option` promises."""
    try:
        if sorted(batch.schema.names) != sorted(schema.names):
            raise pa.ArrowInvalid("the columns differ")
        return cast_batch(batch.select(schema.names), schema)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as failure:
        raise DataError(
            f"{name} returned {describe_schema(batch.schema)}, but its schema is "
            f"{describe_schema(schema)} ({failure}). Give `{option}`, or mend the function."
        ) from failure


def apply_function(
    function: UserFunction,
    arguments: Mapping[str, Any],
    schema: pa.Schema,
    rows: Batch,
    context: StepContext,
) -> Batch:
    batch = call_function(function.loaded, arguments, visible_data(rows))
    name = f"step '{context.label}': {function.reference}"
    return with_ids_of(rows, conformed(batch, schema, name, "schema"), context)


def visible_data(rows: Batch) -> pa.RecordBatch:
    return rows.data.remove_column(0) if has_source_ids(rows.data.schema) else rows.data


def with_ids_of(rows: Batch, made: pa.RecordBatch, context: StepContext) -> Batch:
    """What a function `made` of the rows."""
    ids = rows.ids
    if change := made.num_rows - rows.size:
        context.count(ADDED if change > 0 else FILTERED, abs(change))
        # Which rows were kept cannot be told, so the new ones descend from the batch's first.
        ids = numbered(int(scramble(rows.ids[:1], 1)[0]), made.num_rows)
    if has_source_ids(rows.data.schema):
        made = made.add_column(0, SOURCE_ID, pa.array(ids if change else source_ids(rows)))
    return Batch(made, ids)


def beside_source_ids(builder: PlanBuilder, schema: pa.Schema) -> pa.Schema:
    return schema.insert(0, SOURCE_ID) if has_source_ids(builder.schema) else schema


def map_function(builder: PlanBuilder, apply: RowFunction, schema: pa.Schema) -> PlanBuilder:
    return builder.map_batches(apply, beside_source_ids(builder, schema), fixed_batches=True)


def map_groups(
    builder: PlanBuilder, apply: RowFunction, schema: pa.Schema, key: Key, order: ByColumns
) -> PlanBuilder:
    by_groups = functools.partial(_apply_to_groups, apply, key, order)
    return builder.map_partitions(by_groups, schema, needs=HashPartitioning(key))
