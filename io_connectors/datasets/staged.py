"""Streams that checksum what is written, and the staged files that they leave."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import crc32c

from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.manifest import StoredFile


class Nowhere:
    """A target for a stream whose size or checksum is all that is wanted."""

    def write(self, data: Any) -> int:
        return memoryview(data).nbytes


class ChecksummedStream:
    """A write-only stream that counts and checksums what passes through it."""

    closed = False

    def __init__(self, target: Any) -> None:
        self._target = target
        self.size = 0
        self.checksum = 0

    def write(self, data: Any) -> int:
        written: int = self._target.write(data)
        self.checksum = crc32c.crc32c(data, self.checksum)
        self.size += written
        return written

    def tell(self) -> int:
        return self.size

    def flush(self) -> None:
        """Nothing is visible before the file is complete, so there is nothing to flush."""


@dataclass(frozen=True)
class StagedFile:
    path: str
    size: int
    checksum: str

    def stored_as(self, name: str) -> StoredFile:
        return StoredFile(path=name, bytes=self.size, crc32c=self.checksum)


class Staging(ChecksummedStream):
    def __init__(self, path: str, writer: storage.Writer) -> None:
        super().__init__(writer)
        self._path = path

    @property
    def staged(self) -> StagedFile:
        return StagedFile(self._path, self.size, f"{self.checksum:08x}")
