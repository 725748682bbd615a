"""Finding the rows whose key an earlier row has. Only a 128-bit hash of each crosses."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from recordmill.engine.exchange.partitioning import ByHash
from recordmill.engine.fields import FieldPath
from recordmill.engine.flow import Flow
from recordmill.engine.hashing import key_hash
from recordmill.engine.keys import Key
from recordmill.engine.rows import Rows, Stream, coalesce, concat_rows, with_places
from recordmill.engine.tasks.partition import Partition
from recordmill.engine.tasks.task import Scope
from recordmill.randomness import salt

_HASHES = pa.schema([("high", pa.uint64()), ("low", pa.uint64())])
_SEEDS = (salt("deduplicate", 0), salt("deduplicate", 1))
_BLOCK_BYTES = 48 << 20


def hashes_of(key: list[FieldPath], rows: Rows) -> pa.RecordBatch:
    columns = [path.values(rows.batch) for path in key]
    return pa.record_batch([key_hash(columns, rows.size, seed) for seed in _SEEDS], schema=_HASHES)


def repeats_in(
    flow: Flow, key: list[FieldPath], keep: Callable[[Stream], Stream], schema: pa.Schema
) -> Flow:
    """What `keep` makes of each partition's repeats: their hashes, with their places as ids."""
    hashes = flow.map_partitions(functools.partial(_hashes, key), _HASHES)
    by_hash = ByHash(Key.parse(["low"], _HASHES, "key"))
    return hashes.map_partitions(functools.partial(_kept, keep), schema, needs=by_hash)


def _hashes(key: list[FieldPath], partition: Partition, _: Scope) -> Stream:
    for rows, places in with_places(partition, partition.first_place):
        yield Rows(hashes_of(key, rows), places)


def _kept(keep: Callable[[Stream], Stream], hashes: Partition, _: Scope) -> Stream:
    return keep(_repeats(hashes))


def _repeats(hashes: Partition) -> Stream:
    firsts: list[Rows] = []
    # A block at a time, so that one key with a billion rows takes no more memory than two.
    for block in coalesce(hashes, _BLOCK_BYTES):
        rows = concat_rows([*firsts, block])
        high, low = (column.to_numpy() for column in rows.batch.columns)
        order = np.lexsort((low, high))
        repeat = np.zeros(rows.size, bool)
        repeat[order[1:]] = (np.diff(high[order]) == 0) & (np.diff(low[order]) == 0)
        firsts = [rows.keep(~repeat)]
        yield rows.keep(repeat)
