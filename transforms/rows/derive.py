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
from recordmill.engine.compute.stacking import Stackable
from recordmill.engine.logical.bound_step import (
    BatchFunction,
    BoundStep,
    Column,
    Servable,
    StepContext,
    reading,
)
from recordmill.engine.logical.step import step
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.task import TaskContext
from recordmill.engine.sql.expressions import Expressions, Key, revision_of, spelling, with_column
from recordmill.options import Sql
from recordmill.schema import match_columns
from recordmill.transforms.rows.row_step import RowStep


@step
class Derive(RowStep):
    """Adds or replaces columns. Every expression sees the row as it came in."""

    _wire_name = "Derive"

    columns: Annotated[dict[str, Sql], pydantic.Field(min_length=1)]
    """Name to expression. With `_` in the expression, the name may be a range or a pattern."""

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        (given,) = inputs
        texts = self._texts(given)
        expressions = Expressions.check(texts, given)
        singly = {name: Expressions.check({name: text}, given) for name, text in texts.items()}
        schema = with_fields(given, expressions.schema)

        def build(context: BuildContext, builder: PlanBuilder) -> PlanBuilder:
            return builder.map(
                functools.partial(_derive, expressions, context.schema), context.schema
            )

        def load() -> BatchFunction:
            apply = functools.partial(_derive_request, expressions, schema)
            is_each = all(single.uses == (name,) for name, single in singly.items())
            # Each stack is a query, so several would cost more than one for all columns.
            is_alike = is_each and len({given.field(name).type for name in singly}) == 1
            if not (is_alike and len(self.columns) == 1):
                return apply
            return Stackable(
                apply, dict.fromkeys(singly), lambda names: singly[names[0]].of_column()
            )

        return BoundStep(
            schema=schema,
            reads=[reading(expressions.uses)],
            columns={name: _column(texts[name][0], one.uses) for name, one in singly.items()},
            revision=revision_of((text for text, _ in texts.values()), given),
            serving=Servable(load),
            build=build,
        )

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


def _column(text: str, uses: Sequence[str]) -> Column:
    if [text.strip().strip('"')] == list(uses):
        return Column.copy_of(uses[0])
    return Column.of(uses, definition=spelling(text))


def _derive(
    expressions: Expressions, schema: pa.Schema, stream: Stream, context: TaskContext
) -> Stream:
    may_widen = not all(map(pa.types.is_primitive, expressions.schema.types))
    for group in grouped(stream, resources.sizes().query if context.reads_ahead else 1):
        if may_widen:
            yield from _sized_by_result(expressions, schema, group, context)
            continue
        values = expressions.evaluate([rows.data for rows in group], context.label)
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


def _derive_request(
    expressions: Expressions, schema: pa.Schema, rows: Batch, context: StepContext
) -> Batch:
    values = expressions.evaluate([rows.data], context.label, prepared=True)
    return with_columns(rows, schema, dict(zip(expressions.schema.names, values, strict=True)))
