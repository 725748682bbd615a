"""Exact record boundaries in a plain file: from its offset index, or by walking its headers.

Searching for something that looks like a header is only a guess, since a payload may itself hold
TFRecord bytes. It is worth that where walking would download the file.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.file_source import open_input
from recordmill.io_connectors.datasets.inputs import InputFile
from recordmill.io_connectors.datasets.row_index import cuts_among, index_path, indexed_ends
from recordmill.io_connectors.formats.tfrecord import _frames
from recordmill.io_connectors.formats.tfrecord.framing import FRAME_BYTES, HEADER_BYTES, find_header

_BLOCK_BYTES = 1 << 20
# Past this size it is cheaper to seek over a record than to read through it.
_SEEK_BYTES = 32 << 10


def find_cuts(file: InputFile, split_bytes: int) -> list[tuple[int, int]]:
    """The number and offset of the first record in each stretch of `split_bytes` that has one.

    The last pair is the record count and the file's size, or else where the file is damaged.
    """
    index = index_path(file)
    cuts = cuts_among(indexed_ends(index), split_bytes) if index else None
    return (
        cuts if cuts and cuts[-1][1] == file.size else cuts_among(_walked_ends(file), split_bytes)
    )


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


def likely_cuts(file: InputFile, split_bytes: int, max_record_bytes: int) -> list[int] | None:
    """The offsets that `find_cuts` gives, unless a payload holds TFRecord bytes itself."""

    def first_from(start: int) -> int | None:
        size = _SEEK_BYTES
        while True:
            block = storage.read_bytes(file.path, start, min(start + size, file.size))
            if (at := find_header(block)) is not None:
                return start + at
            if start + size >= file.size:
                return file.size
            if size > min(max_record_bytes, split_bytes):
                return None
            size *= 8

    cuts = storage.in_parallel(first_from, range(split_bytes, file.size, split_bytes), file.path)
    return None if None in cuts else sorted({0, file.size, *filter(None, cuts)})
