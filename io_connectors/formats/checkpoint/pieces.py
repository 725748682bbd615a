"""The stored values of a tensor, and joining them into rows."""

from __future__ import annotations

import io
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import crc32c
import ml_dtypes  # noqa: F401  (teaches NumPy the names of the narrow types)
import numpy as np

from recordmill.io_connectors import storage
from recordmill.io_connectors.codecs.varints import read_varint
from recordmill.io_connectors.formats.checkpoint.index import masked

_BLOCK_BYTES = 16 << 20


@dataclass(frozen=True, kw_only=True)
class Piece:
    """A box of a tensor's values, under one checksum. Damage raises `ValueError`."""

    path: str
    offset: int
    size: int
    checksum: int
    kind: str
    corner: tuple[int, ...]
    """Where in the tensor it starts."""
    shape: tuple[int, ...]

    def check_size(self) -> None:
        if (facts := storage.info(self.path)) is None or self.offset + self.size > facts["size"]:
            raise ValueError(f"{storage.name_of(self.path)} is missing or cut short")
        count = math.prod(self.shape)
        # A string takes at least the byte of its length.
        is_text = self.kind == "string"
        if not (count <= self.size if is_text else count * self.dtype.itemsize == self.size):
            raise ValueError("its size does not fit its shape")

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype("object" if self.kind == "string" else self.kind.removeprefix("q"))

    def rows(self, start: int, stop: int) -> Any:
        self.check_size()
        if self.kind == "string":
            return self._strings()[start:stop]
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        content = self._bytes(start * row_bytes, stop * row_bytes)
        if start == 0:
            # The checksum covers the whole piece, so one reader streams the rest for all.
            checksum = crc32c.crc32c(content)
            for at in range(len(content), self.size, _BLOCK_BYTES):
                checksum = crc32c.crc32c(self._bytes(at, at + _BLOCK_BYTES), checksum)
            self._verify(checksum)
        return np.frombuffer(content, self.dtype).reshape(stop - start, *self.shape[1:])

    def _bytes(self, start: int, end: int) -> bytes:
        start, end = self.offset + start, self.offset + min(end, self.size)
        return storage.read_bytes(self.path, start, end) if start < end else b""

    def _verify(self, checksum: int) -> None:
        if masked(checksum) != self.checksum:
            name = storage.name_of(self.path)
            raise ValueError(f"it fails its checksum at byte {self.offset} of {name}")

    def _strings(self) -> Any:
        content = self._bytes(0, self.size)
        stream = io.BytesIO(content)
        lengths = [read_varint(stream) for _ in range(math.prod(self.shape))]
        self._verify(crc32c.crc32c(np.array(lengths, "<u4").tobytes() + content[stream.tell() :]))
        edges = itertools.pairwise(itertools.accumulate(lengths, initial=stream.tell() + 4))
        return np.array([content[first:last] for first, last in edges], object).reshape(self.shape)


def join(pieces: Sequence[Piece], start: int, shape: tuple[int, ...]) -> Any:
    """An array of `shape` with the tensor's rows from `start` on."""
    parts = []
    for piece in pieces:
        top = piece.corner[0]
        first, last = max(start, top), min(start + shape[0], top + piece.shape[0])
        if first < last:
            values = piece.rows(first - top, last - top)
            edges = zip((first - start, *piece.corner[1:]), values.shape, strict=True)
            parts.append((tuple(slice(at, at + size) for at, size in edges), values))
    if len(parts) == 1 and parts[0][1].shape == shape:
        return parts[0][1].copy()
    if sum(values.size for _, values in parts) < math.prod(shape):
        raise ValueError("its pieces leave a gap")
    tensor, filled = np.empty(shape, pieces[0].dtype), np.zeros(shape, bool)
    for region, values in parts:
        tensor[region], filled[region] = values, True
    if not filled.all():
        raise ValueError("its pieces leave a gap")
    return tensor
