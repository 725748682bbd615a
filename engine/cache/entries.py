"""One file of the cache: pieces of bytes, a JSON footer that lists them, and the footer's checksum.

It holds no pickle, so whoever can write to a shared cache cannot run code by it.
"""

from __future__ import annotations

import contextlib
import json
import os
import struct
from collections.abc import Iterator
from typing import Any

import crc32c
import pyarrow as pa

from recordmill.errors import LostEntryError, StorageError
from recordmill.io_connectors import storage

_TRAILER = struct.Struct("<QI")


class EntryWriter(contextlib.ExitStack):
    """The file appears at `finish`, if at all. A failure to write is kept, and never raised."""

    def __init__(self, path: str) -> None:
        super().__init__()
        self.failure: StorageError | None = None
        self._path = path
        self._pieces: list[tuple[int, int]] = []
        self._file: Any = None
        self.callback(self._discard)

    def add(self, piece: Any) -> None:
        self._write(piece)
        self._pieces.append((len(piece), crc32c.crc32c(memoryview(piece))))

    def finish(self, facts: dict[str, Any]) -> None:
        listed = {"name": storage.name_of(self._path), "pieces": self._pieces}
        footer = json.dumps(facts | listed).encode()
        self._write(footer + _TRAILER.pack(len(footer), crc32c.crc32c(footer)))
        if not self.failure:
            with self._keeping_failure():
                file, self._file = self._file, None
                file.__exit__(None, None, None)
                if storage.is_local(self._path):
                    with contextlib.suppress(OSError):
                        os.chmod(self._path, 0o600)

    def _write(self, data: Any) -> None:
        if not self.failure:
            with self._keeping_failure():
                if self._file is None:
                    file = storage.create(self._path)
                    self._writer, self._file = file.__enter__(), file
                self._writer.write(data)

    @contextlib.contextmanager
    def _keeping_failure(self) -> Iterator[None]:
        try:
            yield
        except StorageError as failure:
            self.failure = failure
            self._discard()

    def _discard(self) -> None:
        file, self._file = self._file, None
        if file:
            file.__exit__(GeneratorExit, GeneratorExit(), None)


def write_entry(path: str, facts: dict[str, Any]) -> None:
    """One with no pieces."""
    with EntryWriter(path) as writer:
        writer.finish(facts)


def read_footer(path: str) -> dict[str, Any]:
    with _losing(path):
        end = (storage.info(path) or {"size": 0})["size"] - _TRAILER.size
        size, checksum = _TRAILER.unpack(storage.read_bytes(path, max(end, 0), end + _TRAILER.size))
        footer = storage.read_bytes(path, end - size, end) if size <= end else b""
        facts: dict[str, Any] = json.loads(footer) if crc32c.crc32c(footer) == checksum else {}
        if facts["name"] != storage.name_of(path):
            raise ValueError
        return facts


def read_pieces(path: str, footer: dict[str, Any]) -> Iterator[pa.Buffer]:
    offset = 0
    for size, checksum in footer["pieces"]:
        with _losing(path):
            piece = storage.read_buffer(path, offset, size)
            if crc32c.crc32c(memoryview(piece)) != checksum:
                raise ValueError
        yield piece
        offset += size


def is_sound(path: str) -> bool:
    try:
        for _ in read_pieces(path, read_footer(path)):
            pass
    except LostEntryError:
        return False
    return True


@contextlib.contextmanager
def _losing(path: str) -> Iterator[None]:
    try:
        yield
    except (StorageError, ValueError, KeyError, struct.error):
        raise LostEntryError(f"the cache entry {storage.display(path)} is lost.") from None
