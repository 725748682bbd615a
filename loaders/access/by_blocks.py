"""Shards that are read a block at a time: compressed ones, and Arrow's batches."""

from __future__ import annotations

import functools
from typing import Any

import crc32c
import numpy as np
import pyarrow as pa

from recordmill.batches import concat, edges_of
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.row_index import BLOCK, BLOCKS, MAGIC_BYTES
from recordmill.io_connectors.storage.compression import block_content
from recordmill.io_connectors.storage.retries import retrying
from recordmill.loaders.access.base import (
    Recent,
    RowAccess,
    Spans,
    Taker,
    Visit,
    picked,
    runs_of,
)
from recordmill.loaders.access.fetching import Fetcher
from recordmill.loaders.access.shards import Shards

_FEWEST_LANES, _MOST_LANES, _HELD_BYTES = 16, 64, 64 << 20


class ByBlocks(RowAccess):
    def __init__(self, shards: Shards) -> None:
        self._shards, self._recent = shards, Recent()
        self._tables = storage.in_parallel(self._table, range(len(shards.files)), shards.path)
        self._first_blocks = edges_of([len(table) - 1 for table in self._tables])
        self.edges = edges_of(np.concatenate([np.diff(table["rows"]) for table in self._tables]))
        total = sum(int(table["content"].sum()) for table in self._tables)
        self.row_bytes = total / max(int(self.edges[-1]), 1)
        self.lanes = min(
            max(_HELD_BYTES * len(self.edges) // (total + 1), _FEWEST_LANES), _MOST_LANES
        )
        self.is_remote = not storage.is_local(shards.path)

    def _table(self, shard: int) -> Any:
        file = self._shards.files[shard]
        stored = retrying(functools.partial(storage.read_bytes, file.index))
        count, rest = divmod(len(stored) - MAGIC_BYTES, BLOCK.itemsize)
        if stored.startswith(BLOCKS) and count > 0 and not rest:
            table = np.frombuffer(stored, BLOCK, offset=MAGIC_BYTES)
            rows, ends = table["rows"], np.concatenate([[0], table["end"], [file.size]])
            if (
                (rows[0], rows[-1]) == (0, file.rows)
                and (rows[:-1] < rows[1:]).all()
                and (ends[:-1] <= ends[1:]).all()
            ):
                return table
        raise self._shards.damage(shard, "its index is damaged")

    def _content(self, shard: int, entry: int, fetcher: Fetcher) -> Any:
        table, split = self._tables[shard], self._shards.splits[shard]
        start = int(table["end"][entry - 1]) if entry else 0
        stored = fetcher.data(split.input, start, int(table["end"][entry]))
        if crc32c.crc32c(stored) != table["crc32c"][entry]:
            raise self._shards.damage(shard, "a block fails its checksum", offset=start)
        return stored if split.codec == "none" else block_content(stored, split.codec, not entry)

    @functools.cached_property
    def _header(self) -> Any:
        return self._content(0, 0, Fetcher())

    def _decoded(self, block: int, fetcher: Fetcher) -> pa.RecordBatch:
        shards, shard = self._shards, int(np.searchsorted(self._first_blocks, block, "right")) - 1
        content = self._content(shard, block - int(self._first_blocks[shard]) + 1, fetcher)
        batches = shards.source._rows_in(
            shards.splits[shard], [self._header, content], shards.stored
        )
        rows = int(self.edges[block + 1] - self.edges[block])
        return shards.whole(batches, rows, lambda: np.full(rows, shard))

    def _load(self, spans: Spans, visit: Visit) -> Taker:
        rows, inverse = np.unique(spans.rows(), return_inverse=True)
        last = visit.kept.copy()
        visit.kept.clear()

        def part(run: tuple[int, slice]) -> pa.RecordBatch:
            block, in_block = run[0], rows[run[1]] - self.edges[run[0]]
            decode = functools.partial(self._decoded, block, visit.fetcher)
            if not visit.in_order:
                return (
                    picked(self._recent.get(block, decode), in_block)
                    if len(runs) == 1
                    else decode().take(in_block)
                )
            batch = last[block] if block in last else decode()
            if in_block[-1] + 1 < len(batch) or len(in_block) < in_block[-1] - in_block[0] + 1:
                visit.kept[block] = batch
            return picked(batch, in_block)

        runs = runs_of(np.searchsorted(self.edges, rows, "right") - 1)
        held = concat(visit.fetcher.each(part, runs, self._shards.path))
        return lambda picks: held.take(inverse[picks])
