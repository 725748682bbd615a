"""A spill file: Arrow record batch messages, called pieces, and then a footer that lists them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import crc32c
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill.engine.compute.batch import Batch, Stream
from recordmill.engine.runtime.partition_spec import pack
from recordmill.engine.runtime.task import Task
from recordmill.errors import StorageError
from recordmill.io_connectors import storage

Pieces = NDArray[Any]
PIECE = np.dtype(
    [
        ("file", "S40"),
        ("offset", "i8"),
        ("size", "i8"),
        ("rows", "i8"),
        ("bucket", "u4"),
        ("crc32c", "u4"),
    ]
)
NO_PIECES: Pieces = np.empty(0, PIECE)
_READ_AHEAD_BYTES, _LOCAL_READ_BYTES = 16 << 20, 2 << 20
_ID = pa.field("", pa.uint64())


@dataclass(frozen=True)
class PieceList:
    """Where a run of entries lies in a footer. Tasks pass this on, never the entries."""

    file: str
    offset: int
    count: int

    def part(self, start: int, stop: int) -> PieceList:
        return PieceList(self.file, self.offset + start * PIECE.itemsize, stop - start)

    def load(self, task: Task) -> Pieces:
        if not self.count:
            return NO_PIECES
        size = self.count * PIECE.itemsize
        content = storage.read_bytes(
            task.staging_area.file(self.file), self.offset, self.offset + size
        )
        if len(content) != size:
            raise damaged(task.staging_area.file(self.file))
        return np.frombuffer(content, PIECE)


def damaged(path: str) -> StorageError:
    return StorageError(f"the spill file {storage.display(path)} is damaged. Run again.")


def write_spill(
    task: Task, parts: Iterable[tuple[int, Batch]], buckets: int = 0
) -> tuple[PieceList, Pieces]:
    """Writes a piece for each bucket number and its rows. The footer is in bucket order.

    Given the number of `buckets`, each at most once, entry n is that of bucket n.
    """
    name, entries = task.new_spill(), []
    with storage.create(task.staging_area.file(name)) as writer:
        for bucket, rows in parts:
            message = rows.data.append_column(_ID, pa.array(rows.ids)).serialize()
            entries.append((name, writer.size, len(message), rows.size, bucket, _checksum(message)))
            writer.write(message)
            task.staging_area.heartbeat()
        written = np.array(entries, PIECE)
        if buckets:
            footer = np.zeros(buckets, PIECE)
            footer[written["bucket"]] = written
        else:
            footer = written[np.argsort(written["bucket"], kind="stable")]
        listed = PieceList(name, writer.size, len(footer))
        writer.write(footer.tobytes())
    return listed, footer


def write_lists(task: Task, lists: Sequence[Pieces]) -> list[PieceList]:
    """A file that is all footer: new lists of pieces that lie in other files."""
    name = task.new_spill()
    storage.write_bytes(
        task.staging_area.file(name), b"".join(pieces.tobytes() for pieces in lists)
    )
    ends = np.cumsum([len(pieces) for pieces in lists], dtype=np.int64).tolist()
    whole = PieceList(name, 0, 0)
    return [whole.part(end - len(pieces), end) for pieces, end in zip(lists, ends, strict=True)]


def _checksum(message: pa.Buffer) -> int:
    return crc32c.crc32c(memoryview(message))


def read_pieces(task: Task, pieces: Pieces, schema: pa.Schema) -> Stream:
    stored = schema.append(_ID)

    def read(piece: tuple[Any, ...]) -> Batch:
        name, offset, size, rows, _, checksum = piece
        path = task.staging_area.file(name.decode())
        message = storage.read_buffer(path, offset, size)
        if len(message) != size or _checksum(message) != checksum:
            raise damaged(path)
        batch = pa.ipc.read_record_batch(message, stored)
        if batch.num_rows != rows:
            raise damaged(path)
        return Batch(batch.remove_column(len(schema)), batch.column(len(schema)).to_numpy())

    ahead = _LOCAL_READ_BYTES if storage.is_local(task.staging_area.spills) else _READ_AHEAD_BYTES
    for group in pack(pieces.tolist(), lambda piece: piece[2], ahead):
        task.staging_area.heartbeat()
        yield from storage.in_parallel(read, group, task.staging_area.spills)


def size_of(pieces: Pieces) -> int:
    return int(pieces["size"].sum())


def rows_in(pieces: Pieces) -> int:
    return int(pieces["rows"].sum())
