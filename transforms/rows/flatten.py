"""`Flatten`: the fields of structs as columns."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import pyarrow as pa

from recordmill.engine.compute.batch import Batch
from recordmill.engine.logical.bound_step import BoundStep, Column, StepContext, Use, reading
from recordmill.engine.logical.step import step
from recordmill.errors import ConfigError
from recordmill.io_connectors.codecs.flattening import flat_schema, flatten, has_struct
from recordmill.options import Names
from recordmill.schema import first_repeat, match_columns, type_name
from recordmill.transforms.rows.row_step import RowStep, bound_map


@step
class Flatten(RowStep):
    """Replaces a struct with its fields, named as in `user.age`, at any depth.

    A list of structs gives a list for each field.
    """

    _wire_name = "Flatten"

    columns: Names | None = None
    """Names, ranges or patterns. By default, every column that holds a struct."""

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        (schema,) = inputs
        structs, fields = self._structs(schema), []
        columns: dict[str, Column] = {}
        for field in schema:
            leaves = list(flat_schema(pa.schema([field]))) if field.name in structs else [field]
            fields += leaves
            columns |= {leaf.name: Column.of([field.name]) for leaf in leaves if leaf is not field}
        if repeated := first_repeat(field.name for field in fields):
            reason = f"two columns would be called '{repeated}'. Rename one with select."
            raise ConfigError(reason, key="columns")
        return bound_map(
            lambda result: functools.partial(_flatten, structs, result),
            pa.schema(fields),
            reads=[reading(match_columns(schema, self.columns or [], "columns"), Use.WHOLE)],
            columns=columns,
        )

    def _structs(self, schema: pa.Schema) -> list[str]:
        names = match_columns(schema, self.columns, "columns") if self.columns else schema.names
        for field in (schema.field(name) for name in self.columns or () if name in schema.names):
            if not (has_struct(field.type) or pa.types.is_null(field.type)):
                reason = f"column '{field.name}' is {type_name(field.type)}, not a struct."
                raise ConfigError(reason, key="columns")
        return [name for name in names if has_struct(schema.field(name).type)]


def _flatten(structs: Sequence[str], schema: pa.Schema, rows: Batch, _: StepContext) -> Batch:
    columns = []
    for name, column in zip(rows.data.schema.names, rows.data.columns, strict=True):
        columns += [own for _, own in flatten(name, column)] if name in structs else [column]
    return Batch(pa.RecordBatch.from_arrays(columns, schema=schema), rows.ids)
