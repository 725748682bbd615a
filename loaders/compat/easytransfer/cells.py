"""Between Arrow columns and cells as EasyTransfer spells them."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors.codecs.cell_conversion import convert
from recordmill.io_connectors.codecs.cell_inference import Reading
from recordmill.io_connectors.codecs.value_text import (
    TEXT,
    has_text,
    joined_items,
    literal,
    scalar_text,
)
from recordmill.schema import is_list, parse_schema, standard_type, type_name


def declared(schema: str, key: str) -> pa.Schema:
    if not isinstance(schema, str):
        raise ConfigError("should be a string such as ids:int:128,text:str:1", key=key)
    try:
        return parse_schema(schema)
    except ValueError as invalid:
        raise ConfigError(str(invalid), key=key) from None


def length_of(field: pa.Field) -> int:
    return field.type.list_size if is_list(field.type) else 1


def parsed(cells: pa.Array, field: pa.Field, file: str, before: int) -> pa.Array:
    """The values of text cells, which follow `before` rows of `file`."""
    cells = cells.fill_null("")
    if field.type == pa.string():
        return cells
    empty = pc.equal(cells, "")
    values, unfit = convert(pc.if_else(empty, None, cells), field, Reading("."), ",")
    # The converter reads NA as null and 1,000 as one number. Here both are mistakes.
    bad = np.array(values.is_null())
    if is_list(field.type):
        holes = np.array(values.flatten().is_null()).reshape(-1, length_of(field)).any(axis=1)
        bad[~bad] = holes
    else:
        bad = (bad & ~np.array(empty)) | np.array(pc.match_substring(cells, ","))
    if unfit is not None:
        bad |= unfit
    if field.metadata and length_of(field) == 1:
        bad &= ~np.array(empty)
    if bad.any():
        reason = f"the cell is not {type_name(field.type)}. Correct it, or the schema."
        raise DataError(reason, file=file, record=before + int(bad.argmax()) + 1, column=field.name)
    if not values.null_count:
        return values
    return values.fill_null(pa.scalar([0] if is_list(field.type) else 0, field.type))


def to_text(values: pa.Array, name: str, separators: str = ",;") -> pa.Array:
    """Each value as a `large_string` cell: `1,2` for a list, `1,2;3,4` for a list of lists."""
    if values.null_count:
        raise DataError("a value is None, which a cell cannot show. Replace it.", column=name)
    kind = standard_type(values.type)
    if is_list(kind):
        nested = is_list(kind.value_type)
        if nested and len(separators) < 2:
            raise DataError("lists nest more than two deep. Flatten them.", column=name)
        items = to_text(values.flatten(), name, ",")
        mark = ";" if nested else ","
        if pc.match_substring(items, mark).true_count:
            raise DataError(f"a list item holds '{mark}', which would split it.", column=name)
        return joined_items(values, items, mark)
    if kind == pa.binary():
        try:
            return values.cast(TEXT)
        except pa.ArrowInvalid:
            raise DataError("the bytes are not UTF-8. Encode them first.", column=name) from None
    if not has_text(kind):
        raise DataError(f"a cell cannot hold {type_name(kind)}.", column=name)
    return scalar_text(values.cast(kind)).fill_null(literal(""))


def as_numpy(column: pa.Array, shape: tuple[int, ...]) -> Any:
    """A writable array. Text comes as `bytes`, as it did from TensorFlow."""
    values = column.flatten() if is_list(column.type) else column
    if values.type == pa.string():
        values = values.view(pa.binary())
    return values.to_numpy(zero_copy_only=False, writable=True).reshape(shape)


def as_arrow(values: Any, name: str) -> pa.Array:
    """A column from an array or a list whose first axis is the row."""
    if isinstance(values, str | bytes | dict) or not hasattr(values, "__len__"):
        raise DataError("expected an array or a list, with one item for each row.", column=name)
    try:
        if hasattr(values, "__array__") and not isinstance(values, pa.Array):
            values = np.asarray(values)
        if not isinstance(values, np.ndarray) or values.ndim == 1:
            return pa.array(values)
        column = pa.array(values.reshape(-1))
        for axis in range(values.ndim - 1, 0, -1):
            offsets = np.arange(np.prod(values.shape[:axis]) + 1) * values.shape[axis]
            column = pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), column)
        return column
    except (pa.ArrowException, TypeError, OverflowError) as mixed:
        raise DataError(f"the values are not of one writable type: {mixed}", column=name) from None
