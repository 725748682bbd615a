"""Numbers, times and booleans as 64-bit integers that compare as the values do."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Int64s = NDArray[np.int64]
LOWEST, HIGHEST = -(2**63), 2**63 - 1


def fits_int64_key(kind: pa.DataType) -> bool:
    types = pa.types
    number = types.is_integer(kind) or kind in (pa.float32(), pa.float64(), pa.bool_())
    return bool(number or types.is_date32(kind) or types.is_timestamp(kind))


def to_int64_keys(column: pa.Array) -> Int64s:
    """Both zeros are equal, and NaN is the largest number. A null gives what zero does."""
    kind = column.type
    if pa.types.is_temporal(kind):
        column = column.view(pa.int32() if kind.bit_width == 32 else pa.int64())
    if column.null_count:
        column = column.fill_null(False if kind == pa.bool_() else 0)
    values = column.to_numpy(zero_copy_only=False)
    if pa.types.is_floating(kind):
        floats = values.astype(np.float64) + 0.0
        floats[np.isnan(floats)] = np.nan
        return _negatives_reversed(floats.view(np.int64))
    return (
        values.view(np.int64) ^ LOWEST
        if kind == pa.uint64()
        else values.astype(np.int64, copy=False)
    )


def from_int64_keys(
    words: Int64s, kind: pa.DataType, null: NDArray[np.bool_] | None = None
) -> pa.Array:
    if pa.types.is_floating(kind):
        return pa.array(_negatives_reversed(words).view(np.float64), mask=null).cast(kind)
    values = pa.array((words ^ LOWEST).view(np.uint64) if kind == pa.uint64() else words, mask=null)
    return (values.cast(pa.int32()) if pa.types.is_date32(kind) else values).cast(kind)


def _negatives_reversed(bits: Int64s) -> Int64s:
    return bits ^ ((bits >> 63) & HIGHEST)


def sorted_order(columns: Sequence[Int64s]) -> NDArray[np.intp]:
    """The row numbers in the order of the columns, with ties as they came.

    Each row's number goes below as many of its bits as fit in a word, from the least significant
    up, so that sorting plain words finds the order.
    """
    positions = np.arange(len(columns[0]), dtype=np.uint64)
    position_bits = len(positions).bit_length()
    digits, used = [np.zeros(len(positions), np.uint64)], position_bits
    for column in reversed(columns) if len(positions) else ():
        lowest = column.min()
        values = (column - lowest).view(np.uint64)
        left = (int(column.max()) - int(lowest)).bit_length()
        while left:
            if used == 64:
                digits.append(np.zeros(len(positions), np.uint64))
                used = position_bits
            digits[-1] |= values << np.uint64(used)
            taken = min(left, 64 - used)
            left, used = left - taken, used + taken
            values = values >> np.uint64(taken) if left else values
    order = None
    for digit in digits:
        packed = digit if order is None else digit[order]
        packed |= positions
        packed.sort()
        packed &= np.uint64((1 << position_bits) - 1)
        order = packed.view(np.intp) if order is None else order[packed.view(np.intp)]
    assert order is not None
    return order
