"""Steps that choose, retype or fill columns."""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, TypeVar

import pyarrow as pa
import pydantic

from recordmill import casts, resources
from recordmill.casts import LossError, cast_revision
from recordmill.engine.compute.batch import Batch, Stream
from recordmill.engine.compute.fields import (
    FieldPath,
    columns_of,
    match_fields,
    require_field,
    with_replaced,
    with_types,
)
from recordmill.engine.compute.streams import in_slices
from recordmill.engine.logical.step import RowStep, step
from recordmill.engine.physical.builder import BuildContext, PlanBuilder
from recordmill.engine.runtime.task import RowFunction, TaskContext
from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors.codecs.json_values.casting import cast
from recordmill.options import Names
from recordmill.schema import (
    TypeName,
    first_repeat,
    is_json,
    parse_type,
    type_name,
)
from recordmill.transforms.rows import _nulls

_Value = TypeVar("_Value")
_REFUSALS = (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError)
_EMPTY_TEXT = pa.scalar("")
_SMALL_FILLER_BYTES = 256


def by_field(schema: pa.Schema, by_selector: Mapping[str, _Value]) -> dict[FieldPath, _Value]:
    """A map whose keys are names, ranges or patterns, as a map by field. Later keys win."""
    return {
        path: value
        for selector, value in by_selector.items()
        for path in match_fields(schema, [selector], "columns")
    }


@step
class Select(RowStep):
    """Keeps, orders and renames columns. A struct's field, as in `meta.url`, becomes a column."""

    _wire_name = "Select"

    columns: list[str | dict[str, str]] | None = None
    """Names, ranges (`I1..I13`), patterns (`C*`) and renamings (`{new: old}`). By default, all."""
    drop: Names | None = None
    """Names, ranges and patterns to leave out."""
    rename: dict[str, str] | None = None
    """Old name to new name."""

    def _pairs(self, schema: pa.Schema) -> list[tuple[FieldPath, str]]:
        """Where each output column comes from, and its name."""
        pairs: list[tuple[FieldPath, str]] = []
        for item in schema.names if self.columns is None else self.columns:
            if isinstance(item, str):
                pairs += [(path, str(path)) for path in match_fields(schema, [item], "columns")]
            else:
                pairs += [(require_field(schema, o, "columns"), n) for n, o in item.items()]
        dropped = match_fields(schema, self.drop or [], "drop")
        renamed = self.rename or {}
        pairs = [pair for pair in dict.fromkeys(pairs) if pair[0] not in dropped]
        for old in renamed:
            if old not in (str(path) for path, _ in pairs):
                kept = pa.schema([path.field(schema) for path, _ in pairs])
                require_field(kept, old, "rename")
                pairs.append((require_field(schema, old, "rename"), old))
        pairs = [(old, renamed.get(str(old), new)) for old, new in pairs]
        if repeated := first_repeat(new for _, new in pairs):
            raise ConfigError(f"two columns would be called '{repeated}'.", key="columns")
        if not pairs:
            raise ConfigError("no column is left.", key="columns")
        return pairs

    def _dropped_fields(self, schema: pa.Schema) -> list[FieldPath]:
        """The fields that are left out of a struct that stays."""
        kept = [old.names for old, _ in self._pairs(schema)]
        dropped = match_fields(schema, self.drop or [], "drop")
        return [
            path
            for path in dropped
            if any(path.names[:size] in kept for size in range(1, len(path.names)))
            and not any(FieldPath(path.names[:size]) in dropped for size in range(len(path.names)))
        ]

    def _schema(self, *inputs: pa.Schema) -> pa.Schema:
        (schema,) = inputs
        rest = with_types(schema, dict.fromkeys(self._dropped_fields(schema)))
        for old, _ in self._pairs(schema):
            require_field(rest, str(old), "drop")
        return pa.schema([old.field(rest).with_name(new) for old, new in self._pairs(schema)])

    def _needs(self, wanted: set[str], *inputs: pa.Schema) -> list[set[str]]:
        return [{old.column for old, _ in self._pairs(inputs[0])}]

    def _looks_at(self, *inputs: pa.Schema) -> set[str]:
        paths = [*(old for old, _ in self._pairs(inputs[0])), *self._dropped_fields(inputs[0])]
        return {path.column for path in paths if path.names[1:]}

    def _made_from(self, schema: pa.Schema) -> dict[str, list[str]]:
        return {new: [old.column] for old, new in self._pairs(schema) if new != old.column}

    def _for_fewer_columns(self, *inputs: pa.Schema) -> Select:
        return Select(
            columns=[{new: str(old)} for old, new in self._pairs(inputs[0])],
            drop=list(map(str, self._dropped_fields(inputs[0]))) or None,
        )

    def _function(self, schema: pa.Schema) -> RowFunction:
        dropped = dict.fromkeys(self._dropped_fields(schema))
        rest = with_types(schema, dropped)
        return functools.partial(_select, self._pairs(schema), dropped, rest, self._schema(schema))


def _select(
    pairs: Sequence[tuple[FieldPath, str]],
    dropped: Mapping[FieldPath, None],
    rest: pa.Schema,
    schema: pa.Schema,
    rows: Batch,
    _: TaskContext,
) -> Batch:
    batch = with_replaced(rows, rest, dropped).data if dropped else rows.data
    columns = [old.values(batch) for old, _ in pairs]
    return Batch(pa.RecordBatch.from_arrays(columns, schema=schema), rows.ids)


@step
class Cast(RowStep):
    """Changes column types. Only a cast to a float may round; any other loss fails the run."""

    _wire_name = "Cast"
    _column_by_column = True

    columns: Annotated[dict[str, TypeName], pydantic.Field(min_length=1)]
    """Name, range or pattern to type."""

    def _uses(self, schema: pa.Schema) -> Sequence[str]:
        return columns_of(by_field(schema, self.columns))

    def _types(self, schema: pa.Schema) -> dict[FieldPath, pa.DataType]:
        return {path: parse_type(name) for path, name in by_field(schema, self.columns).items()}

    def _schema(self, *inputs: pa.Schema) -> pa.Schema:
        (schema,) = inputs
        kinds = self._types(schema)
        for path, kind in kinds.items():
            old = path.field(schema)
            try:
                cast(pa.nulls(1, old.type), old, kind)
            except _REFUSALS:
                raise ConfigError(
                    f"column '{path}' is {type_name(old.type)} and cannot be cast to "
                    f"{type_name(kind)}. A derive step may do it.",
                    key="columns",
                ) from None
        return with_types(schema, kinds)

    def _revision(self, *schemas: pa.Schema) -> int:
        kinds = self._types(schemas[0]).items()
        return max(cast_revision(path.field(schemas[0]).type, kind) for path, kind in kinds)

    def _function(self, schema: pa.Schema) -> RowFunction:
        changes = {path: (path.field(schema), kind) for path, kind in self._types(schema).items()}
        return functools.partial(_cast, changes, self._schema(schema))


def _cast(
    changes: Mapping[FieldPath, tuple[pa.Field, pa.DataType]],
    schema: pa.Schema,
    rows: Batch,
    context: TaskContext,
) -> Batch:
    columns = {}
    for path, (old, kind) in changes.items():
        try:
            columns[path] = cast(path.values(rows.data), old, kind)
        except _REFUSALS as failure:
            reason = f"step '{context.label}' cannot cast to {type_name(kind)}"
            if isinstance(failure, LossError):
                reason += f". {failure.explained(old.with_name(str(path)))}"
            else:
                reason += (
                    f": {str(failure)[:200]}. "
                    "Filter such rows out first, or round or TRY_CAST them in a derive step."
                )
            raise DataError(reason, column=str(path)) from failure
    return with_replaced(rows, schema, columns)


@step
class FillNull(RowStep):
    """Replaces nulls with a value."""

    _wire_name = "FillNull"
    _column_by_column = True

    columns: Annotated[dict[str, Any], pydantic.Field(min_length=1)]
    """Name, range or pattern to value. A column of unknown type takes the value's type."""

    def _fillers(self, schema: pa.Schema) -> dict[FieldPath, pa.Scalar]:
        values = by_field(schema, self.columns)
        return {path: _filler(value, path.field(schema)) for path, value in values.items()}

    def _uses(self, schema: pa.Schema) -> Sequence[str]:
        return columns_of(by_field(schema, self.columns))

    def _schema(self, *inputs: pa.Schema) -> pa.Schema:
        (schema,) = inputs
        return with_types(schema, {path: own.type for path, own in self._fillers(schema).items()})

    def _function(self, schema: pa.Schema) -> RowFunction:
        return functools.partial(_fill, self._fillers(schema), self._schema(schema))

    def _build(self, context: BuildContext, *inputs: PlanBuilder) -> PlanBuilder:
        (builder,) = inputs
        sizes = [pa.repeat(filler, 1).nbytes for filler in self._fillers(builder.schema).values()]
        if max(sizes) <= _SMALL_FILLER_BYTES:
            return super()._build(context, builder)
        most, fill = 1 + 4 * resources.sizes().batch // sum(sizes), self._function(builder.schema)
        return builder.map(functools.partial(_in_slices, fill, most), self._schema(builder.schema))


def _in_slices(function: RowFunction, most: int, stream: Stream, context: TaskContext) -> Stream:
    return (function(rows, context) for rows in in_slices(stream, most))


def _filler(value: Any, field: pa.Field) -> pa.Scalar:
    try:
        is_text = is_json(field.type) and value is not None
        given = pa.array([json.dumps(value, separators=(",", ":")) if is_text else value])
        filler = (given if pa.types.is_null(field.type) else casts.cast(given, field.type))[0]
    except (*_REFUSALS, OverflowError, TypeError):
        filler = None
    if filler is None or not filler.is_valid:
        reason = f"{value!r} is no value for column '{field.name}' ({type_name(field.type)})."
        raise ConfigError(reason, key="columns")
    return filler


def _fill(
    fillers: Mapping[FieldPath, pa.Scalar], schema: pa.Schema, rows: Batch, _: TaskContext
) -> Batch:
    columns = {path: _filled(path.values(rows.data), own) for path, own in fillers.items()}
    return with_replaced(rows, schema, columns)


def _filled(column: pa.Array, filler: pa.Scalar) -> pa.Array:
    if column.type != filler.type:
        column = casts.cast(column, filler.type)
    if not column.null_count:
        return column
    if isinstance(column, pa.ExtensionArray):
        return column.storage.fill_null(filler.value).cast(column.type)
    # As a rule a null's place holds no bytes, and then nothing needs to be copied.
    if filler == _EMPTY_TEXT and _nulls.hold_no_bytes(column):
        buffers = [None, *column.buffers()[1:]]
        return pa.Array.from_buffers(filler.type, len(column), buffers, 0, column.offset)
    return column.fill_null(filler)
