"""Steps with several inputs: one after the other, or side by side."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa

from recordmill.batches import RowCursor, concat
from recordmill.casts import cast
from recordmill.engine.compute.batch import (
    Batch,
    Stream,
)
from recordmill.engine.logical.step import Step, step
from recordmill.engine.physical.builder import BuildContext, PlanBuilder
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.engine.shuffle.partitioning import ZipPartitioning
from recordmill.errors import ConfigError
from recordmill.io_connectors.codecs.json_values.spelling import with_common_spelling
from recordmill.randomness import salt, scramble
from recordmill.schema import common_floats, first_repeat, type_name


@step
class Concat(Step):
    """The rows of each input in turn. Columns line up by name."""

    _wire_name = "Concat"
    _row_by_row = True
    _many_inputs = True

    fill_missing: bool = False
    """Fill a column that an input lacks with null, instead of refusing it."""

    def _schema(self, *inputs: pa.Schema) -> pa.Schema:
        fields: dict[str, pa.Field] = {}
        for field in itertools.chain(*inputs):
            known = fields.setdefault(field.name, field)
            if pa.types.is_null(known.type):
                fields[field.name] = field
            elif (kind := common_floats(known.type, field.type)) is not None:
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

    def _for_fewer_columns(self, *inputs: pa.Schema) -> Concat:
        # A column that only one branch used for itself is wanted by no later step.
        return Concat(fill_missing=True)

    def _build(self, context: BuildContext, *inputs: PlanBuilder) -> PlanBuilder:
        return aligned(context, inputs, self._schema(*(builder.schema for builder in inputs)))


def aligned(context: BuildContext, inputs: Sequence[PlanBuilder], schema: pa.Schema) -> PlanBuilder:
    """The rows of each input in turn, with the columns of `schema`."""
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
        cast(rows.data[f.name], f.type) if f.name in present else pa.nulls(rows.size, f.type)
        for f in schema
    ]
    # Rows of different inputs may share an id, and would then share every random choice.
    return Batch(pa.RecordBatch.from_arrays(columns, schema=schema), scramble(rows.ids, seed))


@step
class Zip(Step):
    """Puts the inputs' columns side by side, by row position. Their row counts must be equal.
    To pair files by name, use `read_files` with `group_by: stem`."""

    _wire_name = "Zip"
    _many_inputs = True

    def _schema(self, *inputs: pa.Schema) -> pa.Schema:
        fields = list(itertools.chain(*inputs))
        if repeated := first_repeat(field.name for field in fields):
            reason = f"two inputs have a column '{repeated}'. Rename one with select."
            raise ConfigError(reason, key="input")
        return pa.schema(fields)

    def _build(self, context: BuildContext, *inputs: PlanBuilder) -> PlanBuilder:
        schema = self._schema(*(builder.schema for builder in inputs))
        pair = functools.partial(_side_by_side, schema)
        zipped = inputs[0].map_partitions(pair, schema, beside=inputs[1:], needs=ZipPartitioning())
        return zipped.sized(sum(builder.size for builder in inputs))


def _side_by_side(schema: pa.Schema, first: Partition, *rest: Any) -> Stream:
    *others, _scope = rest
    cursors = [RowCursor(rows.data for rows in side) for side in others]
    for rows in first:
        beside = [concat(list(cursor.take(rows.size))) for cursor in cursors]
        columns = [column for batch in [rows.data, *beside] for column in batch.columns]
        yield Batch(pa.RecordBatch.from_arrays(columns, schema=schema), rows.ids)
