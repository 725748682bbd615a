"""The index beside a shard, which says where its rows lie. docs/datasets.md has the layouts."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill.batches import joined_bytes, value_offsets
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets._row_sums import row_sums
from recordmill.io_connectors.datasets.inputs import InputFile

OFFSETS, SUMMED_OFFSETS, BLOCKS = b"RMINDEX1", b"RMINDEX2", b"RMBLOCK1"
"""An index is one of these, an entry for the shard's header, and one for each row or block."""
MAGIC_BYTES = 8
BLOCK = np.dtype([("rows", "<i8"), ("end", "<i8"), ("crc32c", "<u4"), ("content", "<u4")])
"""The rows and stored bytes up to a block's end, its stored bytes' checksum, and its size."""
_OFFSET_BITS = np.uint64(44)
_READ_BYTES = 1 << 20


class Records(NamedTuple):
    values: pa.Array
    """Each row's stored bytes, as `large_binary`."""
    starts: NDArray[np.int64]
    """Where each lay in its shard."""


def summed_entries(records: pa.Array, ends: NDArray[Any]) -> NDArray[np.uint64]:
    """An index entry for each record: its end offset, and above it some bits of its checksum."""
    offsets = value_offsets(records)
    sums = row_sums(joined_bytes(records), offsets - offsets[0])
    return ends.astype(np.uint64) | (sums << _OFFSET_BITS)


def ends_in(entries: NDArray[np.uint64]) -> NDArray[np.int64]:
    return (entries & ((np.uint64(1) << _OFFSET_BITS) - np.uint64(1))).view(np.int64)


def fail_their_sums(records: pa.Array, entries: NDArray[np.uint64]) -> NDArray[np.bool_]:
    return np.asarray(summed_entries(records, ends_in(entries)) != entries)


def block_entry(rows: int, end: int, checksum: int, content: int) -> bytes:
    return np.array([(rows, end, checksum, min(content, 2**32 - 1))], BLOCK).tobytes()


def index_path(file: InputFile) -> str | None:
    """The offset index of a shard that is not compressed, if it has a whole one."""
    if file.index is None or file.rows is None:
        return None
    facts = storage.info(file.index)
    return file.index if facts and facts["size"] == MAGIC_BYTES + 8 * (file.rows + 1) else None


def indexed_ends(path: str) -> Iterator[NDArray[np.int64]]:
    with storage.reporting("read", path), storage.open_read(path) as stream:
        stream.seek(MAGIC_BYTES + 8)
        while block := stream.read(_READ_BYTES):
            yield ends_in(np.frombuffer(block, "<u8"))


def cuts_among(ends: Iterator[NDArray[Any]], split_bytes: int) -> list[tuple[int, int]]:
    """The number and offset of the first row in each stretch of `split_bytes` that has one.

    The last pair is the row count, and where the last row ends.
    """
    cuts, record, end = [(0, 0)], 0, 0
    for row_ends in ends:
        stretches = np.concatenate([[end], row_ends]) // split_bytes
        for row in np.flatnonzero(np.diff(stretches)).tolist():
            cuts.append((record + row + 1, int(row_ends[row])))
        record, end = record + len(row_ends), int(row_ends[-1])
    return cuts if cuts[-1] == (record, end) else [*cuts, (record, end)]
