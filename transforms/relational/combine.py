"""Steps with several inputs: one after the other, or side by side."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from recordmill.batches import RowCursor, concat
from recordmill.casts import cast
from recordmill.engine.compute.batch import (
    Batch,
    Stream,
)
from recordmill.engine.logical.bound_step import BoundStep, Column
from recordmill.engine.logical.step import ONE_TO_ONE, Signature, Step, step
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.engine.shuffle.partitioning import ZipPartitioning
from recordmill.errors import ConfigError
from recordmill.io_connectors.codecs.json_values.spelling import with_common_spelling
from recordmill.randomness import salt, scramble
from recordmill.schema import common_floats, first_repeat, type_name
from recordmill.transforms.chat.columns import are_messages, cast_messages, common_messages


@step
class Concat(Step):
    """The rows of each input in turn. Columns line up by name."""

    _wire_name = "Concat"
    takes_inputs = "several"

    fill_missing: bool = False
    """Fill a column that an input lacks with null, instead of refusing it."""

    def signature(self) -> Signature:
        return Signature(rows=replace(ONE_TO_ONE, ids="derived", other_inputs="merged"))

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        return BoundStep(schema=self.common_schema(*inputs), build=aligned)

    def common_schema(self, *inputs: pa.Schema) -> pa.Schema:
        fields: dict[str, pa.Field] = {}
        for field in itertools.chain(*inputs):
            known = fields.setdefault(field.name, field)
            if pa.types.is_null(known.type):
                fields[field.name] = field
            elif (kind := common_floats(known.type, field.type)) is not None or (
                kind := common_messages(known.type, field.type)
            ) is not None:
                fields[field.name] = known.with_type(kind)
            elif field.type != pa.null():
                raise ConfigError(
                    f"column '{field.name}' is {type_name(known.type)} in one input and "
                    f"{type_name(field.type)} in another. Cast or declare it first.",
                    key="input",
                )
        for number, schema in enumerate(inputs, 1):
            if (missing := fields.keys() - set(schema.names)) and not self.fill_missing:
                raise ConfigError(
                    f"input {number} has no column '{min(missing)}'. "
                    "Select the same columns in each, or set `fill_missing: true`.",
                    key="input",
                )
        return pa.schema(field for field, _ in _spelt(fields.values(), inputs))


def aligned(context: BuildContext, *inputs: PlanBuilder) -> PlanBuilder:
    """The rows of each input in turn, with the step's columns."""
    schema = context.schema
    for _, loss in _spelt(schema, [builder.schema for builder in inputs]):
        if loss:
            context.warn(loss)
    first, *others = (
        builder.map_batches(functools.partial(_align, schema, salt("concat", number)), schema)
        for number, builder in enumerate(inputs)
    )
    return first.followed_by(others)


def _spelt(fields: Iterable[pa.Field], inputs: Sequence[pa.Schema]) -> list[tuple[pa.Field, str]]:
    return [
        with_common_spelling(own, [one.field(own.name) for one in inputs if own.name in one.names])
        for own in fields
    ]


def _align(schema: pa.Schema, seed: int, rows: Batch, _: TaskContext) -> Batch:
    present = rows.data.schema.names
    columns = [
        _as(rows.data, f) if f.name in present else pa.nulls(rows.size, f.type) for f in schema
    ]
    # Rows of different inputs may share an id, and would then share every random choice.
    return Batch(pa.RecordBatch.from_arrays(columns, schema=schema), scramble(rows.ids, seed))


def _as(batch: pa.RecordBatch, wanted: pa.Field) -> pa.Array:
    values, given = batch[wanted.name], batch.schema.field(wanted.name)
    if are_messages(given.type) and common_floats(given.type, wanted.type) is None:
        return cast_messages(values, given, wanted.type)
    return cast(values, wanted.type)


@step
class Zip(Step):
    """Puts the inputs' columns side by side, by row position. Their row counts must be equal.
    To pair files by name, use `read_files` with `group_by: stem`."""

    _wire_name = "Zip"
    takes_inputs = "several"

    def signature(self) -> Signature:
        return Signature(rows=replace(ONE_TO_ONE, depends_on="all", other_inputs="paired"))

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        fields = list(itertools.chain(*inputs))
        if repeated := first_repeat(field.name for field in fields):
            reason = f"two inputs have a column '{repeated}'. Rename one with select."
            raise ConfigError(reason, key="input")

        def build(context: BuildContext, first: PlanBuilder, *others: PlanBuilder) -> PlanBuilder:
            pair = functools.partial(_side_by_side, context.schema)
            zipped = first.map_partitions(
                pair, context.schema, beside=others, needs=ZipPartitioning()
            )
            return zipped.sized(sum(builder.size for builder in (first, *others)))

        others = enumerate(inputs[1:], 1)
        columns = {name: Column.copy_of(name, n) for n, schema in others for name in schema.names}
        return BoundStep(schema=pa.schema(fields), columns=columns, build=build)


def _side_by_side(schema: pa.Schema, first: Partition, *rest: Any) -> Stream:
    *others, _scope = rest
    cursors = [RowCursor(rows.data for rows in side) for side in others]
    for rows in first:
        beside = [concat(list(cursor.take(rows.size))) for cursor in cursors]
        columns = [column for batch in [rows.data, *beside] for column in batch.columns]
        yield Batch(pa.RecordBatch.from_arrays(columns, schema=schema), rows.ids)
