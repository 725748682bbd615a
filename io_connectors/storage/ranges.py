"""A file as a stream that asks for exactly the bytes that are read."""

from __future__ import annotations

import io
from collections.abc import Callable
from typing import Any

Fetch = Callable[[int, int], Any]
"""Gives a file's bytes from one offset to before another."""


class RangeFile(io.RawIOBase):
    """It remembers up to `memory` bytes, for readers that ask for a range twice."""

    def __init__(self, fetch: Fetch, size: int, memory: int = 0) -> None:
        self._fetch, self._size, self._memory = fetch, size, memory
        self._position = 0
        self._fetched: dict[tuple[int, int], Any] = {}

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        span = self._position, min(self._position + len(view), self._size)
        if span[0] >= span[1]:
            return 0
        data = self._fetched.pop(span, None)
        if data is None:
            data = self._fetch(*span)
            if len(data) <= self._memory:
                self._fetched[span], self._memory = data, self._memory - len(data)
        view[: len(data)] = data
        self._position += len(data)
        return len(data)
