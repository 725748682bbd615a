"""The one NumPy form of each column type. It never depends on the values in a batch."""

from __future__ import annotations

import contextvars
import functools
import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, TypeVar

import numpy as np
import pyarrow as pa

from recordmill.casts import cast
from recordmill.errors import ConfigError
from recordmill.options import require_at_least
from recordmill.schema import is_json

_Item = TypeVar("_Item")
_RAGGED = {
    kind.id
    for kind in (
        pa.string(),
        pa.large_string(),
        pa.string_view(),
        pa.binary(),
        pa.large_binary(),
        pa.binary_view(),
        pa.list_(pa.null()),
        pa.large_list(pa.null()),
    )
}


class Ragged:
    """Strings, bytes or lists: row `i` is `values[offsets[i]:offsets[i + 1]]`."""

    def __init__(self, arrow: pa.Array) -> None:
        self.arrow = arrow

    def __len__(self) -> int:
        return len(self.arrow)

    def __getitem__(self, rows: int | slice) -> Any:
        return Ragged(self.arrow[rows]) if isinstance(rows, slice) else self.arrow[rows].as_py()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self.arrow.to_numpy(zero_copy_only=False), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        # A slice would be pickled with the whole block that it was cut from.
        return Ragged, (pa.concat_arrays([self.arrow]),)

    @property
    def mask(self) -> Any:
        """True for each null row."""
        return _nulls(self.arrow)

    @property
    def offsets(self) -> Any:
        offsets = self._stored_offsets()
        return offsets.astype(np.int64) - offsets[0]

    @property
    def values(self) -> Any:
        """All rows joined: `uint8` for strings and bytes, else the form of the list's items."""
        start, stop = map(int, self._stored_offsets()[[0, -1]])
        if pa.types.is_nested(self.arrow.type):
            return to_numpy(self.arrow.values[start:stop])
        return np.frombuffer(self.arrow.buffers()[2] or b"", np.uint8)[start:stop]

    def padded(
        self, fill: Any = 0, length: int | None = None, side: Literal["left", "right"] = "right"
    ) -> Any:
        """Rows of numbers as a masked matrix, as wide as `length` or else the longest row.

        Padding is masked, and goes on the `side`. A row that is too long is cut on that side.
        """
        if side not in ("left", "right"):
            raise ConfigError("should be 'left' or 'right'.", key="side")
        offsets, values = self.offsets, self.values
        lengths = np.diff(offsets)
        width = int(lengths.max(initial=0)) if length is None else length
        require_at_least(0, length=width)
        places = np.arange(width)
        used = (places if side == "right" else places[::-1]) < lengths[:, None]
        if width < lengths.max(initial=0):
            firsts = offsets[:-1] if side == "right" else offsets[1:] - width
            values = values[(firsts[:, None] + places)[used]]
        matrix = np.ma.MaskedArray(np.full(used.shape, fill, values.dtype), ~used, fill_value=fill)
        matrix[used] = values
        return matrix

    def tolist(self) -> list[Any]:
        return self.arrow.to_pylist()

    def _stored_offsets(self) -> Any:
        width = np.int64 if str(self.arrow.type).startswith("large_") else np.int32
        count = self.arrow.offset + len(self) + 1
        return np.frombuffer(self.arrow.buffers()[1], width, count)[self.arrow.offset :]


def _nulls(array: pa.Array) -> Any:
    if array.null_count in (0, len(array)):
        return np.full(len(array), bool(array.null_count))
    bits = np.unpackbits(np.frombuffer(array.buffers()[0], np.uint8), bitorder="little")
    return bits[array.offset : array.offset + len(array)] == 0


@functools.cache
def _dtype(kind: pa.DataType) -> Any:
    return pa.array([], kind).to_numpy().dtype


def to_numpy(array: pa.Array) -> Any:
    """A `Ragged` for values of varying length, else an array in which nulls are masked."""
    if is_json(array.type):
        array = array.storage
    kind = array.type
    if pa.types.is_fixed_size_list(kind):
        size = kind.list_size
        items = to_numpy(array.values.slice(array.offset * size, len(array) * size))
        if isinstance(items, Ragged):
            return Ragged(cast(array, pa.list_(kind.value_type)))
        matrix = items.reshape(len(array), size, *items.shape[1:])
        if array.null_count:
            if matrix.dtype.kind == "f":
                matrix = matrix.copy()
                matrix[_nulls(array)] = np.nan
            matrix[_nulls(array)] = np.ma.masked
        return matrix
    if kind.id in _RAGGED:
        return Ragged(array)
    mask = _nulls(array)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        dtype = _dtype(kind)
        data = array.buffers()[1] or b""
        values = np.frombuffer(data, dtype, len(array), array.offset * dtype.itemsize)
        if array.null_count and pa.types.is_floating(kind):
            # `np.asarray` and the frameworks drop the mask.
            values = np.where(mask, dtype.type("nan"), values)
        # A reader makes its buffers anew each time, so they can be handed over without a copy.
        return np.ma.MaskedArray(np.require(values, requirements=["W", "A"]), mask)
    if pa.types.is_boolean(kind):
        array = array.fill_null(False)
    return np.ma.MaskedArray(array.to_numpy(zero_copy_only=False, writable=True), mask)


def as_columns(batch: pa.RecordBatch) -> dict[str, Any]:
    return dict(zip(batch.schema.names, map(to_numpy, batch.columns), strict=True))


def in_batches(block: pa.RecordBatch, size: int, output: str, skip: int = 0) -> Iterator[Any]:
    starts = range(0, block.num_rows, size)[skip:]
    if output == "arrow":
        yield from (block.slice(start, size) for start in starts)
    elif starts:
        columns = (_cut(to_numpy(column), starts, size) for column in block.columns)
        names = block.schema.names
        yield from (dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True))


def as_output(batch: pa.RecordBatch, output: str) -> Any:
    return batch if output == "arrow" else as_columns(batch)


class _Bare(np.ndarray):
    """Laid out as a masked array is, so that it can become one."""


def _cut(column: Any, starts: range, size: int) -> Iterator[Any]:
    if isinstance(column, Ragged):
        yield from map(Ragged, map(column.arrow.slice, starts, itertools.repeat(size)))
        return
    values, mask = column.data.view(_Bare), np.ma.getmaskarray(column)
    # Each way to make a masked array works out these same attributes anew, which is slow.
    attributes = vars(column) | {"_sharedmask": True}
    for start in starts:
        part = values[start : start + size]
        part.__class__ = np.ma.MaskedArray
        part.__dict__ = attributes | {"_mask": mask[start : start + size]}
        yield part


def one_ahead(items: Iterator[_Item]) -> Iterator[_Item]:
    """The items, each made on a thread while the one before is in use."""
    reader, context = ThreadPoolExecutor(1), contextvars.copy_context()

    def advance() -> _Item | None:
        return next(items, None)

    try:
        ahead = reader.submit(context.run, advance)
        while (item := ahead.result()) is not None:
            ahead = reader.submit(context.run, advance)
            yield item
    finally:
        reader.shutdown(wait=False)
