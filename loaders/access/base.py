"""What the ways of reading by row number share."""

from __future__ import annotations

import abc
import dataclasses
import functools
import itertools
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill import resources
from recordmill.errors import DataError
from recordmill.loaders.access.fetching import Fetcher

Numbers = NDArray[np.int64]
Taker = Callable[[Numbers], pa.RecordBatch]
"""Gives rows by their positions among those that were loaded."""


class Spans(NamedTuple):
    """Runs of rows, each within one block."""

    starts: Numbers
    stops: Numbers

    @classmethod
    def covering(cls, rows: Numbers, edges: Numbers) -> tuple[Spans, Numbers]:
        """The runs that these rows make, and each row's place in them."""
        distinct, inverse = np.unique(rows, return_inverse=True)
        blocks = np.searchsorted(edges, distinct, "right")
        cuts = np.flatnonzero((np.diff(distinct) != 1) | (np.diff(blocks) != 0))
        return cls(distinct[np.append(0, cuts + 1)], distinct[np.append(cuts, -1)] + 1), inverse

    @classmethod
    def joined(cls, parts: Sequence[Spans]) -> Spans:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def sizes(self) -> Numbers:
        return self.stops - self.starts

    def rows(self) -> Numbers:
        sizes = self.sizes
        return np.arange(sizes.sum()) + (self.stops - sizes.cumsum()).repeat(sizes)


@dataclass
class Visit:
    """One reader's state between loads. It is used by one thread at a time."""

    fetcher: Fetcher = dataclasses.field(default_factory=Fetcher)
    in_order: bool = False
    """Whether its next spans mostly go on where the last ended."""
    whole_blocks: bool = False
    """Whether to fetch blocks whole, which makes the same requests in every epoch."""
    kept: dict[Any, Any] = dataclasses.field(default_factory=dict)


class RowAccess(abc.ABC):
    edges: Numbers
    """The first row of each block, and the row count. A block is cheap to read in one go."""
    row_bytes: float
    lanes: int
    """At how many places it can be read at once."""
    is_remote: bool

    def load(self, spans: Spans, visit: Visit) -> Taker:
        """Fetches the rows of the spans, one span after the other."""
        if visit.fetcher.cache is None:
            return self._load(spans, visit)

        # The bytes may have been damaged in the cache, or on their way there.
        @functools.cache
        def afresh() -> Taker:
            fetcher = dataclasses.replace(visit.fetcher, afresh=True)
            return self._load(spans, dataclasses.replace(visit, fetcher=fetcher, kept={}))

        def take(positions: Numbers) -> pa.RecordBatch:
            try:
                return cached(positions)
            except DataError:
                return afresh()(positions)

        try:
            cached = self._load(spans, visit)
        except DataError:
            return afresh()
        return take

    @abc.abstractmethod
    def _load(self, spans: Spans, visit: Visit) -> Taker: ...

    def take(self, rows: Numbers, visit: Visit) -> pa.RecordBatch:
        spans, positions = Spans.covering(rows, self.edges)
        return self.load(spans, visit)(positions)


def runs_of(values: Numbers) -> list[tuple[int, slice]]:
    """Each run of equal neighbours: its value, and where it lies."""
    cuts = [0, *(np.flatnonzero(np.diff(values)) + 1).tolist(), len(values)]
    return [
        (int(values[low]), slice(low, high)) for low, high in itertools.pairwise(cuts) if low < high
    ]


def picked(batch: pa.RecordBatch, rows: Numbers) -> pa.RecordBatch:
    """The rows with these ascending numbers. Consecutive ones are not copied."""
    is_run = rows[-1] - rows[0] + 1 == len(rows)
    return batch.slice(int(rows[0]), len(rows)) if is_run else batch.take(rows)


class Recent:
    """The blocks that were last decoded for single rows. It is not copied to other processes."""

    def __init__(self) -> None:
        self._batches: OrderedDict[Hashable, pa.RecordBatch] = OrderedDict()
        self._size = 0
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Recent, ()

    def get(self, key: Hashable, make: Callable[[], pa.RecordBatch]) -> pa.RecordBatch:
        if (batch := self._batches.get(key)) is not None:
            return batch
        batch = make()
        # A lock that a fork has copied while it was held is never freed, so none is waited for.
        if self._lock.acquire(blocking=False):
            if self._batches.setdefault(key, batch) is batch:
                self._size += batch.get_total_buffer_size()
            while self._size > resources.sizes().recent_batches and len(self._batches) > 1:
                self._size -= self._batches.popitem(last=False)[1].get_total_buffer_size()
            self._lock.release()
        return batch
