"""The `.idx` file."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recordmill.errors import DataError
from recordmill.io_connectors import storage

_MAGIC = b"MMIDIDX\0\0"
_HEADER = struct.Struct("<9sQBQQ")
# By their codes, from 1.
_DTYPES = ["uint8", "int8", "int16", "int32", "int64", "float64", "float32", "uint16"]


def write_index(stream: Any, dtype: str, lengths: Sequence[NDArray[np.int32]]) -> None:
    """Each document is one sequence."""
    count, tokens, documents = sum(map(len, lengths)), 0, 0
    stream.write(_HEADER.pack(_MAGIC, 1, _DTYPES.index(dtype) + 1, count, count + 1))
    for chunk in lengths:
        stream.write(chunk.astype("<i4").tobytes())
    for chunk in lengths:
        ends = tokens + chunk.cumsum(dtype=np.int64)
        stream.write(((ends - chunk) * np.dtype(dtype).itemsize).astype("<i8").tobytes())
        tokens = ends[-1]
    for size in [*map(len, lengths), 1]:
        stream.write(np.arange(documents, documents + size, dtype="<i8").tobytes())
        documents += size


@dataclass(frozen=True)
class Index:
    path: str
    dtype: str
    sequences: int
    documents: int

    @classmethod
    def open(cls, path: str) -> Index:
        name = storage.display(path)
        if (facts := storage.info(path)) is None:
            raise DataError("no such file, and the .bin beside it cannot be read alone.", file=name)
        head = storage.read_bytes(path, 0, _HEADER.size).ljust(_HEADER.size, b"\0")
        magic, version, code, sequences, edges = _HEADER.unpack(head)
        if (magic, version) != (_MAGIC, 1) or not 1 <= code <= len(_DTYPES) or not edges:
            raise DataError("this is not a Megatron index of version 1. Check the path.", file=name)
        # A multimodal index ends in a byte for each sequence.
        if facts["size"] - (_HEADER.size + 12 * sequences + 8 * edges) not in (0, sequences):
            raise DataError("the index is cut short or damaged. Copy it again.", file=name)
        return cls(path, _DTYPES[code - 1], sequences, edges - 1)

    def edges(self, first: int, stop: int, data_bytes: int) -> NDArray[np.int64]:
        """Where each of these documents starts in the `.bin`, and where the last ends."""
        numbers = self._read("<i8", 12 * self.sequences, first, stop + 1)
        low, high = int(numbers[0]), int(numbers[-1])
        starts_well = first or not low
        ends_well = high == self.sequences if stop == self.documents else high <= self.sequences
        # Compared, since a difference of damaged numbers may overflow.
        rises = (numbers[:-1] <= numbers[1:]).all()
        self._require(low >= 0 and starts_well and ends_well and rises)
        starts = self._read("<i8", 4 * self.sequences, low, min(high + 1, self.sequences))
        starts = np.append(starts, data_bytes) if high == self.sequences else starts
        sizes = self._read("<i4", 0, low, high).astype(np.int64) * np.dtype(self.dtype).itemsize
        is_inside = 0 <= starts[0] <= starts[-1] <= data_bytes and (low or not starts[0])
        self._require(is_inside and (sizes >= 0).all() and (np.diff(starts) == sizes).all())
        return starts[numbers - low]

    def _read(self, dtype: str, skip: int, first: int, stop: int) -> NDArray[Any]:
        start, end = (_HEADER.size + skip + np.dtype(dtype).itemsize * n for n in (first, stop))
        return np.frombuffer(
            storage.read_bytes(self.path, start, end) if start < end else b"", dtype
        )

    def _require(self, sound: Any) -> None:
        if not sound:
            reason = (
                "the index does not fit its .bin, so one is cut short or damaged. Copy both again."
            )
            raise DataError(reason, file=storage.display(self.path))
