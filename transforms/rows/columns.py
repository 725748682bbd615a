"""Steps that choose, retype or fill columns."""

from __future__ import annotations

import functools
import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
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
from recordmill.engine.compute.stacking import Stackable
from recordmill.engine.compute.streams import in_slices
from recordmill.engine.logical.bound_step import (
    BatchFunction,
    BoundStep,
    Column,
    Servable,
    StepContext,
    Use,
    reading,
)
from recordmill.engine.logical.step import step
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors.codecs.json_values.casting import cast
from recordmill.options import ONE_OR_MORE, Names
from recordmill.schema import (
    TypeName,
    first_repeat,
    is_json,
    parse_type,
    type_name,
)
from recordmill.transforms.rows import _nulls
from recordmill.transforms.rows.row_step import RowStep, bound_map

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


def _changed(how: Mapping[FieldPath, str], exact: Collection[str] = ()) -> dict[str, Column]:
    """Each column is defined by what is done to it, whatever the step does to others."""
    definitions: dict[str, list[Any]] = {}
    for path, change in how.items():
        definitions.setdefault(path.column, []).append([path.names[1:], change])
    return {
        name: Column.of([name], definition=own, is_one_to_one=name in exact)
        for name, own in definitions.items()
    }


_Chosen = list[str | dict[str, str]]
_ONE_OR_MORE = pydantic.BeforeValidator(ONE_OR_MORE.func, json_schema_input_type=str | _Chosen)


@step
class Select(RowStep):
    """Keeps, orders and renames columns. A struct's field, as in `meta.url`, becomes a column."""

    _wire_name = "Select"

    columns: Annotated[_Chosen, _ONE_OR_MORE] | None = None
    """Names, ranges (`I1..I13`), patterns (`C*`) and renamings (`{new: old}`). By default, all."""
    drop: Names | None = None
    """Names, ranges and patterns to leave out."""
    rename: dict[str, str] | None = None
    """Old name to new name."""

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        (schema,) = inputs
        pairs = self._pairs(schema)
        dropped = dict.fromkeys(self._dropped_fields(schema, [old for old, _ in pairs]))
        sources, narrowed = columns_of(old for old, _ in pairs), columns_of(dropped)
        rest = with_types(pa.schema(map(schema.field, sources)), dropped)
        for old, _ in pairs:
            require_field(rest, str(old), "drop")
        columns = {}
        for old, new in pairs:
            if old.names[1:] or old.column in narrowed:
                columns[new] = Column.of(
                    [old.column],
                    definition=old.names[1:],
                    kind="computed" if old.names[1:] else "rearranged",
                )
            elif new != old.column:
                columns[new] = Column.copy_of(old.column)
        return bound_map(
            lambda result: functools.partial(_select, pairs, dropped, rest, result),
            pa.schema(old.field(rest).with_name(new) for old, new in pairs),
            reads=[reading(sources, Use.WHOLE)],
            columns=columns,
        )

    def _dropped_fields(self, schema: pa.Schema, kept: Sequence[FieldPath]) -> list[FieldPath]:
        """The fields that are left out of a struct that stays."""
        dropped = match_fields(schema, self.drop or [], "drop")

        def is_within(path: FieldPath, others: Sequence[FieldPath]) -> bool:
            return any(FieldPath(path.names[:size]) in others for size in range(len(path.names)))

        return [path for path in dropped if is_within(path, kept) and not is_within(path, dropped)]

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


def _select(
    pairs: Sequence[tuple[FieldPath, str]],
    dropped: Mapping[FieldPath, None],
    rest: pa.Schema,
    schema: pa.Schema,
    rows: Batch,
    _: StepContext,
) -> Batch:
    batch = with_replaced(rows, rest, dropped).data if dropped else rows.data
    hidden = rows.data.columns[: len(schema) - len(pairs)]
    columns = [*hidden, *(old.values(batch) for old, _ in pairs)]
    return Batch(pa.RecordBatch.from_arrays(columns, schema=schema), rows.ids)


@step
class Cast(RowStep):
    """Changes column types. Only a cast to a float may round; any other loss fails the run."""

    _wire_name = "Cast"

    columns: Annotated[dict[str, TypeName], pydantic.Field(min_length=1)]
    """Name, range or pattern to type."""

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        (schema,) = inputs
        kinds = {path: parse_type(name) for path, name in by_field(schema, self.columns).items()}
        changes = {path: (path.field(schema), kind) for path, kind in kinds.items()}
        for old, kind in changes.values():
            try:
                cast(pa.nulls(1, old.type), old, kind)
            except _REFUSALS:
                raise ConfigError(
                    f"column '{old.name}' is {type_name(old.type)} and cannot be cast to "
                    f"{type_name(kind)}. A derive step may do it.",
                    key="columns",
                ) from None
        names = columns_of(kinds)
        exact = [
            str(path)
            for path, kind in kinds.items()
            if kind == pa.string() or pa.types.is_integer(kind)
        ]
        return bound_map(
            lambda result: functools.partial(_cast, changes, result),
            with_types(schema, kinds),
            width=len(names),
            reads=[reading(names)],
            columns=_changed({path: type_name(kind) for path, kind in kinds.items()}, exact),
            revision=max(cast_revision(old.type, kind) for old, kind in changes.values()),
        )


def _cast(
    changes: Mapping[FieldPath, tuple[pa.Field, pa.DataType]],
    schema: pa.Schema,
    rows: Batch,
    context: StepContext,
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

    columns: Annotated[dict[str, Any], pydantic.Field(min_length=1)]
    """Name, range or pattern to value. A column of unknown type takes the value's type."""

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        (schema,) = inputs
        values = by_field(schema, self.columns)
        fillers = {path: _filler(value, path.field(schema)) for path, value in values.items()}
        names, sizes = (
            columns_of(fillers),
            [pa.repeat(filler, 1).nbytes for filler in fillers.values()],
        )

        def build_in_slices(context: BuildContext, builder: PlanBuilder) -> PlanBuilder:
            most = 1 + 4 * resources.sizes().batch // sum(sizes)
            fill = functools.partial(_fill, fillers, context.schema)
            return builder.map(functools.partial(_in_slices, fill, most), context.schema)

        bound = bound_map(
            lambda result: functools.partial(_fill, fillers, result),
            with_types(schema, {path: filler.type for path, filler in fillers.items()}),
            width=len(names),
            reads=[reading(names)],
            columns=_changed({path: str(filler) for path, filler in fillers.items()}),
        )
        if max(sizes) > _SMALL_FILLER_BYTES:
            return replace(bound, build=build_in_slices)
        if any(path.names[1:] for path in fillers):
            return bound
        stackable = Stackable(
            functools.partial(_fill, fillers, bound.schema_of("")),
            {path.column: repr(value) for path, value in values.items()},
            lambda stack: functools.partial(_filled, filler=fillers[FieldPath((stack[0],))]),
        )
        return replace(bound, serving=Servable(lambda: stackable))


def _in_slices(function: BatchFunction, most: int, stream: Stream, context: StepContext) -> Stream:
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
    fillers: Mapping[FieldPath, pa.Scalar], schema: pa.Schema, rows: Batch, _: StepContext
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
