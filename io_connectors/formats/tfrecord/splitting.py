"""Exact record boundaries in a plain file: from its offset index, or by walking its headers.

Searching for something that looks like a header would be faster, but a payload may itself hold
TFRecord bytes.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.file_source import open_input
from recordmill.io_connectors.datasets.inputs import InputFile
from recordmill.io_connectors.datasets.row_sink import INDEX_MAGIC
from recordmill.io_connectors.formats.tfrecord import _frames
from recordmill.io_connectors.formats.tfrecord.framing import FRAME_BYTES, HEADER_BYTES

_BLOCK_BYTES = 1 << 20
# Past this size it is cheaper to seek over a record than to read through it.
_SEEK_BYTES = 32 << 10


def find_cuts(file: InputFile, split_bytes: int) -> list[tuple[int, int]]:
    """The number and offset of the first record in each stretch of `split_bytes` that has one.

    The last pair is the record count and the file's size, or else where the file is damaged.
    """
    index = _index_of(file)
    cuts, record, end = [(0, 0)], 0, 0
    for ends in _indexed_ends(index) if index else _walked_ends(file):
        stretches = np.concatenate([[end], ends]) // split_bytes
        for row in np.flatnonzero(np.diff(stretches)).tolist():
            cuts.append((record + row + 1, int(ends[row])))
        record, end = record + len(ends), int(ends[-1])
    return cuts if cuts[-1] == (record, end) else [*cuts, (record, end)]


def _index_of(file: InputFile) -> str | None:
    """The path of the shard's offset index, if it has a whole one."""
    if file.rows is None:
        return None
    stem = storage.name_of(file.path).partition(".")[0]
    path = f"{storage.parent_of(file.path)}/_index/{stem}.index"
    facts = storage.info(path)
    if facts is None or facts["size"] != len(INDEX_MAGIC) + 8 * (file.rows + 1):
        return None
    last = storage.read_bytes(path, facts["size"] - 8)
    return path if int.from_bytes(last, "little") == file.size else None


def _indexed_ends(path: str) -> Iterator[NDArray[Any]]:
    with storage.reporting("read", path), storage.open_read(path) as stream:
        stream.seek(len(INDEX_MAGIC) + 8)
        while block := stream.read(_BLOCK_BYTES):
            yield np.frombuffer(block, "<i8")


def _walked_ends(file: InputFile) -> Iterator[NDArray[Any]]:
    position = 0
    with open_input(file, "none") as stream:
        while True:
            stream.seek(position)
            length = _frames.payload_size(stream.read(HEADER_BYTES))
            if length is None or position + length + FRAME_BYTES > file.size:
                return
            ends = np.array([length + FRAME_BYTES])
            if length < _SEEK_BYTES:
                stream.seek(position)
                offsets, _ = _frames.scan(stream.read(_BLOCK_BYTES), file.size, file.size, False)
                ends = np.frombuffer(offsets, np.int32)[1:].astype(np.int64)
            if not len(ends):
                return
            yield ends + position
            position += int(ends[-1])
