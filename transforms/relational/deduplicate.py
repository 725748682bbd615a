"""`Deduplicate`: keeps the first row of each key.

Only a 128-bit hash of each key crosses the exchange, and the numbers of the repeats come back.
The rows themselves stay where they are, so their order holds.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from recordmill.engine.chunk import Chunk, Rows, Stream, coalesce, join, numbered
from recordmill.engine.exchange import (
    RUN_BYTES,
    Routed,
    Scattered,
    bucket_chunks,
    bucket_count,
    by_bucket,
    exchange,
)
from recordmill.engine.flow import Flow, barrier
from recordmill.engine.hashing import key_hash, salt
from recordmill.engine.materialize import materialize
from recordmill.engine.spill import Pieces, read_pieces
from recordmill.engine.task import Scope, Task
from recordmill.options import Names
from recordmill.schema import match_columns
from recordmill.transforms.rows.filters import keep_counted
from recordmill.transforms.step import Step, step

_HASHES = pa.schema([("high", pa.uint64()), ("low", pa.uint64())])
_SEEDS = (salt("deduplicate", 0), salt("deduplicate", 1))
# In the exchange, a row's position is its chunk's index above its number in the chunk.
_ROW_BITS = 32


@step
class Deduplicate(Step):
    """Drops each row whose key an earlier row has. Nulls are equal to each other."""

    key: Names | None = None
    """The columns to compare. By default, all."""

    def _uses(self, schema: pa.Schema) -> Sequence[str]:
        return match_columns(schema, self.key or schema.names, "key")

    def _build(self, label: str, *flows: Flow) -> Flow:
        flow = materialize(flows[0], label)
        buckets = bucket_count(flow.size)
        route = functools.partial(_route_hashes, key=self._uses(flow.schema), buckets=buckets)
        hashes = exchange(flow.chunks, label, route, _HASHES, flow.size, buckets)
        groups = barrier([hashes], label, functools.partial(bucket_chunks, schema=_HASHES))
        repeats = exchange(groups, label, _route_repeats, _HASHES, flow.size, buckets)
        plan = functools.partial(_plan_drops, label=label)
        return flow.but(chunks=barrier([flow.chunks, repeats], label, plan), spilled=False)


def _route_hashes(
    chunk: Chunk, task: Task, key: Sequence[str], buckets: int
) -> tuple[Routed, None]:
    def routed() -> Iterator[tuple[Rows, Any]]:
        number = chunk.index << _ROW_BITS
        for rows in chunk.read(task):
            halves = [key_hash(map(rows.batch.column, key), rows.size, seed) for seed in _SEEDS]
            batch = pa.RecordBatch.from_arrays(halves, schema=_HASHES)
            yield Rows(batch, numbered(number, rows.size)), halves[1] % np.uint64(buckets)
            number += rows.size

    return routed(), None


def _route_repeats(group: Chunk, task: Task) -> tuple[Routed, None]:
    def routed() -> Iterator[tuple[Rows, Any]]:
        firsts: list[Rows] = []
        # A block at a time, so that one key with a billion rows takes no more memory than two.
        for block in coalesce(group.read(task), RUN_BYTES):
            rows = join([*firsts, block])
            high, low = (column.to_numpy() for column in rows.batch.columns)
            order = np.lexsort((low, high))
            repeat = np.zeros(rows.size, bool)
            repeat[order[1:]] = (np.diff(high[order]) == 0) & (np.diff(low[order]) == 0)
            firsts, repeats = [rows.keep(~repeat)], rows.keep(repeat)
            yield repeats, repeats.positions >> np.uint64(_ROW_BITS)

    return routed(), None


def _plan_drops(chunks: Sequence[Chunk], repeats: Sequence[Scattered], label: str) -> list[Chunk]:
    by_chunk = by_bucket(result.pieces for result in repeats)
    return [
        chunk.then(label, _Drop(by_chunk[chunk.index])) if chunk.index in by_chunk else chunk
        for chunk in chunks
    ]


@dataclass(frozen=True, eq=False)
class _Drop:
    repeats: Pieces

    def __call__(self, stream: Stream, scope: Scope) -> Stream:
        found = [rows.positions for rows in read_pieces(scope.task, self.repeats, _HASHES)]
        numbers = np.sort(np.concatenate(found) & np.uint64((1 << _ROW_BITS) - 1)).astype(np.int64)
        seen = 0
        for rows in stream:
            first, last = np.searchsorted(numbers, [seen, seen + rows.size])
            mask = np.ones(rows.size, bool)
            mask[numbers[first:last] - seen] = False
            seen += rows.size
            yield keep_counted(rows, mask, scope)
