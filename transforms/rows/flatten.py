"""`Flatten`: the fields of structs as columns."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

import pyarrow as pa

from recordmill.engine.compute.batch import Batch
from recordmill.engine.logical.step import RowStep, step
from recordmill.engine.runtime.task import RowFunction, TaskContext
from recordmill.errors import ConfigError
from recordmill.io_connectors.codecs.flattening import flat_schema, flatten, has_struct
from recordmill.options import Names
from recordmill.schema import first_repeat, match_columns, type_name


@step
class Flatten(RowStep):
    """Replaces a struct with its fields, named as in `user.age`, at any depth.

    A list of structs gives a list for each field.
    """

    _wire_name = "Flatten"

    columns: Names | None = None
    """Names, ranges or patterns. By default, every column that holds a struct."""

    def _structs(self, schema: pa.Schema) -> list[str]:
        names = match_columns(schema, self.columns, "columns") if self.columns else schema.names
        for field in (schema.field(name) for name in self.columns or () if name in schema.names):
            if not (has_struct(field.type) or pa.types.is_null(field.type)):
                reason = f"column '{field.name}' is {type_name(field.type)}, not a struct."
                raise ConfigError(reason, key="columns")
        return [name for name in names if has_struct(schema.field(name).type)]

    def _fields(self, schema: pa.Schema) -> Iterator[tuple[str, pa.Field]]:
        """Each of the output's fields, and the column that it comes from."""
        structs = self._structs(schema)
        for field in schema:
            own = flat_schema(pa.schema([field])) if field.name in structs else [field]
            yield from ((field.name, one) for one in own)

    def _schema(self, *inputs: pa.Schema) -> pa.Schema:
        schema = pa.schema(field for _, field in self._fields(inputs[0]))
        if repeated := first_repeat(schema.names):
            reason = f"two columns would be called '{repeated}'. Rename one with select."
            raise ConfigError(reason, key="columns")
        return schema

    def _needs(self, wanted: set[str], *inputs: pa.Schema) -> list[set[str]]:
        named = match_columns(inputs[0], self.columns or [], "columns")
        return [{name for name, f in self._fields(inputs[0]) if f.name in wanted} | set(named)]

    def _looks_at(self, *inputs: pa.Schema) -> set[str]:
        return set(self._structs(inputs[0]))

    def _made_from(self, schema: pa.Schema) -> dict[str, list[str]]:
        return {field.name: [name] for name, field in self._fields(schema) if field.name != name}

    def _function(self, schema: pa.Schema) -> RowFunction:
        return functools.partial(_flatten, self._structs(schema), self._schema(schema))


def _flatten(structs: Sequence[str], schema: pa.Schema, rows: Batch, _: TaskContext) -> Batch:
    columns = []
    for name, column in zip(rows.data.schema.names, rows.data.columns, strict=True):
        columns += [own for _, own in flatten(name, column)] if name in structs else [column]
    return Batch(pa.RecordBatch.from_arrays(columns, schema=schema), rows.ids)
