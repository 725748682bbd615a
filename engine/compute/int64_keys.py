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

    Each row's number goes below as many of its leading bits as fit in a word, so that sorting plain
    words finds the order. Only the rows that those bits do not settle are sorted again.
    """
    packed = np.arange(len(columns[0]), dtype=np.uint64)
    position_bits, free, rest = len(packed).bit_length(), 64, []
    for column in columns if len(packed) else ():
        if free == position_bits:
            rest.append(column)
        elif bits := (int(column.max()) - int(lowest := column.min())).bit_length():
            values, cut = (column - lowest).view(np.uint64), max(bits - free + position_bits, 0)
            if cut:
                rest.append((values & np.uint64((1 << cut) - 1)).view(np.int64))
                values >>= np.uint64(cut)
            free -= bits - cut
            values <<= np.uint64(free)
            packed |= values
    packed.sort()
    order = (packed & np.uint64((1 << position_bits) - 1)).view(np.intp)
    if rest:
        packed >>= np.uint64(position_bits)
        _settle_ties(order, packed[1:] == packed[:-1], rest)
    return order


def _settle_ties(order: NDArray[np.intp], tied: NDArray[np.bool_], rest: Sequence[Int64s]) -> None:
    pairs = np.flatnonzero(tied)
    ones, others = order.take(pairs), order.take(pairs + 1)
    differs = np.logical_or.reduce([column.take(ones) != column.take(others) for column in rest])
    if differs.any():
        runs = np.concatenate([[0], np.cumsum(~tied)])
        is_unsettled = np.zeros(runs[-1] + 1, bool)
        is_unsettled[runs[pairs[differs]]] = True
        places = np.flatnonzero(is_unsettled[runs])
        rows = order[places]
        order[places] = rows[sorted_order([runs[places], *(column[rows] for column in rest)])]
