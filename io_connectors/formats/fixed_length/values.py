"""A field's bytes to an Arrow column and back. A value that does not fit is a `ValueError`."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordmill.batches import value_offsets
from recordmill.errors import DataError
from recordmill.io_connectors.formats.fixed_length.fields import Placed
from recordmill.io_connectors.formats.fixed_length.records import Matrix, as_binary
from recordmill.scalar_casts import parse_timestamps
from recordmill.schema import is_list, is_number

_PADDING = " \0"


def decode(field: Placed, records: Matrix) -> pa.Array:
    cells = records[:, field.start : field.stop]
    if field.text:
        return parse_text(as_binary(cells).cast(pa.string()), field.kind)
    if field.dtype is None:
        return as_binary(cells)
    stored = np.ascontiguousarray(cells).view(field.dtype).ravel()
    numbers = pa.array(stored.astype(field.dtype.newbyteorder("="), copy=False))
    if not is_list(field.kind):
        return numbers.cast(field.kind)
    return pa.FixedSizeListArray.from_arrays(numbers.cast(field.kind.value_type), type=field.kind)


def parse_text(cells: pa.Array, kind: pa.DataType) -> pa.Array:
    """Padded text as values of `kind`. A blank cell is null."""
    cells = pc.ascii_trim(cells, _PADDING)
    cells = pc.if_else(pc.equal(cells, ""), None, cells)
    if pa.types.is_integer(kind):
        # Arrow refuses a plus sign, and would read 0x10 as hexadecimal.
        if not pc.all(pc.match_substring_regex(cells, r"^[+-]?[0-9]+$"), min_count=0).as_py():
            raise ValueError("not an integer")
        cells = pc.ascii_ltrim(cells, "+")
    if pa.types.is_timestamp(kind):
        return parse_timestamps(cells)
    parsed = cells.cast(kind)
    if pa.types.is_floating(kind):
        spelt_out = pc.match_substring(cells, "inf", ignore_case=True)
        if pc.any(pc.and_not(pc.is_inf(parsed), spelt_out)).as_py():
            raise ValueError("too large")
    return parsed


def padded_text(field: Placed, column: pa.Array, by_characters: bool, may_trim: bool) -> pa.Array:
    """Each value as text of the field's length: numbers to the right, all else to the left."""
    cells = column.cast(field.kind).cast(pa.string())
    length = field.stop - field.start
    sizes = pc.utf8_length(cells) if by_characters else pc.binary_length(cells)
    if (longest := pc.max(sizes).as_py() or 0) > length:
        raise ValueError(f"a value needs a length of {longest:,}, but the field has {length:,}")
    if by_characters and pc.any(pc.match_substring_regex(cells, "[\r\n]")).as_py():
        raise ValueError("a value holds a line break")
    if field.kind == pa.string() and not may_trim:
        kept = pc.and_(pc.equal(pc.ascii_trim(cells, _PADDING), cells), pc.not_equal(cells, ""))
        if kept.false_count:
            raise DataError(
                "a text is empty or has outer spaces, which cannot be told from padding. Set "
                "`allow_trimming: true` if it may read back as null, or without them.",
                column=field.name,
            )
    side = "lpad" if is_number(field.kind) else "rpad"
    pad = getattr(pc, f"utf8_{side}" if by_characters else f"ascii_{side}")
    return pad(cells.fill_null(""), length)


def encode(field: Placed, column: pa.Array, may_trim: bool) -> Matrix:
    length = field.stop - field.start
    if field.text:
        return _as_matrix(padded_text(field, column, False, may_trim), length)
    values = column.cast(field.kind)
    items = values.flatten() if is_list(field.kind) else values
    if values.null_count or items.null_count:
        raise ValueError("a binary field cannot be null")
    if field.dtype is None:
        return _as_matrix(values, length)
    stored = items.to_numpy(zero_copy_only=False).astype(field.dtype, copy=False)
    return stored.view(np.uint8).reshape(len(column), length)


def _as_matrix(values: pa.Array, length: int) -> Matrix:
    if pc.any(pc.not_equal(pc.binary_length(values), length)).as_py():
        raise ValueError(f"a value is not {length:,} bytes long")
    data, start = values.buffers()[2], int(value_offsets(values)[0])
    return np.frombuffer(data, np.uint8, len(values) * length, start).reshape(-1, length)
