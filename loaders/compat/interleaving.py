"""Reading several files by turns."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from typing import TypeVar

_Item = TypeVar("_Item")


def interleaved(streams: Iterable[Iterator[_Item]], at_once: int) -> Iterator[_Item]:
    """One item from each of `at_once` streams in turn. When one ends, the next joins them."""
    pending = deque(streams)
    reading: deque[Iterator[_Item]] = deque()
    while pending or reading:
        while pending and len(reading) < at_once:
            reading.append(pending.popleft())
        stream = reading.popleft()
        if (item := next(stream, None)) is not None:
            reading.append(stream)
            yield item
