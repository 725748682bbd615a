"""The only place where rows change workers: scatter into buckets, then read bucket by bucket."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill.engine.chunk import Chunk, Rows, pack
from recordmill.engine.flow import Collection, barrier, stage
from recordmill.engine.pile import Pile
from recordmill.engine.spill import PIECE, Pieces, Spilled, read_pieces, write_pieces
from recordmill.engine.task import Task

# How much a task holds before it writes a spill file, with one piece for each bucket.
RUN_BYTES = 48 << 20
# Above this many pieces, rows go through coarse buckets first.
MAX_PIECES = 1_000_000
# For each row held: its position, bucket, address and place in the order.
_BOOKKEEPING_BYTES = 48
_BUCKET = pa.field("bucket", pa.uint32())

Routed = Iterable[tuple[Rows, NDArray[Any]]]
"""Rows, and the bucket that each goes to."""


class Scattered(NamedTuple):
    pieces: Pieces
    facts: Any
    """Whatever the routing wants to tell the step that plans the next tasks."""


def bucket_count(size: int) -> int:
    """Enough buckets for each to be sorted in memory once `size` bytes of input are encoded."""
    return max(1, min(size // (4 << 20), max(64, size // (24 << 20))))


def scatter(routed: Routed, task: Task, group: int = 1) -> Pieces:
    """Spills rows by bucket, keeping their order within each.

    With a `group` above 1, that many buckets share a piece, and rows keep their bucket as a column.
    """
    spills = [np.empty(0, PIECE)]
    held: list[tuple[Rows, NDArray[Any]]] = []
    held_bytes = 0
    for rows, buckets in routed:
        if rows.size:
            held.append((rows, buckets.astype(np.uint32)))
            held_bytes += rows.nbytes + _BOOKKEEPING_BYTES * rows.size
        if held_bytes >= RUN_BYTES:
            spills.append(write_pieces(task, _by_bucket(held, group)))
            held, held_bytes = [], 0
    if held:
        spills.append(write_pieces(task, _by_bucket(held, group)))
    return np.concatenate(spills)


def _by_bucket(run: Sequence[tuple[Rows, NDArray[Any]]], group: int) -> Iterator[tuple[int, Rows]]:
    pile, fine = Pile([rows for rows, _ in run]), np.concatenate([own for _, own in run])
    buckets = fine // group if group > 1 else fine
    # NumPy's stable sort of 16-bit numbers is a radix sort.
    narrow = buckets.astype(np.uint16) if buckets.max() < 65536 else buckets
    order = np.argsort(narrow, kind="stable")
    counts = np.bincount(narrow)
    numbers = counts.nonzero()[0]
    ends = np.cumsum(counts[numbers]).tolist()
    for number, end, rows in zip(numbers.tolist(), ends, pile.take(order, ends), strict=True):
        if group > 1:
            own = pa.array(fine[order[end - rows.size : end]])
            rows = Rows(rows.batch.append_column(_BUCKET, own), rows.positions)
        yield number, rows


def _untagged(rows: Rows) -> tuple[Rows, NDArray[Any]]:
    last = rows.batch.num_columns - 1
    return Rows(rows.batch.remove_column(last), rows.positions), rows.batch.column(last).to_numpy()


def by_bucket(spills: Iterable[Pieces]) -> dict[int, Pieces]:
    """Each bucket's pieces, in bucket order, and within a bucket in the order of the tasks."""
    pieces = np.concatenate([np.empty(0, PIECE), *spills])
    pieces = pieces[np.argsort(pieces["bucket"], kind="stable")]
    numbers, starts = np.unique(pieces["bucket"], return_index=True)
    return dict(zip(numbers.tolist(), np.split(pieces, starts[1:]), strict=False))


def bucket_chunks(results: Sequence[Scattered], schema: pa.Schema) -> list[Chunk]:
    """One chunk for each bucket that has rows."""
    buckets = by_bucket(result.pieces for result in results).values()
    chunks = [Chunk(n, (Spilled.whole(schema, pieces),)) for n, pieces in enumerate(buckets)]
    return chunks or [Chunk(0, ())]


Route = Callable[[Any, Task], tuple[Routed, Any]]
"""From a task's item to its routed rows and its `Scattered.facts`."""


def exchange(
    items: Collection, label: str, route: Route, schema: pa.Schema, size: int, buckets: int
) -> Collection:
    """Scatters every item's rows, and gives a `Scattered` for each task.

    `size` and `buckets` are estimates that decide between one level and two.
    """
    runs = 2 * size // RUN_BYTES + 1
    group = math.isqrt(buckets) if runs * buckets > MAX_PIECES else 1
    scattered = stage(items, label, functools.partial(_scatter_item, route=route, group=group))
    if group == 1:
        return scattered
    portions = barrier([scattered], label, _plan_second_level)
    return stage(portions, label, functools.partial(_scatter_portion, schema=schema))


def _scatter_item(item: Any, task: Task, route: Route, group: int) -> Scattered:
    routed, facts = route(item, task)
    return Scattered(scatter(routed, task, group), facts)


@dataclass(frozen=True, eq=False)
class _Portion:
    """Some pieces of one coarse bucket, so its rows go to few of the fine ones."""

    index: int
    pieces: Pieces
    facts: Any


def _plan_second_level(results: Sequence[Scattered]) -> list[_Portion]:
    portions = [
        pieces[numbers]
        for pieces in by_bucket(result.pieces for result in results).values()
        for numbers in _runs(pieces)
    ]
    portions = portions or [np.empty(0, PIECE)]
    return [_Portion(index, pieces, results[0].facts) for index, pieces in enumerate(portions)]


def _runs(pieces: Pieces) -> list[list[int]]:
    return pack(range(len(pieces)), lambda number: pieces["size"][number], 8 * RUN_BYTES)


def _scatter_portion(portion: _Portion, task: Task, schema: pa.Schema) -> Scattered:
    stream = read_pieces(task, portion.pieces, schema.append(_BUCKET))
    return Scattered(scatter(map(_untagged, stream), task), portion.facts)
