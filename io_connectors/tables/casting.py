"""Fitting rows to a table's schema without changing a value."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import pyarrow as pa

from recordmill.batches import list_items, list_offsets
from recordmill.casts import Allow, KeyPath, NullError, cast
from recordmill.errors import ConfigError, DataError, suggestion
from recordmill.io_connectors.codecs.json_values.encoding import to_json
from recordmill.io_connectors.codecs.value_text import scalar_text
from recordmill.schema import JSON, is_list, is_number, named_type, standard_type, type_name

_types = pa.types
AS_TEXT = (JSON, pa.uuid(), pa.struct([]))


def check_fits(schema: pa.Schema, target: pa.Schema, table: str) -> None:
    """Refuses what the two schemas already show to be impossible."""
    for name in schema.names:
        if name not in target.names:
            raise ConfigError(
                f"{table} has no column '{name}'. {suggestion(name, target.names)} "
                "Rename it, or leave it out with `select`."
            )
    for field in target:
        if field.name not in schema.names:
            raise ConfigError(
                f"{table} has a column '{field.name}' that the rows lack. Add it with `derive`."
            )
        kind = schema.field(field.name).type
        if not _castable(named_type(kind), standard_type(field.type)):
            raise ConfigError(
                f"column '{field.name}' is {type_name(kind)}, but {type_name(field.type)} in "
                f"{table}. Convert it with `cast` or `derive`."
            )


def _castable(kind: pa.DataType, target: pa.DataType) -> bool:
    if kind == target or _types.is_null(kind):
        return True
    if isinstance(target, pa.BaseExtensionType):
        return _castable(kind, standard_type(target.storage_type))
    if kind in AS_TEXT:
        return bool(_types.is_string(target))
    if is_list(kind) and is_list(target):
        return _castable(kind.value_type, target.value_type)
    if _types.is_map(kind) and _types.is_map(target):
        pairs = [(kind.key_type, target.key_type), (kind.item_type, target.item_type)]
        return all(_castable(*map(standard_type, pair)) for pair in pairs)
    if _types.is_struct(kind) and _types.is_struct(target):
        return set(kind.names) == set(target.names) and all(
            _castable(field.type, target.field(field.name).type) for field in kind
        )
    if _types.is_string(target):
        return bool(_types.is_integer(kind) or _types.is_date(kind) or _types.is_binary(kind))
    if _types.is_string(kind):
        return bool(_types.is_date(target) or _types.is_binary(target))
    if _types.is_boolean(kind):
        return bool(_types.is_integer(target))
    if _types.is_time(kind):
        return bool(_types.is_time(target))
    pair = (kind, target)
    return all(map(is_number, pair)) or all(
        _types.is_date(side) or _types.is_timestamp(side) for side in pair
    )


def fit(batch: pa.RecordBatch, target: pa.Schema, table: str) -> pa.RecordBatch:
    """The batch with the target's columns, or a `DataError` that names the column."""
    arrays = []
    for field in target:
        array = batch.column(field.name)
        try:
            if array.null_count and not field.nullable:
                raise NullError(field.name)
            arrays.append(cast(array, field.type, Allow.NOTHING, partial(_as_text, field.name)))
        except NullError:
            reason = "the table allows no null here. Use `fill_null` or `filter`."
            raise DataError(reason, file=table, column=field.name) from None
        except pa.ArrowException:
            raise DataError(
                f"a {type_name(array.type)} value does not fit the table's "
                f"{type_name(field.type)} exactly. Convert it with `cast` or `derive`.",
                file=table,
                column=field.name,
            ) from None
    return pa.RecordBatch.from_arrays(arrays, schema=target)


def _as_text(name: str, array: pa.Array, target: pa.DataType, _: KeyPath) -> pa.Array | None:
    if array.type not in AS_TEXT or standard_type(target) != pa.string():
        return None
    if array.type == pa.uuid():
        return scalar_text(array).cast(target)
    return to_json(array, pa.field(name, array.type)).storage.cast(target)


def with_elements(
    array: pa.Array, target: pa.DataType, convert: Callable[[pa.Array, pa.Field], pa.Array]
) -> pa.Array:
    """A list or map array of type `target`, its elements having gone through `convert`."""
    if _types.is_map(array.type):
        entries = pa.struct([array.type.key_field, array.type.item_field])
        array = array.view(pa.list_(pa.field("entries", entries, nullable=False)))
    offsets = pa.array(list_offsets(array))
    values, mask = list_items(array), array.is_null() if array.null_count else None
    if _types.is_map(target):
        keys, items = map(convert, values.flatten(), (target.key_field, target.item_field))
        return pa.MapArray.from_arrays(offsets.cast(pa.int32()), keys, items, target, mask=mask)
    layout = pa.LargeListArray if _types.is_large_list(target) else pa.ListArray
    return layout.from_arrays(offsets, convert(values, target.value_field), target, mask=mask)
