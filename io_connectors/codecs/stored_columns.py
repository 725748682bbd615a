"""From the Arrow types that a store gives to the planned ones."""

from __future__ import annotations

from collections.abc import Collection, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from recordmill.batches import BATCH_BYTES
from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors.codecs.value_text import parse_timestamps
from recordmill.schema import TIMESTAMP, first_repeat, require_column, standard_type, type_name

MAX_DEPTH = 32


def too_deep(where: str, column: str | None = None) -> DataError:
    reason = f"its types nest more than {MAX_DEPTH} levels deep. Write it again, flatter."
    return DataError(reason, file=where, column=column)


def _depth(kind: pa.DataType) -> int:
    return 1 + max((_depth(kind.field(n).type) for n in range(kind.num_fields)), default=-1)


def planned_schema(stored: pa.Schema, declared: pa.Schema, where: str) -> pa.Schema:
    """Each stored column with its declared type, or else its standard one."""
    if repeated := first_repeat(stored.names):
        reason = "two columns have this name. Give them distinct names."
        raise DataError(reason, file=where, column=repeated)
    kinds = {}
    for field in stored:
        if _depth(field.type) > MAX_DEPTH:
            raise too_deep(where, field.name)
        kinds[field.name] = standard_type(field.type)
        if field.name in declared.names:
            kinds[field.name] = _castable(field, declared.field(field.name).type)
    return pa.schema(kinds)


def require_declared(schema: pa.Schema, declared: pa.Schema) -> None:
    for name in declared.names:
        require_column(schema, name, ("schema", name))


def _castable(field: pa.Field, kind: pa.DataType) -> pa.DataType:
    try:
        _cast(pa.nulls(0, field.type), kind, True)
    except pa.ArrowException:
        reason = f"{type_name(field.type)} cannot be cast to {type_name(kind)}."
        raise ConfigError(reason, key=("schema", field.name)) from None
    return kind


def _cast(values: pa.Array, kind: pa.DataType, declared: bool) -> pa.Array:
    if values.type == kind:
        return values
    if kind == TIMESTAMP and standard_type(values.type) == pa.string():
        return parse_timestamps(values.cast(pa.string()))
    return pc.cast(values, options=pc.CastOptions(kind, allow_time_truncate=declared))


def conformed(
    batch: pa.RecordBatch, schema: pa.Schema, declared: Collection[str], where: str
) -> pa.RecordBatch:
    """The batch with exactly `schema`. A column that it lacks is null."""
    if batch.schema.equals(schema, check_metadata=True):
        return batch
    stored, columns = dict(zip(batch.schema.names, batch.columns, strict=True)), []
    for field in schema:
        if (values := stored.get(field.name)) is None:
            values = pa.nulls(batch.num_rows, field.type)
        try:
            columns.append(_cast(values, field.type, field.name in declared))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError):
            raise _misfit(values.type, field, field.name in declared, where) from None
    return pa.RecordBatch.from_arrays(columns, schema=schema)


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
