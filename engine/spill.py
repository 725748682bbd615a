"""Rows parked in the staging folder: files of Arrow record batch messages, called pieces."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import crc32c
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill.batches import BATCH_BYTES
from recordmill.engine.chunk import Rows, Stream, pack
from recordmill.engine.hashing import Hashes, scramble
from recordmill.engine.pile import Pile
from recordmill.engine.task import Task
from recordmill.errors import StorageError
from recordmill.io_connectors import storage

Pieces = NDArray[Any]
PIECE = np.dtype(
    [
        ("file", "S32"),
        ("offset", "i8"),
        ("size", "i8"),
        ("rows", "i8"),
        ("bucket", "u4"),
        ("crc32c", "u4"),
    ]
)
# A bucket is sorted in memory, which can take twice its size. A larger one takes several passes.
SORT_BYTES = 160 << 20
# Rows taken in shuffled order are written while still in the cache, but each column costs a call.
_SLICE_BYTES, _SLICE_BYTES_PER_COLUMN = 512 << 10, 32 << 10
_READ_AHEAD_BYTES = 16 << 20
_POSITION = pa.field("", pa.uint64())


def write_pieces(task: Task, parts: Iterable[tuple[int, Rows]]) -> Pieces:
    """Writes one spill file, with a piece for each bucket number and its rows."""
    path = task.workspace.new_spill()
    name, pieces = storage.name_of(path), []
    with storage.create(path) as writer:
        for bucket, rows in parts:
            message = rows.batch.append_column(_POSITION, pa.array(rows.positions)).serialize()
            pieces.append((name, writer.size, len(message), rows.size, bucket, _checksum(message)))
            writer.write(message)
            task.workspace.pulse()
    return np.array(pieces, PIECE)


def _checksum(message: pa.Buffer) -> int:
    return crc32c.crc32c(memoryview(message))


def read_pieces(task: Task, pieces: Pieces, schema: pa.Schema) -> Stream:
    folder, stored = task.workspace.spills, schema.append(_POSITION)

    def read(piece: tuple[Any, ...]) -> Rows:
        name, offset, size, _, _, checksum = piece
        path = f"{folder}/{name.decode()}"
        message = storage.read_buffer(path, offset, size)
        if len(message) != size or _checksum(message) != checksum:
            raise StorageError(f"the spill file {storage.display(path)} is damaged. Run again.")
        batch = pa.ipc.read_record_batch(message, stored)
        return Rows(batch.remove_column(len(schema)), batch.column(len(schema)).to_numpy())

    for group in pack(pieces.tolist(), lambda piece: piece[2], _READ_AHEAD_BYTES):
        task.workspace.pulse()
        yield from storage.in_parallel(read, group, folder)


@dataclass(frozen=True)
class Shuffle:
    """Rows in the order of their scrambled positions, cut into `buckets` equal ranges.

    The order does not depend on the number of buckets.
    """

    seed: int
    buckets: int

    def keys(self, rows: Rows | Pile) -> Hashes:
        return scramble(rows.positions, self.seed)

    def bucket_of(self, rows: Rows, parts: int = 1) -> Hashes:
        """Each row's bucket, when every bucket is cut into `parts` smaller ones."""
        return ((self.keys(rows) >> np.uint64(32)) * np.uint64(self.buckets * parts)) >> np.uint64(
            32
        )


@dataclass(frozen=True, eq=False)
class Spilled:
    """A window on some pieces: in their own order, or in shuffled order if they are one bucket."""

    schema: pa.Schema
    pieces: Pieces
    shuffle: Shuffle | None
    skip: int
    rows: int

    @classmethod
    def whole(cls, schema: pa.Schema, pieces: Pieces, shuffle: Shuffle | None = None) -> Spilled:
        return cls(schema, pieces, shuffle, 0, int(pieces["rows"].sum()))

    @property
    def size(self) -> int:
        return int(self.pieces["size"].sum()) * self.rows // max(int(self.pieces["rows"].sum()), 1)

    def window(self, skip: int, rows: int) -> Spilled:
        pieces, skip = self.pieces, self.skip + skip
        if self.shuffle is None:
            ends = np.cumsum(pieces["rows"])
            first, last = np.searchsorted(ends, [skip, skip + rows - 1], "right")
            pieces, skip = pieces[first : last + 1], skip - (int(ends[first - 1]) if first else 0)
        return dataclasses.replace(self, pieces=pieces, skip=skip, rows=rows)

    def read(self, task: Task) -> Stream:
        skip, end = self.skip, self.skip + self.rows
        if self.shuffle is None:
            for rows in read_pieces(task, self.pieces, self.schema):
                start = min(max(skip, 0), rows.size)
                yield rows.slice(start, max(min(end, rows.size) - start, 0))
                skip, end = skip - rows.size, end - rows.size
            return
        slice_bytes = min(
            max(_SLICE_BYTES, _SLICE_BYTES_PER_COLUMN * len(self.schema)), BATCH_BYTES
        )
        passes = -(-int(self.pieces["size"].sum()) // SORT_BYTES)
        for part in range(passes):
            if end <= 0:
                return
            pile, order = self._sorted(task, self.shuffle, part, passes)
            wanted = order[max(skip, 0) : end]
            step = max(1, len(order) * slice_bytes // max(pile.nbytes, 1))
            ends = (min(first + step, len(wanted)) for first in range(0, len(wanted), step))
            for rows in pile.take(wanted, ends):
                yield rows
                task.workspace.pulse()
            skip, end = skip - len(order), end - len(order)
            del pile

    def _sorted(
        self, task: Task, shuffle: Shuffle, part: int, passes: int
    ) -> tuple[Pile, NDArray[np.intp]]:
        # Small shards that follow each other in a task are cut from the same sorted bucket.
        identity = (self.pieces[0].tobytes(), part)
        if task.memo.get("sorted bucket") != identity:
            task.memo["sorted rows"] = None
            stream = read_pieces(task, self.pieces, self.schema)
            if passes > 1:
                stream = (r.keep(shuffle.bucket_of(r, passes) % passes == part) for r in stream)
            pile = Pile(list(stream))
            task.memo["sorted rows"] = pile, np.argsort(shuffle.keys(pile))
            task.memo["sorted bucket"] = identity
        found: tuple[Pile, NDArray[np.intp]] = task.memo["sorted rows"]
        return found


def cut(origins: Sequence[Spilled], ends: Iterable[int]) -> list[list[Spilled]]:
    """The origins' rows in groups, each ending at the given row count from the very start."""
    groups = []
    position = used = current = 0
    for end in ends:
        group = []
        while position < end:
            origin = origins[current]
            taken = min(origin.rows - used, end - position)
            if taken:
                group.append(origin.window(used, taken))
            position, used = position + taken, used + taken
            if used == origin.rows:
                current, used = current + 1, 0
        groups.append(group)
    return groups
