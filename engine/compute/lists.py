"""Treating a column and the items of a list column alike."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill.batches import list_items, list_offsets, with_values
from recordmill.casts import cast
from recordmill.engine.compute.batch import Batch
from recordmill.engine.compute.fields import FieldPath, require_field, with_replaced, with_types
from recordmill.schema import is_list

Mappers = Mapping[str, Callable[[pa.Array], pa.Array]]
"""For each column or field, the function from its items to their replacements."""


def with_item_type(kind: pa.DataType, item: pa.DataType) -> pa.DataType:
    if not is_list(kind):
        return item
    return pa.list_(with_item_type(kind.value_type, item), getattr(kind, "list_size", -1))


def with_items(schema: pa.Schema, paths: Iterable[FieldPath], item: pa.DataType) -> pa.Schema:
    """The schema once `replace_items` has put items of this type in the fields."""
    return with_types(
        schema, {path: with_item_type(path.field(schema).type, item) for path in paths}
    )


def map_items(column: pa.Array, function: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """The column in the same shape, with `function` applied to its items."""
    if not is_list(column.type):
        return function(column)
    mapped = map_items(list_items(column), function)
    kind = pa.list_(mapped.type, getattr(column.type, "list_size", -1))
    return cast(with_values(column, mapped), kind)


def for_each_item(by_row: NDArray[Any], column: pa.Array) -> NDArray[Any]:
    """Each row's value, once for each of the row's items."""
    if not is_list(column.type):
        return by_row
    return for_each_item(np.repeat(by_row, np.diff(list_offsets(column))), list_items(column))


def replace_items(mappers: Mappers, schema: pa.Schema, rows: Batch, _: object) -> Batch:
    paths = {require_field(schema, name, "columns"): mapper for name, mapper in mappers.items()}
    values = {path: map_items(path.values(rows.data), mapper) for path, mapper in paths.items()}
    return with_replaced(rows, schema, values)


def null_like(values: NDArray[Any], column: pa.Array) -> pa.Array:
    """The values as an array that is null wherever `column` is."""
    mask = column.is_null().to_numpy(zero_copy_only=False) if column.null_count else None
    return pa.array(values, mask=mask)
