"""Columns to and from text. Text that is made here is always a `large_string` array."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordmill.batches import list_offsets
from recordmill.errors import DataError
from recordmill.io_connectors.codecs import _base64, _spelling
from recordmill.schema import TIMESTAMP, is_number

TEXT = pa.large_string()
MICROS_A_DAY = 86_400_000_000
FRACTION_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}


def literal(text: str | None) -> pa.Scalar:
    return pa.scalar(text, TEXT)


def joined(*parts: Any, separator: str = "", null: str | None = None) -> pa.Array:
    """Joins texts and columns row by row. A null part stands for `null`, or makes the row null."""
    constants, columns = [b""], []
    for number, part in enumerate(parts):
        constants[-1] += separator.encode() if number else b""
        if isinstance(part, str):
            constants[-1] += part.encode()
        else:
            columns.append(part)
            constants.append(b"")
    gaps = [column for column in columns if column.null_count and null is None]
    like = functools.reduce(_null_in_either, gaps) if gaps else None
    return _spelling.join(constants, columns, (null or "").encode(), like)


def _null_in_either(one: pa.Array, other: pa.Array) -> pa.Array:
    return pc.if_else(one.is_valid(), pc.binary_length(other), None)


def has_text(kind: pa.DataType) -> bool:
    """Whether `scalar_text` takes this standard type."""
    types = pa.types
    checks = (is_number, types.is_boolean, types.is_string, types.is_binary, types.is_null)
    moments = (types.is_date, types.is_timestamp, types.is_time, types.is_duration)
    return any(check(kind) for check in checks + moments) or kind == pa.uuid()


def scalar_text(values: pa.Array, column: str | None = None) -> pa.Array:
    """Text that reads back as the same value: bytes in base64, dates and times in ISO form."""
    kind = values.type
    if pa.types.is_binary(kind):
        return _base64.encode(values, url_safe=False)
    if kind == pa.uuid():
        return _uuid_text(values.storage)
    if pa.types.is_duration(kind):
        return _duration_text(values)
    if pa.types.is_date(kind):
        days = values.cast(pa.date32()).view(pa.int32()).cast(pa.int64())
        return _in_usual_years(_spelling.moments(days, with_time=False), column)
    if pa.types.is_timestamp(kind):
        return _in_usual_years(_spelling.moments(values.cast(TIMESTAMP), with_time=True), column)
    if pa.types.is_integer(kind) and kind != pa.uint64():
        return _spelling.integers(values.cast(pa.int64()))
    if kind == pa.float64() and (text := _spelling.short_floats(values)) is not None:
        return text
    text = values.cast(TEXT)
    if pa.types.is_floating(kind):
        # Arrow prints 1.0 as 1, which would read back as an integer.
        bare = pc.ascii_is_decimal(pc.ascii_ltrim(text, "-"))
        return pc.if_else(bare, joined(text, ".0"), text) if bare.true_count else text
    return text


def _in_usual_years(text: pa.Array | None, column: str | None) -> pa.Array:
    if text is None:
        raise DataError(
            "a value lies outside the years 1 to 9999, so its text would not read back. "
            "Use `filter`, cast the column to int64, or write Parquet.",
            column=column,
        )
    return text


def _duration_text(values: pa.Array) -> pa.Array:
    """As `PT90.5S`."""
    digits, counts = FRACTION_DIGITS[values.type.unit], values.view(pa.int64())
    text = pc.ascii_lpad(pc.ascii_ltrim(counts.cast(TEXT), "-"), digits + 1, "0")
    if digits:
        text = pc.utf8_replace_slice(text, -digits, -digits, ".")
        text = pc.ascii_rtrim(pc.ascii_rtrim(text, "0"), ".")
    return joined(pc.if_else(pc.less(counts, 0), literal("-PT"), literal("PT")), text, "S")


def _uuid_text(raw: pa.Array) -> pa.Array:
    data = memoryview(raw.buffers()[1] or b"")[16 * raw.offset : 16 * (raw.offset + len(raw))]
    digits = np.frombuffer(data.hex().encode(), np.uint8).reshape(-1, 32)
    dashed = np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1)
    text = pa.Array.from_buffers(pa.binary(36), len(raw), [None, pa.py_buffer(dashed.tobytes())])
    return pc.if_else(raw.is_valid(), text, None).cast(pa.large_binary()).view(TEXT)


def joined_items(lists: pa.Array, items: pa.Array, separator: str) -> pa.Array:
    """Joins each list's texts. `items` has one for each value of `lists.flatten()`."""
    texts = pa.LargeListArray.from_arrays(list_offsets(lists), items, mask=lists.is_null())
    return pc.binary_join(texts, literal(separator))


def may_hold(text: pa.Array, characters: str) -> bool:
    """A quick look at all the bytes at once, to spare most columns a search cell by cell."""
    _, offsets, data = text.buffers()
    if not len(text) or not data:
        return False
    first, last = np.frombuffer(offsets, np.int64)[[text.offset, text.offset + len(text)]]
    content = data[int(first) : int(last)].to_pybytes()
    return any(character.encode() in content for character in characters)
