"""Keeping batches small in steps that make more bytes than they take."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill import resources
from recordmill.batches import list_items, list_offsets, map_entries, value_offsets
from recordmill.engine.compute.int64_keys import Int64s
from recordmill.randomness import Hashes, salt, scramble
from recordmill.schema import is_list
from recordmill.transforms.relational import _windows

_CHILD_SEED = salt("child row")


def row_sizes(columns: Iterable[pa.Array]) -> Int64s | int:
    """About how many bytes each row takes, or one number if all take the same."""
    return sum(map(_sizes, columns))


def _sizes(column: pa.Array) -> Int64s | int:
    kind, types = column.type, pa.types
    if types.is_map(kind):
        return _sizes(map_entries(column))
    if is_list(kind):
        items, offsets = _sizes(list_items(column)), list_offsets(column)
        return 4 + np.diff(offsets * items if isinstance(items, int) else totals(items)[offsets])
    if types.is_struct(kind):
        return row_sizes(column.flatten())
    if len(column) and (types.is_string(kind) or types.is_binary(kind)):
        return 4 + np.diff(value_offsets(column)).astype(np.int64)
    return 16 if types.is_decimal(kind) else 8


def totals(sizes: Int64s | NDArray[np.bool_]) -> Int64s:
    """What lies before each row, and then the whole."""
    running = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=running[1:])
    return running


def runs(sizes: Int64s) -> Iterator[slice]:
    """Runs of rows that fill about one batch each."""
    before = totals(sizes)
    edges = np.searchsorted(
        before, np.arange(resources.sizes().batch, before[-1], resources.sizes().batch)
    )
    return itertools.starmap(slice, itertools.pairwise(np.unique([0, *edges, len(sizes)]).tolist()))


def children(counts: Int64s, sizes: Int64s) -> Iterator[tuple[Int64s, Int64s]]:
    """Row n becomes `counts[n]` rows of `sizes[n]` bytes in all.

    Gives, about a batch at a time, each new row's parent and its rank among that parent's rows.
    """
    before, bytes_before = totals(counts), totals(sizes)
    marks = np.interp(
        np.arange(resources.sizes().batch, bytes_before[-1], resources.sizes().batch),
        bytes_before,
        before,
    )
    for start, stop in itertools.pairwise(np.unique([0, *marks.astype(np.int64), before[-1]])):
        first, last = np.searchsorted(before, [start, stop - 1], "right") - 1
        own = before[first : last + 2]
        edges = own.clip(start, stop)
        parents = np.repeat(np.arange(first, last + 1), np.diff(edges))
        yield parents, _windows.positions(edges[:-1] - own[:-1], edges[1:] - own[:-1])


def child_ids(parents: Hashes, ranks: Int64s) -> Hashes:
    return scramble(parents, _CHILD_SEED) + ranks.view(np.uint64)
