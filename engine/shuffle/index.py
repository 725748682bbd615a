"""What a task that scatters leaves behind: where the pieces of each bucket are, in all its files.

An index is in bucket order, so whoever wants some buckets reads one range of it.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from recordmill.engine.runtime.staging_area import StagingArea
from recordmill.engine.runtime.task import Task
from recordmill.engine.shuffle import scatter, spill
from recordmill.engine.shuffle.spill import NO_PIECES, PIECE, PieceList, Pieces
from recordmill.io_connectors import storage


@dataclass(frozen=True)
class Index:
    start: PieceList
    files: int
    rows: int
    sizes: NDArray[np.int64]
    """Each bucket's bytes."""

    @property
    def size(self) -> int:
        return int(self.sizes.sum())


def scatter_indexed(routed: scatter.Routed, task: Task, buckets: int, group: int = 1) -> Index:
    written = list(scatter.scatter(routed, task, buckets, group))
    if not written:
        return Index(PieceList("", 0, 0), 0, 0, np.zeros(buckets, np.int64))
    entries = np.stack([footer for _, footer in written], axis=1)
    # One file's footer is an index already.
    (start,) = spill.write_lists(task, [entries.ravel()]) if written[1:] else [written[0][0]]
    return Index(start, len(written), spill.rows_in(entries), entries["size"].sum(axis=1))


def write_listing(
    staging_area: StagingArea, name: str, groups: Iterable[Sequence[Index]]
) -> list[PieceList]:
    """Lists each group's indexes in one file, so that a task is told of many in a few bytes."""
    positions: list[tuple[str, int, int, int, int, int]] = []
    lists = []
    for group in groups:
        lists.append(PieceList(name, len(positions) * PIECE.itemsize, len(group)))
        positions += [
            (index.start.file, index.start.offset, 0, index.files, 0, 0) for index in group
        ]
    storage.write_bytes(staging_area.file(name), np.array(positions, PIECE).tobytes())
    return lists


def pieces_in(listing: PieceList, buckets: range, task: Task) -> list[Pieces]:
    """Each bucket's pieces in all the listed indexes, in their order."""

    def load(place: tuple[bytes, int, int]) -> Pieces:
        file, offset, files = place
        wanted = PieceList(file.decode(), offset, 0).part(
            buckets.start * files, buckets.stop * files
        )
        return wanted.load(task).reshape(len(buckets), files)

    positions = listing.load(task)[["file", "offset", "rows"]].tolist()
    loaded = storage.in_parallel(load, positions, task.staging_area.spills)
    entries = np.concatenate([NO_PIECES.reshape(len(buckets), 0), *loaded], axis=1)
    return [pieces[pieces["rows"] > 0] for pieces in entries]
