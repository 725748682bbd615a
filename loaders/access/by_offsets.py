"""Shards whose index has every row's offset. Rows are gathered as bytes, and decoded once."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.row_index import MAGIC_BYTES, Records, ends_in
from recordmill.loaders.access.base import (
    Numbers,
    RowAccess,
    Spans,
    Taker,
    Visit,
    edges_of,
    runs_of,
)
from recordmill.loaders.access.fetching import Fetcher, cut_short
from recordmill.loaders.access.shards import Shards

# Orders follow from these: never change them.
_SMALLEST_BLOCK, _USUAL_BLOCK = 16 << 10, 512 << 10
_FEWEST_BLOCKS, _MOST_BLOCKS = 1024, 1 << 22
_LANES = 64
_CHECKED_BYTES = 1 << 30


class ByOffsets(RowAccess):
    lanes = _LANES

    def __init__(self, shards: Shards) -> None:
        self._shards, total = shards, sum(file.size for file in shards.files)
        size = max(
            min(total // _FEWEST_BLOCKS, _USUAL_BLOCK), _SMALLEST_BLOCK, total // _MOST_BLOCKS
        )
        counts = [min(-(-file.size // size), file.rows) for file in shards.files]
        starts = (
            first + file.rows * np.arange(count) // max(count, 1)
            for first, file, count in zip(shards.edges, shards.files, counts, strict=False)
        )
        self.edges = np.concatenate([*starts, shards.edges[-1:]])
        self.row_bytes = total / max(int(self.edges[-1]), 1)
        self.is_remote = not storage.is_local(shards.path)

    @functools.cached_property
    def _header(self) -> bytes:
        file, fetcher = self._shards.files[0], Fetcher()
        (size,) = ends_in(np.frombuffer(fetcher.index(file, MAGIC_BYTES, MAGIC_BYTES + 8), "<u8"))
        return bytes(fetcher.data(file, 0, min(int(size), file.size)))

    def _load(self, spans: Spans, visit: Visit) -> Taker:
        shards = np.searchsorted(self._shards.edges, spans.starts, "right") - 1
        read = self._read_remote if self.is_remote else self._read_local
        entries, data = read(spans, shards, visit)
        # Each span has one entry more than it has rows: the end of the row before.
        firsts = edges_of(spans.sizes + 1)
        starts, entries = (
            np.delete(ends_in(entries), firsts[1:] - 1),
            np.delete(entries, firsts[:-1]),
        )
        owners, sizes = shards.repeat(spans.sizes), ends_in(entries) - starts
        for row in np.flatnonzero(sizes < 0)[:1]:
            raise self._shards.damage(int(owners[row]), "its index is damaged")
        offsets = edges_of(sizes)
        values = pa.Array.from_buffers(
            pa.large_binary(), len(sizes), [None, pa.py_buffer(offsets), data]
        )
        for _, own in runs_of(offsets[:-1] // _CHECKED_BYTES):
            for row in (
                own.start
                + np.flatnonzero(self._shards.source._damaged(values[own], entries[own]))[:1]
            ):
                shard = int(owners[row])
                record = int(spans.rows()[row] - self._shards.edges[shard]) + 1
                raise self._shards.damage(
                    shard, "the row fails its checksum", record=record, offset=int(starts[row])
                )
        return functools.partial(self._decoded, Records(values, starts), owners, self._header)

    def _decoded(
        self, held: Records, owners: Numbers, header: bytes, places: Numbers
    ) -> pa.RecordBatch:
        shards, records = self._shards, Records(held.values.take(places), held.starts[places])
        batches = shards.source._rows_of(shards.splits[0], header, records, shards.stored)
        return shards.whole(batches, owners[places])

    def _bounds(self, shard: int, first: int, last: int) -> tuple[int, int]:
        if not first <= last <= self._shards.files[shard].size:
            raise self._shards.damage(shard, "its index is damaged")
        return first, last

    def _read_local(self, spans: Spans, shards: Numbers, _: Visit) -> tuple[Any, pa.Buffer]:
        local, places = spans.starts - self._shards.edges[shards], edges_of(spans.sizes + 1)
        entries = np.empty(places[-1], "<u8")
        self._read_into(
            entries.view(np.uint8), 8 * places, shards, MAGIC_BYTES + 8 * local, "index"
        )
        first, last = ends_in(entries[places[:-1]]), ends_in(entries[places[1:] - 1])
        for bounds in zip(shards.tolist(), first.tolist(), last.tolist(), strict=True):
            self._bounds(*bounds)
        data = pa.allocate_buffer(int((edges := edges_of(last - first))[-1]))
        self._read_into(data, edges, shards, first, "path")
        return entries, data

    def _read_into(
        self, target: Any, edges: Numbers, shards: Numbers, offsets: Numbers, which: str
    ) -> None:
        view = memoryview(target).cast("B") if len(target) else memoryview(bytearray())
        for shard, own in runs_of(shards):
            path = getattr(self._shards.files[shard], which)
            ranges = (part[own].tolist() for part in (edges[:-1], edges[1:], offsets))
            with storage.reporting("read", path), open(path, "rb", buffering=0) as file:
                for start, end, offset in zip(*ranges, strict=True):
                    if (size := os.preadv(file.fileno(), [view[start:end]], offset)) < end - start:
                        raise cut_short(path, offset + size)

    def _read_remote(self, spans: Spans, shards: Numbers, visit: Visit) -> tuple[Any, pa.Buffer]:
        blocks = np.searchsorted(self.edges, spans.starts, "right") - 1
        asked = (self.edges[blocks], self.edges[blocks + 1]) if visit.whole_blocks else spans
        local = ((rows - self._shards.edges[shards]).tolist() for rows in (*spans, *asked))
        fetch: Callable[[Any], Any] = lambda own: self._fetch(visit.fetcher, *own)  # noqa: E731
        parts = storage.in_parallel(
            fetch, list(zip(shards.tolist(), *local, strict=True)), self._shards.path
        )
        data = pa.allocate_buffer(sum(len(own) for _, own in parts))
        np.concatenate([own for _, own in parts], out=np.frombuffer(data, np.uint8))
        return np.concatenate([entries for entries, _ in parts]), data

    def _fetch(
        self, fetcher: Fetcher, shard: int, start: int, stop: int, low: int, high: int
    ) -> tuple[Any, Any]:
        """The entries and bytes of the rows from `start`, out of those from `low`."""
        file = self._shards.files[shard]
        entries = np.frombuffer(
            fetcher.index(file, MAGIC_BYTES + 8 * low, MAGIC_BYTES + 8 * high + 8), "<u8"
        )
        ends = ends_in(entries)
        if (np.diff(ends) < 0).any():
            raise self._shards.damage(shard, "its index is damaged")
        data = np.frombuffer(
            fetcher.data(file, *self._bounds(shard, int(ends[0]), int(ends[-1]))), np.uint8
        )
        start, stop = start - low, stop - low
        return entries[start : stop + 1], data[ends[start] - ends[0] : ends[stop] - ends[0]]
