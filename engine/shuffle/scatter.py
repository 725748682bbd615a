"""Writing rows to spill files by bucket, in runs that fit in memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recordmill import resources
from recordmill.batches import emptied
from recordmill.engine.compute.batch import Batch
from recordmill.engine.runtime.task import Task
from recordmill.engine.shuffle.row_buffer import RowBuffer
from recordmill.engine.shuffle.spill import NO_PIECES, PieceList, Pieces, write_spill

# For each row held: its id, bucket, address and place in the order.
_BOOKKEEPING_BYTES = 48

Routed = Iterable[tuple[Batch, NDArray[Any]]]
"""Rows, and the number of the cell that each goes to."""


def scatter(
    routed: Routed, task: Task, buckets: int = 0, group: int = 1
) -> Iterator[tuple[PieceList, Pieces]]:
    """Gives each file's footer. Rows keep their order within a bucket.

    With a `group` above 1, that many cells share a bucket, and rows are tagged with their cell.
    """
    held: list[tuple[Batch, NDArray[Any]]] = []
    held_bytes = 0
    for rows, cells in routed:
        if rows.size:
            held.append((rows, cells.astype(np.uint32)))
            held_bytes += rows.nbytes + _BOOKKEEPING_BYTES * rows.size
        if held_bytes >= resources.sizes().scatter_run:
            yield write_spill(task, _pieces(held, group), buckets)
            held, held_bytes = [], 0
    if held:
        yield write_spill(task, _pieces(held, group), buckets)


def _pieces(run: list[tuple[Batch, NDArray[Any]]], group: int) -> Iterator[tuple[int, Batch]]:
    cells = np.concatenate([batch_cells for _, batch_cells in run])
    buffer = RowBuffer([rows for rows, _ in emptied(run)])
    buckets = cells // group if group > 1 else cells
    # NumPy's stable sort of 16-bit numbers is a radix sort.
    narrow = buckets.astype(np.uint16) if buckets.max() < 65536 else buckets
    order = np.argsort(narrow, kind="stable")
    numbers, counts = (
        np.unique(narrow, return_counts=True) if narrow is buckets else _counts(narrow)
    )
    ends = np.cumsum(counts).tolist()
    for number, end, rows in zip(numbers.tolist(), ends, buffer.take(order, ends), strict=True):
        yield number, rows.tagged(cells[order[end - rows.size : end]]) if group > 1 else rows


def _counts(small: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    counts = np.bincount(small)
    return counts.nonzero()[0], counts[counts > 0]


def divide(routed: Routed, task: Task) -> dict[int, Pieces]:
    """Scatters within one task. Gives the pieces of each bucket that has rows, in bucket order."""
    pieces = np.concatenate([NO_PIECES, *(footer for _, footer in scatter(routed, task))])
    pieces = pieces[np.argsort(pieces["bucket"], kind="stable")]
    numbers, starts = np.unique(pieces["bucket"], return_index=True)
    return dict(zip(numbers.tolist(), np.split(pieces, starts[1:]), strict=False))
