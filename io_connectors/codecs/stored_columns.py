"""From the Arrow types that a store gives to the planned ones."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recordmill import resources
from recordmill.batches import edges_of
from recordmill.casts import Allow, LossError
from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors.codecs.json_values.casting import cast
from recordmill.schema import (
    first_repeat,
    named_type,
    parse_schema,
    parts,
    standard_schema,
    standard_type,
    type_name,
    with_declared,
)

MAX_DEPTH = 32
_IF_DECLARED = Allow.NEAREST_FLOAT | Allow.CUT_NANOSECONDS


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
    standard = standard_schema(
        pa.schema(field.with_type(named_type(field.type)) for field in stored)
    )
    planned = with_declared(standard, {field.name: field.type for field in declared})
    for field, wanted in zip(standard, planned, strict=True):
        require_castable(field, wanted.type)
    return planned


def revision_of_declared(declared: Any) -> int:
    """Of a reader with this `schema`. Revision 1 could lose a value in a cast to such a type."""
    kinds = [part for field in parse_schema(declared or {}) for part in parts(field.type)]
    types = pa.types
    tests = (
        types.is_floating,
        types.is_decimal,
        types.is_boolean,
        types.is_struct,
        types.is_date,
        types.is_time,
    )
    return 2 if any(test(kind) for kind in kinds for test in tests) else 1


def require_castable(field: pa.Field, kind: pa.DataType) -> None:
    try:
        cast(pa.nulls(0, field.type), field, kind)
    except pa.ArrowException:
        reason = f"{type_name(field.type)} cannot be cast to {type_name(kind)}."
        raise ConfigError(reason, key=("schema", field.name)) from None


def conformed(
    batch: pa.RecordBatch, schema: pa.Schema, declared: Collection[str], where: str
) -> pa.RecordBatch:
    """The batch with exactly `schema`. A column that it lacks is null."""
    stored_schema = batch.schema
    if stored_schema.equals(schema, check_metadata=True):
        return batch
    indices, columns = {name: index for index, name in enumerate(stored_schema.names)}, []
    for field in schema:
        if (index := indices.get(field.name)) is None:
            columns.append(pa.nulls(batch.num_rows, field.type))
        else:
            columns.append(
                as_planned(batch.column(index), stored_schema.field(index), field, declared, where)
            )
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def as_planned(
    values: pa.Array, stored: pa.Field, field: pa.Field, declared: Collection[str], where: str
) -> pa.Array:
    inside = (f"{field.name}.", f"{field.name}[")
    chosen = any(name == field.name or name.startswith(inside) for name in declared)
    try:
        return cast(values, stored, field.type, _IF_DECLARED if chosen else Allow.NOTHING)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as failure:
        raise _misfit(values.type, field, chosen, where, failure) from None


def _misfit(
    stored: pa.DataType, field: pa.Field, declared: bool, where: str, failure: Exception
) -> DataError:
    advice = f"Declare {'another' if declared else 'its'} type in `schema`."
    if declared and isinstance(failure, LossError):
        advice = f"{failure.explained(field)} {advice}"
    if pa.types.is_timestamp(stored) and stored.unit == "ns" and not declared:
        advice = (
            "In `schema`, declare it as timestamp to cut the nanoseconds, or int64 to keep them."
        )
    reason = f"a stored {stored} value does not fit {type_name(field.type)} exactly. {advice}"
    return DataError(reason, file=where, column=field.name)


def slices(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """The rows in pieces that will hold a few megabytes each once their types are standard."""
    size = batch.get_total_buffer_size()
    if size > 2 * resources.sizes().batch:
        size = batch.nbytes
    for index, kind in enumerate(batch.schema.types):
        if pa.types.is_dictionary(kind):
            distinct = batch.column(index).dictionary
            size += batch.num_rows * distinct.nbytes // max(len(distinct), 1)
    rows = -(-batch.num_rows // max(size // resources.sizes().batch, 1))
    for start in range(0, batch.num_rows, rows or 1):
        yield from cut_for_decoding(batch.slice(start, rows))


def cut_for_decoding(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """The batch, cut if it repeats long values of a dictionary."""
    coded = [
        batch.column(index)
        for index, kind in enumerate(batch.schema.types)
        if pa.types.is_dictionary(kind) and standard_type(kind) in (pa.string(), pa.binary())
    ]
    if not coded:
        return iter([batch])
    before = edges_of(sum(map(_decoded_lengths, coded)))
    step = resources.sizes().largest_batch
    cuts = np.searchsorted(before, np.arange(step, before[-1], step))
    edges = np.unique([0, *cuts, batch.num_rows]).tolist()
    return (batch[start:stop] for start, stop in itertools.pairwise(edges))


def _decoded_lengths(column: pa.Array) -> NDArray[np.int64]:
    lengths = pc.binary_length(column.dictionary.cast(pa.large_binary()))
    return np.asarray(lengths.take(column.indices).fill_null(0))
