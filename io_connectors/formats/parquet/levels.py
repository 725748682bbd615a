"""A nested column as Parquet stores it: its leaves, and levels that tell where each value lies."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill.batches import list_items, value_offsets
from recordmill.schema import is_json

Bytes = NDArray[np.uint8]


@dataclass(frozen=True)
class Levels:
    """A slot is a value, a null or an empty list."""

    defined: Bytes
    """For each slot, how many of the optional and repeated fields on its path are there."""
    most_defined: int
    repeated: Bytes | None = None
    """For each slot, the depth of the list that it continues."""
    most_repeated: int = 0
    filled: NDArray[np.bool_] | None = None
    """Which slots have an element in the array, unless all have."""

    def spread(self, numbers: NDArray[np.integer]) -> NDArray[np.integer]:
        """From one number for each element to one for each slot."""
        if self.filled is None:
            return numbers
        spread = np.zeros(len(self.defined), numbers.dtype)
        spread[self.filled] = numbers
        return spread


def leaf_paths(kind: pa.DataType, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    if pa.types.is_list(kind):
        yield from leaf_paths(kind.value_type, (*path, "list", "element"))
    elif pa.types.is_struct(kind):
        for field in kind:
            yield from leaf_paths(field.type, (*path, field.name))
    else:
        yield path


def leaves(array: pa.Array, above: Levels | None = None) -> Iterator[tuple[pa.Array, Levels]]:
    """For lists and structs whose fields may all be null."""
    present = bits_of(array, 0) if array.null_count else np.ones(len(array), np.uint8)
    if above is None:
        levels = Levels(present, 1)
    else:
        defined = (above.defined + above.spread(present)).astype(np.uint8, copy=False)
        levels = replace(above, defined=defined, most_defined=above.most_defined + 1)
    if pa.types.is_struct(array.type):
        for field in array.flatten():
            yield from leaves(field, levels)
    elif pa.types.is_list(array.type):
        lengths = np.diff(value_offsets(array)) * present
        yield from leaves(list_items(array), _of_items(levels, levels.spread(lengths)))
    else:
        yield array.storage if is_json(array.type) else array, levels


def bits_of(array: pa.Array, buffer: int) -> Bytes:
    first, skipped = divmod(array.offset, 8)
    packed = np.frombuffer(array.buffers()[buffer] or b"", np.uint8)[first:]
    return np.unpackbits(packed, count=skipped + len(array), bitorder="little")[skipped:]


def _of_items(lists: Levels, lengths: NDArray[np.integer]) -> Levels:
    has_items, slots = lengths > 0, np.maximum(lengths, 1)
    defined = np.repeat(lists.defined + has_items, slots)
    repeated = np.full(len(defined), lists.most_repeated + 1, np.uint8)
    repeated[np.cumsum(slots) - slots] = 0 if lists.repeated is None else lists.repeated
    filled = None if has_items.all() else np.repeat(has_items, slots)
    return Levels(defined, lists.most_defined + 1, repeated, lists.most_repeated + 1, filled)
