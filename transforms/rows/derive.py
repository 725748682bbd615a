"""`Derive`: new or changed columns from SQL expressions."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Annotated

import pyarrow as pa
import pydantic

from recordmill import resources
from recordmill.batches import RowCursor, coalesce
from recordmill.engine.compute.batch import (
    Batch,
    Stream,
    grouped,
    with_columns,
    with_fields,
)
from recordmill.engine.logical.step import Step, step
from recordmill.engine.physical.builder import BuildContext, PlanBuilder
from recordmill.engine.runtime.task import TaskContext
from recordmill.engine.sql.expressions import Expressions, Key, revision_of, with_column
from recordmill.errors import DataError
from recordmill.options import Sql
from recordmill.schema import match_columns


@step
class Derive(Step):
    """Adds or replaces columns. Every expression sees the row as it came in."""

    _wire_name = "Derive"
    _row_by_row = True
    _in_serving = "applied"

    columns: Annotated[dict[str, Sql], pydantic.Field(min_length=1)]
    """Name to expression. With `_` in the expression, the name may be a range or a pattern."""

    def _texts(self, schema: pa.Schema) -> dict[str, tuple[str, Key]]:
        texts: dict[str, tuple[str, Key]] = {}
        for selector, text in self.columns.items():
            key = ("columns", selector)
            if with_column(text, "") == text or "_" in schema.names:
                texts[selector] = (text, key)
            else:
                names = match_columns(schema, [selector], "columns")
                texts |= {name: (with_column(text, name), key) for name in names}
        return texts

    def _expressions(self, schema: pa.Schema) -> Expressions:
        return Expressions.check(self._texts(schema), schema)

    def _made_from(self, schema: pa.Schema) -> dict[str, Sequence[str]]:
        texts = self._texts(schema).items()
        return {name: Expressions.check({name: own}, schema).uses for name, own in texts}

    def _schema(self, *inputs: pa.Schema) -> pa.Schema:
        return with_fields(inputs[0], self._expressions(inputs[0]).schema)

    def _uses(self, schema: pa.Schema) -> Sequence[str]:
        return self._expressions(schema).uses

    def _revision(self, *schemas: pa.Schema) -> int:
        return revision_of((text for text, _ in self._texts(schemas[0]).values()), schemas[0])

    def _build(self, context: BuildContext, *inputs: PlanBuilder) -> PlanBuilder:
        (builder,) = inputs
        schema = self._schema(builder.schema)
        expressions = self._expressions(builder.schema), self._for_each_column(builder.schema)
        return builder.map(functools.partial(_derive, *expressions, schema), schema)

    def _for_each_column(self, schema: pa.Schema) -> Expressions | None:
        """If one expression changes several columns of one type, each by itself: the first's."""
        if len(self.columns) > 1:
            return None
        sources = self._made_from(schema)
        is_own = all(tuple(used) == (name,) for name, used in sources.items())
        if len(sources) < 2 or not is_own:
            return None
        if len({schema.field(name).type for name in sources}) > 1:
            return None
        name, text = next(iter(self._texts(schema).items()))
        return Expressions.check({name: text}, schema)


def _derive(
    expressions: Expressions,
    each: Expressions | None,
    schema: pa.Schema,
    stream: Stream,
    context: TaskContext,
) -> Stream:
    may_widen = not (context.serves or all(map(pa.types.is_primitive, expressions.schema.types)))
    for group in grouped(stream, resources.sizes().query if context.reads_ahead else 1):
        if may_widen:
            yield from _sized_by_result(expressions, schema, group, context)
            continue
        batches = [rows.data for rows in group]
        values = (
            _stacked(each, expressions.schema.names, batches) if each and context.serves else None
        )
        values = values or expressions.evaluate(batches, context.label, prepared=context.serves)
        columns, start = dict(zip(expressions.schema.names, values, strict=True)), 0
        for rows in group:
            own = {name: column.slice(start, rows.size) for name, column in columns.items()}
            yield with_columns(rows, schema, own)
            start += rows.size


def _sized_by_result(
    expressions: Expressions, schema: pa.Schema, group: Sequence[Batch], context: TaskContext
) -> Stream:
    """The same batches, except that one is cut where its new columns grow large."""
    batches = [rows.data for rows in group]
    results = RowCursor(expressions.in_pieces(batches, context.label, resources.sizes().query))
    for rows in group:
        start = 0
        for values in coalesce(results.take(rows.size), resources.sizes().query):
            columns = dict(zip(values.schema.names, values.columns, strict=True))
            yield with_columns(rows.slice(start, values.num_rows), schema, columns)
            start += values.num_rows


def _stacked(
    each: Expressions, names: Sequence[str], batches: Sequence[pa.RecordBatch]
) -> list[pa.Array] | None:
    """For a few rows, DuckDB's time goes by the number of expressions, so the columns share one."""
    column = pa.concat_arrays([batch.column(name) for name in names for batch in batches])
    try:
        (values,) = each.evaluate([pa.record_batch([column], list(each.uses))], "", prepared=True)
    except DataError:
        # The message would name the wrong column.
        return None
    size = len(values) // len(names)
    return [values.slice(number * size, size) for number in range(len(names))]
