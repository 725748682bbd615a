"""Reading several files by turns."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from typing import TypeVar

_Item = TypeVar("_Item")


def interleaved(streams: Iterable[Iterator[_Item]], at_once: int) -> Iterator[_Item]:
    """One item from each of `at_once` streams in turn. When one ends, the next joins them."""
    waiting = deque(streams)
    reading: deque[Iterator[_Item]] = deque()
    while waiting or reading:
        while waiting and len(reading) < at_once:
            reading.append(waiting.popleft())
        stream = reading.popleft()
        if (item := next(stream, None)) is not None:
            reading.append(stream)
            yield item
