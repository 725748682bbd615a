"""Structs as columns with dotted names."""

from __future__ import annotations

from collections.abc import Iterator

import pyarrow as pa

from recordmill.batches import list_items, map_entries, with_values
from recordmill.schema import is_list, item_type


def flat_schema(schema: pa.Schema) -> pa.Schema:
    empty = (pa.nulls(0, field.type) for field in schema)
    return pa.schema(
        (name, leaf.type)
        for field, array in zip(schema, empty, strict=True)
        for name, leaf in flatten(field.name, array)
    )


def flatten(name: str, array: pa.Array) -> Iterator[tuple[str, pa.Array]]:
    """A column per field of a struct. A list of structs gives a list per field."""
    if not has_struct(array.type):
        yield name, array
    elif is_list(array.type):
        for child, values in flatten(name, list_items(array)):
            yield child, with_values(array, values)
    else:
        for field, child in zip(array.type, array.flatten(), strict=True):
            yield from flatten(f"{name}.{field.name}", child)


def leaves(array: pa.Array) -> Iterator[pa.Array]:
    """The values inside lists, maps and structs, or else the array itself."""
    if pa.types.is_map(array.type):
        yield from leaves(map_entries(array))
    elif is_list(array.type):
        yield from leaves(list_items(array))
    elif pa.types.is_struct(array.type):
        for child in array.flatten():
            yield from leaves(child)
    else:
        yield array


def has_struct(kind: pa.DataType) -> bool:
    kind = item_type(kind)
    return bool(pa.types.is_struct(kind) and kind.num_fields)
