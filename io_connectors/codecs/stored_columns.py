"""From the Arrow types that a store gives to the planned ones."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator

import pyarrow as pa

from recordmill.batches import BATCH_BYTES, recast
from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors.codecs.json_values.casting import cast
from recordmill.io_connectors.codecs.value_text import parse_timestamps
from recordmill.schema import (
    TIMESTAMP,
    first_repeat,
    named_type,
    parts,
    standard_schema,
    standard_type,
    type_name,
    with_declared,
    with_parts,
)

MAX_DEPTH = 32


def too_deep(where: str, column: str | None = None) -> DataError:
    reason = f"its types nest more than {MAX_DEPTH} levels deep. Write it again, flatter."
    return DataError(reason, file=where, column=column)


def _depth(kind: pa.DataType) -> int:
    return 1 + max((_depth(kind.field(n).type) for n in range(kind.num_fields)), default=-1)


def planned_schema(stored: pa.Schema, declared: pa.Schema, where: str) -> pa.Schema:
    """Each stored column, or field of one, with its declared type or else its standard one."""
    if repeated := first_repeat(stored.names):
        reason = "two columns have this name. Give them distinct names."
        raise DataError(reason, file=where, column=repeated)
    for field in stored:
        if _depth(field.type) > MAX_DEPTH:
            raise too_deep(where, field.name)
    own = standard_schema(pa.schema(one.with_type(named_type(one.type)) for one in stored))
    planned = with_declared(own, {field.name: field.type for field in declared})
    for field, wanted in zip(own, planned, strict=True):
        require_castable(field, wanted.type)
    return planned


def require_castable(field: pa.Field, kind: pa.DataType) -> None:
    try:
        _cast(pa.nulls(0, field.type), field, kind, True)
    except pa.ArrowException:
        reason = f"{type_name(field.type)} cannot be cast to {type_name(kind)}."
        raise ConfigError(reason, key=("schema", field.name)) from None


def _cast(values: pa.Array, field: pa.Field, kind: pa.DataType, declared: bool) -> pa.Array:
    if values.type == kind:
        return values
    return cast(values, field, kind, functools.partial(_arrow_cast, declared))


def _arrow_cast(may_cut_times: bool, values: pa.Array, kind: pa.DataType) -> pa.Array:
    if any(map(pa.types.is_dictionary, parts(values.type))):
        values = values.cast(_without_views(values.type))
    if kind == TIMESTAMP and standard_type(values.type) == pa.string():
        return parse_timestamps(values.cast(pa.string()))
    return recast(values, kind, may_cut_times=may_cut_times)


def _without_views(kind: pa.DataType) -> pa.DataType:
    """Arrow cannot look up the values of Polars' categories as they are stored."""
    if pa.types.is_dictionary(kind) and pa.types.is_string_view(kind.value_type):
        return pa.dictionary(kind.index_type, pa.string())
    return with_parts(kind, _without_views)


def conformed(
    batch: pa.RecordBatch, schema: pa.Schema, declared: Collection[str], where: str
) -> pa.RecordBatch:
    """The batch with exactly `schema`. A column that it lacks is null."""
    own = batch.schema
    if own.equals(schema, check_metadata=True):
        return batch
    places, columns = {name: place for place, name in enumerate(own.names)}, []
    for field in schema:
        if (place := places.get(field.name)) is None:
            columns.append(pa.nulls(batch.num_rows, field.type))
        else:
            columns.append(
                as_planned(batch.column(place), own.field(place), field, declared, where)
            )
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def as_planned(
    values: pa.Array, stored: pa.Field, field: pa.Field, declared: Collection[str], where: str
) -> pa.Array:
    inside = (f"{field.name}.", f"{field.name}[")
    chosen = any(name == field.name or name.startswith(inside) for name in declared)
    try:
        return _cast(values, stored, field.type, chosen)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError):
        raise _misfit(values.type, field, chosen, where) from None


def _misfit(stored: pa.DataType, field: pa.Field, declared: bool, where: str) -> DataError:
    advice = f"Declare {'another' if declared else 'its'} type in `schema`."
    if pa.types.is_timestamp(stored) and stored.unit == "ns" and not declared:
        advice = (
            "In `schema`, declare it as timestamp to cut the nanoseconds, or int64 to keep them."
        )
    reason = f"a stored {stored} value does not fit {type_name(field.type)} exactly. {advice}"
    return DataError(reason, file=where, column=field.name)


def slices(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """The rows in pieces that will hold a few megabytes each once their types are standard."""
    size = batch.get_total_buffer_size()
    if size > 2 * BATCH_BYTES:
        size = batch.nbytes
    for place, kind in enumerate(batch.schema.types):
        if pa.types.is_dictionary(kind):
            words = batch.column(place).dictionary
            size += batch.num_rows * words.nbytes // max(len(words), 1)
    rows = -(-batch.num_rows // max(size // BATCH_BYTES, 1))
    return (batch.slice(start, rows) for start in range(0, batch.num_rows, rows or 1))
