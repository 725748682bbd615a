"""Finding the rows whose key an earlier row has. Only a 128-bit hash of each crosses."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from recordmill.engine.compute.batch import Batch, Stream, coalesce, concat_batches, with_positions
from recordmill.engine.compute.fields import FieldPath, columns_of
from recordmill.engine.compute.hashing import key_hash
from recordmill.engine.compute.int64_keys import sorted_order
from recordmill.engine.compute.keys import Key
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.engine.shuffle.partitioning import HashPartitioning
from recordmill.randomness import salt

_HASHES = pa.schema([("high", pa.uint64()), ("low", pa.uint64())])
_SEEDS = (salt("deduplicate", 0), salt("deduplicate", 1))
_BLOCK_BYTES = 48 << 20


def hashes_of(key: list[FieldPath], rows: Batch) -> pa.RecordBatch:
    columns = [path.values(rows.data) for path in key]
    return pa.record_batch([key_hash(columns, rows.size, seed) for seed in _SEEDS], schema=_HASHES)


def repeats_in(
    builder: PlanBuilder, key: list[FieldPath], keep: Callable[[Stream], Stream], schema: pa.Schema
) -> PlanBuilder:
    """What `keep` makes of each partition's repeats: their hashes, with their positions as ids."""
    hashes = builder.map_partitions(functools.partial(_hashes, key), _HASHES, reads=columns_of(key))
    by_hash = HashPartitioning(Key.parse(["low"], _HASHES, "key"))
    return hashes.map_partitions(functools.partial(_kept, keep), schema, needs=by_hash)


def _hashes(key: list[FieldPath], partition: Partition, _: TaskContext) -> Stream:
    for rows, positions in with_positions(partition, partition.first_position):
        yield Batch(hashes_of(key, rows), positions)


def _kept(keep: Callable[[Stream], Stream], hashes: Partition, _: TaskContext) -> Stream:
    return keep(_repeats(hashes))


def _repeats(hashes: Partition) -> Stream:
    firsts: list[Batch] = []
    # A block at a time, so that one key with a billion rows takes no more memory than two.
    for block in coalesce(hashes, _BLOCK_BYTES):
        rows = concat_batches([*firsts, block])
        high, low = (column.to_numpy().view(np.int64) for column in rows.data.columns)
        order = sorted_order([high, low])
        repeat = np.zeros(rows.size, bool)
        repeat[order[1:]] = (np.diff(high.take(order)) == 0) & (np.diff(low.take(order)) == 0)
        firsts = [rows.keep(~repeat)]
        yield rows.keep(repeat)
