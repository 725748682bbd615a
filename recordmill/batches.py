"""Small operations on streams of Arrow batches."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill.schema import is_list

_Item = TypeVar("_Item")

_LARGE = (pa.large_binary(), pa.large_string())


def distinct(*arrays: NDArray[Any]) -> NDArray[Any]:
    """Their values in order, each once. `np.unique` hashes integers, up to 40 times as slowly."""
    values = np.sort(np.concatenate(arrays))
    is_first = np.ones(len(values), bool)
    is_first[1:] = values[1:] != values[:-1]
    return values[is_first]


def concat(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    """One batch from one or more, without a copy if there is only one."""
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)


def no_rows(schema: pa.Schema) -> pa.RecordBatch:
    # Arrow cannot build a nested type that holds json, but it can make nulls of one.
    return pa.RecordBatch.from_arrays([pa.nulls(0, kind) for kind in schema.types], schema=schema)


def edges_of(sizes: Any) -> NDArray[np.int64]:
    """Where each piece starts when they lie end to end, and where the last ends."""
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)


def value_offsets(values: pa.Array) -> NDArray[Any]:
    """Where each string or binary value starts in its buffer, and where the last ends."""
    kind = np.dtype(np.int64 if values.type in _LARGE else np.int32)
    return np.frombuffer(values.buffers()[1], kind, len(values) + 1, kind.itemsize * values.offset)


def joined_bytes(values: pa.Array) -> memoryview:
    """The values of a `large_binary` array, end to end, without a copy."""
    offsets = value_offsets(values)
    data = np.frombuffer(values.buffers()[2] or b"", np.uint8)
    return data[offsets[0] : offsets[-1]].data


def list_items(lists: pa.Array) -> pa.Array:
    """`lists.flatten()`, which fails where there are no items and their type holds json."""
    try:
        return lists.flatten()
    except pa.ArrowNotImplementedError:
        if list_offsets(lists)[-1]:
            raise
        return pa.nulls(0, lists.type.value_type)


def items(column: pa.Array) -> pa.Array:
    """A list column's innermost items, or else the column itself."""
    return items(list_items(column)) if is_list(column.type) else column


def list_offsets(lists: pa.Array) -> NDArray[np.int64]:
    """Where each list starts in `lists.flatten()`, and where the last ends."""
    offsets = np.zeros(len(lists) + 1, np.int64)
    np.cumsum(lists.value_lengths().fill_null(0).to_numpy(), out=offsets[1:])
    return offsets


def with_values(lists: pa.Array, values: pa.Array) -> pa.ListArray:
    """Plain lists shaped like `lists`, which hold `values` in place of `lists.flatten()`."""
    mask = lists.is_null() if lists.null_count else None
    return pa.ListArray.from_arrays(pa.array(list_offsets(lists), pa.int32()), values, mask=mask)


def with_nulls(values: pa.Array, valid: NDArray[np.bool_]) -> pa.Array:
    """The values, in order, at the positions where `valid` is true, and null at the others."""
    return values.take(pa.array(np.cumsum(valid) - 1, mask=~valid))


def map_entries(maps: pa.Array) -> pa.ListArray:
    """Maps as lists of structs with the fields `key` and `value`."""
    offsets = maps.offsets
    entries = pa.StructArray.from_arrays(maps.values.flatten(), ["key", "value"])
    lists = pa.ListArray.from_arrays(offsets, entries)
    if not maps.null_count:
        return lists
    return lists.take(pa.array(np.arange(len(maps)), mask=np.asarray(maps.is_null())))


def groups(
    stream: Iterable[_Item], size_of: Callable[[_Item], int], size: int
) -> Iterator[list[_Item]]:
    """Gathers neighbours until they hold `size` bytes. Each group lasts until the next is made."""
    held: list[_Item] = []
    held_bytes = 0
    for item in stream:
        held.append(item)
        held_bytes += size_of(item)
        if held_bytes >= size:
            yield held
            held.clear()
            held_bytes = 0
    if held:
        yield held


def coalesce(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.RecordBatch]:
    """Joins neighbouring batches until they hold `size` bytes. Drops empty ones."""
    filled = (batch for batch in batches if batch.num_rows)
    return (concat(emptied(group)) for group in groups(filled, operator.attrgetter("nbytes"), size))


def emptied(group: list[_Item]) -> list[_Item]:
    """Takes a group's items, so that they are freed as soon as they have been joined."""
    taken = group.copy()
    group.clear()
    return taken


def window(batches: Iterable[pa.RecordBatch], skip: int, take: int) -> Iterator[pa.RecordBatch]:
    """`take` rows after the first `skip`. Pulls no batch that it does not need."""
    if take <= 0:
        return
    for batch in batches:
        if skip >= batch.num_rows:
            skip -= batch.num_rows
            continue
        part = batch.slice(skip, take)
        skip, take = 0, take - part.num_rows
        yield part
        if not take:
            return


class RowCursor:
    """Hands out the rows of a stream in pieces of the caller's choosing."""

    def __init__(self, batches: Iterable[pa.RecordBatch]) -> None:
        self._batches = iter(batches)
        self._rest: pa.RecordBatch | None = None

    def take(self, rows: int) -> Iterator[pa.RecordBatch]:
        """The next `rows` rows, or fewer at the end of the stream."""
        while rows > 0:
            batch = self._rest if self._rest is not None else next(self._batches, None)
            if batch is None:
                return
            self._rest = batch.slice(rows) if batch.num_rows > rows else None
            part = batch.slice(0, rows)
            rows -= part.num_rows
            if part.num_rows:
                yield part
