"""Steps that choose, retype or fill columns."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, TypeVar

import pyarrow as pa
import pydantic

from recordmill.engine.rows import (
    Rows,
    with_columns,
    with_fields,
)
from recordmill.engine.step import RowFunction, RowStep, step
from recordmill.engine.tasks.task import Scope
from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors.codecs.value_text import parse_timestamps
from recordmill.options import Names
from recordmill.schema import (
    TypeName,
    first_repeat,
    is_list,
    match_columns,
    parse_type,
    require_column,
    type_name,
)
from recordmill.transforms.rows import _nulls

_Value = TypeVar("_Value")
_REFUSALS = (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError)
_EMPTY_TEXT = pa.scalar("")


def by_column(schema: pa.Schema, by_selector: Mapping[str, _Value]) -> dict[str, _Value]:
    """A map whose keys are names, ranges or patterns, as a map by name. Later keys win."""
    return {
        name: value
        for selector, value in by_selector.items()
        for name in match_columns(schema, [selector], "columns")
    }


@step
class Select(RowStep):
    """Keeps, orders and renames columns."""

    columns: list[str | dict[str, str]] | None = None
    """Names, ranges (`I1..I13`), patterns (`C*`) and renamings (`{new: old}`). By default, all."""
    drop: Names | None = None
    """Names, ranges and patterns to leave out."""
    rename: dict[str, str] | None = None
    """Old name to new name."""

    def _pairs(self, schema: pa.Schema) -> list[tuple[str, str]]:
        """Each output column's old and new name."""
        pairs: list[tuple[str, str]] = []
        for item in schema.names if self.columns is None else self.columns:
            if isinstance(item, str):
                pairs += [(name, name) for name in match_columns(schema, [item], "columns")]
            else:
                pairs += [(require_column(schema, o, "columns").name, n) for n, o in item.items()]
        dropped = match_columns(schema, self.drop or [], "drop")
        renamed = self.rename or {}
        pairs = [pair for pair in dict.fromkeys(pairs) if pair[0] not in dropped]
        for old in renamed:
            require_column(pa.schema([schema.field(name) for name, _ in pairs]), old, "rename")
        pairs = [(old, renamed.get(old, new)) for old, new in pairs]
        if repeated := first_repeat(new for _, new in pairs):
            raise ConfigError(f"two columns would be called '{repeated}'.", key="columns")
        if not pairs:
            raise ConfigError("no column is left.", key="columns")
        return pairs

    def _schema(self, *inputs: pa.Schema) -> pa.Schema:
        (schema,) = inputs
        return pa.schema([schema.field(old).with_name(new) for old, new in self._pairs(schema)])

    def _needs(self, wanted: set[str], *inputs: pa.Schema) -> list[set[str]]:
        return [{old for old, _ in self._pairs(inputs[0])}]

    def _made_from(self, schema: pa.Schema) -> dict[str, list[str]]:
        return {new: [old] for old, new in self._pairs(schema) if new != old}

    def _for_fewer_columns(self, *inputs: pa.Schema) -> Select:
        return Select(columns=[{new: old} for old, new in self._pairs(inputs[0])])

    def _function(self, schema: pa.Schema) -> RowFunction:
        return functools.partial(_select, self._pairs(schema))


def _select(pairs: Sequence[tuple[str, str]], rows: Rows, _: Scope) -> Rows:
    batch = rows.batch.select([old for old, _ in pairs]).rename_columns([new for _, new in pairs])
    return Rows(batch, rows.ids)


@step
class Cast(RowStep):
    """Changes column types. Only a cast to a float may round; any other loss fails the run."""

    _column_by_column = True

    columns: Annotated[dict[str, TypeName], pydantic.Field(min_length=1)]
    """Name, range or pattern to type."""

    def _uses(self, schema: pa.Schema) -> Sequence[str]:
        return list(by_column(schema, self.columns))

    def _schema(self, *inputs: pa.Schema) -> pa.Schema:
        (schema,) = inputs
        fields = [pa.field(n, parse_type(t)) for n, t in by_column(schema, self.columns).items()]
        for field in fields:
            old = schema.field(field.name).type
            try:
                convert(pa.nulls(1, old), field.type)
            except _REFUSALS:
                raise ConfigError(
                    f"column '{field.name}' is {type_name(old)} and cannot be cast to "
                    f"{type_name(field.type)}. A derive step may do it.",
                    key="columns",
                ) from None
        return with_fields(schema, fields)

    def _function(self, schema: pa.Schema) -> RowFunction:
        return functools.partial(_cast, self._uses(schema), self._schema(schema))


def convert(values: pa.Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_string(values.type) and pa.types.is_timestamp(kind):
        return parse_timestamps(values).cast(kind)
    item = kind.value_type if is_list(kind) else kind
    return values.cast(kind, safe=not pa.types.is_floating(item))


def _cast(names: Sequence[str], schema: pa.Schema, rows: Rows, scope: Scope) -> Rows:
    columns = {}
    for name in names:
        kind = schema.field(name).type
        try:
            columns[name] = convert(rows.batch.column(name), kind)
        except _REFUSALS as failure:
            raise DataError(
                f"step '{scope.label}' cannot cast to {type_name(kind)}: {str(failure)[:200]}. "
                "Filter such rows out first, or round or TRY_CAST them in a derive step.",
                column=name,
            ) from failure
    return with_columns(rows, schema, columns)


@step
class FillNull(RowStep):
    """Replaces nulls with a value."""

    _column_by_column = True

    columns: Annotated[dict[str, Any], pydantic.Field(min_length=1)]
    """Name, range or pattern to value. A column of unknown type takes the value's type."""

    def _fillers(self, schema: pa.Schema) -> dict[str, pa.Scalar]:
        values = by_column(schema, self.columns)
        return {name: _filler(value, schema.field(name)) for name, value in values.items()}

    def _uses(self, schema: pa.Schema) -> Sequence[str]:
        return list(by_column(schema, self.columns))

    def _schema(self, *inputs: pa.Schema) -> pa.Schema:
        (schema,) = inputs
        fillers = self._fillers(schema).items()
        return with_fields(schema, [schema.field(n).with_type(f.type) for n, f in fillers])

    def _function(self, schema: pa.Schema) -> RowFunction:
        return functools.partial(_fill, self._fillers(schema), self._schema(schema))


def _filler(value: Any, field: pa.Field) -> pa.Scalar:
    try:
        given = pa.array([value])
        filler = (given if pa.types.is_null(field.type) else convert(given, field.type))[0]
    except (*_REFUSALS, OverflowError):
        filler = None
    if filler is None or not filler.is_valid:
        reason = f"{value!r} is no value for column '{field.name}' ({type_name(field.type)})."
        raise ConfigError(reason, key="columns")
    return filler


def _fill(fillers: Mapping[str, pa.Scalar], schema: pa.Schema, rows: Rows, _: Scope) -> Rows:
    columns = {name: _filled(rows.batch.column(name), own) for name, own in fillers.items()}
    return with_columns(rows, schema, columns)


def _filled(column: pa.Array, filler: pa.Scalar) -> pa.Array:
    if column.type != filler.type:
        column = column.cast(filler.type)
    if not column.null_count:
        return column
    # As a rule a null's place holds no bytes, and then nothing needs to be copied.
    if filler == _EMPTY_TEXT and _nulls.hold_no_bytes(column):
        buffers = [None, *column.buffers()[1:]]
        return pa.Array.from_buffers(filler.type, len(column), buffers, 0, column.offset)
    return column.fill_null(filler)
