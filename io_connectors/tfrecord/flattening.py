"""Structs as columns with dotted names."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordmill.schema import is_list


def flat_schema(schema: pa.Schema) -> pa.Schema:
    empty = (pa.array([], field.type) for field in schema)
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
        for child, values in flatten(name, array.flatten()):
            yield child, with_values(array, values)
    else:
        for field, child in zip(array.type, array.flatten(), strict=True):
            yield from flatten(f"{name}.{field.name}", child)


def has_struct(kind: pa.DataType) -> bool:
    while is_list(kind):
        kind = kind.value_type
    return bool(pa.types.is_struct(kind) and kind.num_fields)


def with_values(lists: pa.Array, values: pa.Array) -> pa.ListArray:
    """Plain lists shaped like `lists`, which hold `values` in place of `lists.flatten()`."""
    offsets = np.zeros(len(lists) + 1, np.int32)
    np.cumsum(pc.list_value_length(lists).fill_null(0).to_numpy(), out=offsets[1:])
    mask = lists.is_null() if lists.null_count else None
    return pa.ListArray.from_arrays(offsets, values, mask=mask)
