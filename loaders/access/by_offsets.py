"""Shards whose index has every row's offset. Rows are gathered as bytes, and decoded once."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import numpy as np
import pyarrow as pa

from recordmill import resources
from recordmill.batches import edges_of
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.row_index import MAGIC_BYTES, Records, ends_in, index_path
from recordmill.loaders.access._memory import Scattered
from recordmill.loaders.access.base import (
    Numbers,
    RowAccess,
    Spans,
    Taker,
    Visit,
)
from recordmill.loaders.access.fetching import Fetcher
from recordmill.loaders.access.shards import Shards

# Orders follow from these: never change them.
_USUAL_BLOCK = 512 << 10
_FEWEST_BLOCKS, _MOST_BLOCKS = 1024, 1 << 22
_LANES = 64


class ByOffsets(RowAccess):
    lanes = _LANES

    def __init__(self, shards: Shards) -> None:
        self._shards, total = shards, sum(file.size for file in shards.files)
        size = max(
            min(total // _FEWEST_BLOCKS, _USUAL_BLOCK),
            resources.sizes().smallest_shuffled_block,
            total // _MOST_BLOCKS,
        )
        counts = [min(-(-file.size // size), file.rows) for file in shards.files]
        starts = (
            first + file.rows * np.arange(count) // max(count, 1)
            for first, file, count in zip(shards.edges, shards.files, counts, strict=False)
        )
        self.edges = np.concatenate([*starts, shards.edges[-1:]])
        self.row_bytes = total / max(int(self.edges[-1]), 1)
        self.is_remote = not storage.is_local(shards.path)
        self._measured: set[int] = set()

    @functools.cached_property
    def _header(self) -> bytes:
        file, fetcher = self._shards.files[0], Fetcher()
        (size,) = ends_in(np.frombuffer(fetcher.index(file, MAGIC_BYTES, MAGIC_BYTES + 8), "<u8"))
        return bytes(fetcher.data(file, 0, min(int(size), file.size)))

    def _load(self, spans: Spans, visit: Visit) -> Taker:
        shards = np.searchsorted(self._shards.edges, spans.starts, "right") - 1
        blocks = np.searchsorted(self.edges, spans.starts, "right") - 1
        asked = (self.edges[blocks], self.edges[blocks + 1]) if visit.whole_blocks else spans
        local = ((rows - self._shards.edges[shards]).tolist() for rows in (*spans, *asked))
        ranges = list(zip(shards.tolist(), *local, strict=True))
        # Each row is checked when it is taken, so the cache need not check it too.
        fetcher = dataclasses.replace(visit.fetcher, trusts=True)
        parts = fetcher.each(functools.partial(self._fetch, fetcher), ranges, self._shards.path)
        # Each span has one entry more than it has rows: the end of the row before.
        entries, firsts = np.concatenate([part for part, _ in parts]), edges_of(spans.sizes + 1)
        starts = np.delete(ends_in(entries), firsts[1:] - 1)
        entries = np.delete(entries, firsts[:-1])
        held = Scattered([data for _, data in parts], spans.sizes, ends_in(entries) - starts)
        return functools.partial(self._decoded, held, spans, shards, entries, starts, self._header)

    def _fetch(self, fetcher: Fetcher, rows: tuple[int, int, int, int, int]) -> tuple[Any, Any]:
        """The entries and bytes of the rows from `start`, out of those from `low`."""
        shard, start, stop, low, high = rows
        file = self._shards.files[shard]
        # With an entry more or fewer, the later ones give sound rows under other numbers.
        if shard not in self._measured and not index_path(file):
            raise self._shards.damage(shard, "its index is missing or has the wrong size")
        self._measured.add(shard)
        entries = np.frombuffer(
            fetcher.index(file, MAGIC_BYTES + 8 * low, MAGIC_BYTES + 8 * high + 8), "<u8"
        )
        ends = ends_in(entries)
        if ends[-1] > file.size or (ends[1:] < ends[:-1]).any():
            raise self._shards.damage(shard, "its index is damaged")
        data, start, stop = fetcher.data(file, int(ends[0]), int(ends[-1])), start - low, stop - low
        return entries[start : stop + 1], data[ends[start] - ends[0] : ends[stop] - ends[0]]

    def _decoded(
        self,
        held: Scattered,
        spans: Spans,
        shards: Numbers,
        entries: Any,
        starts: Numbers,
        header: bytes,
        positions: Numbers,
    ) -> pa.RecordBatch:
        dataset, records = self._shards, Records(held.take(positions), starts.take(positions))

        def owners() -> Numbers:
            return shards[np.searchsorted(spans.sizes.cumsum(), positions, "right")]

        for row in np.flatnonzero(dataset.source._damaged(records.values, entries.take(positions)))[
            :1
        ]:
            shard = int(owners()[row])
            record = int(spans.rows()[positions[row]] - dataset.edges[shard]) + 1
            raise dataset.damage(
                shard, "the row fails its checksum", record=record, offset=int(records.starts[row])
            )
        batches = dataset.source._rows_of(dataset.splits[0], header, records, dataset.stored)
        return dataset.whole(batches, len(positions), owners)
