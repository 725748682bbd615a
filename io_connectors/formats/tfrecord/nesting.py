"""Nested columns in the forms that features can hold."""

from __future__ import annotations

import pyarrow as pa

from recordmill.batches import list_items, map_entries, with_values
from recordmill.io_connectors.codecs.json_values.casting import cast
from recordmill.io_connectors.codecs.json_values.encoding import to_json
from recordmill.io_connectors.codecs.json_values.spelling import Spelling, spelling_of
from recordmill.schema import is_list, named_type, parts

_MAX_LIST_DEPTH = 2


def as_json(field: pa.Field) -> bool:
    """Whether a feature for each of the column's leaves could not hold it."""
    return not _fits(named_type(field.type), spelling_of(field), 0, False, False)


def _fits(kind: pa.DataType, spelling: Spelling, depth: int, in_struct: bool, gaps: bool) -> bool:
    gaps = gaps or bool(depth and spelling.null_forms)
    if pa.types.is_map(kind):
        kind = pa.list_(pa.struct([kind.key_field, kind.item_field]))
    if is_list(kind):
        fits_items = _fits(kind.value_type, spelling.of_items, depth + 1, in_struct, False)
        return depth < _MAX_LIST_DEPTH and fits_items
    if pa.types.is_struct(kind):
        fields = (_fits(f.type, spelling.of_key(f.name), depth, True, gaps) for f in kind)
        return bool(kind.num_fields) and all(fields)
    return not (gaps and in_struct)


def storable(column: pa.Array, field: pa.Field) -> pa.Array:
    """The column as JSON, or else with each map as a list of keys and values."""
    if as_json(field):
        return to_json(column, field)
    if any(isinstance(part, pa.BaseExtensionType) for part in parts(column.type)):
        column = cast(column, field, named_type(column.type))
    return _without_maps(column)


def storable_schema(schema: pa.Schema) -> pa.Schema:
    return pa.schema((f.name, storable(pa.nulls(0, f.type), f).type) for f in schema)


def _without_maps(column: pa.Array) -> pa.Array:
    kind = column.type
    if not any(map(pa.types.is_map, parts(kind))):
        return column
    if pa.types.is_struct(kind):
        fields = list(map(_without_maps, column.flatten()))
        return pa.StructArray.from_arrays(fields, kind.names, mask=column.is_null())
    lists = map_entries(column) if pa.types.is_map(kind) else column
    return with_values(lists, _without_maps(list_items(lists)))
