"""A split that keeps each key's rows together, and divides the keys of each class exactly.

A key's class is the set of values that its rows have, so that keys with a rare label are shared out
like the others.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill.engine.compute.batch import TAG, Batch, Stream
from recordmill.engine.compute.fields import named_values
from recordmill.engine.compute.hashing import key_hash
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.randomness import Hashes
from recordmill.transforms.relational.group_by import GroupBy
from recordmill.transforms.sharding.stratify import Mark, stratified

_HASHES = pa.schema([("key", pa.uint64()), ("class", pa.uint64())])
_Parts = tuple[Hashes, NDArray[np.uint32]]
"""The keys' hashes in order, and their parts."""


def stratified_by_key(
    builder: PlanBuilder,
    key: Sequence[str],
    columns: Sequence[str],
    edges: NDArray[Any],
    seed: int,
    mark: Mark,
) -> PlanBuilder:
    rows = builder.map_batches(functools.partial(_hashed, key, columns), _HASHES)
    pairs = GroupBy(key=_HASHES.names).aggregation(_HASHES).build(rows)
    classes = GroupBy(key=["key"], columns={"class": "bit_xor(class)"}).aggregation(_HASHES)
    dealt = stratified(
        classes.build(pairs), ["class"], edges, seed, _with_parts, _HASHES.append(TAG)
    )
    return builder.map(
        functools.partial(_deal, key, mark),
        using=dealt.broadcast_value(_listed),
        sees_every_row=True,
    )


def _hashed(key: Sequence[str], columns: Sequence[str], rows: Batch, _: TaskContext) -> Batch:
    hashes = [key_hash(named_values(rows.data, names), rows.size) for names in (key, columns)]
    return Batch(pa.record_batch(hashes, schema=_HASHES), rows.ids)


def _with_parts(
    choose: Callable[[Batch, TaskContext], NDArray[Any]], stream: Stream, context: TaskContext
) -> Stream:
    return (rows.tagged(choose(rows, context)) for rows in stream)


def _listed(dealt: Partition, _: TaskContext) -> _Parts:
    table = pa.Table.from_batches((rows.data for rows in dealt), _HASHES.append(TAG))
    keys, _, parts = (column.to_numpy() for column in table.sort_by("key").columns)
    return keys, parts


def _deal(
    key: Sequence[str], mark: Mark, stream: Stream, context: TaskContext, side: _Parts
) -> Stream:
    def choose(rows: Batch, _: TaskContext) -> NDArray[Any]:
        return side[1][np.searchsorted(side[0], key_hash(named_values(rows.data, key), rows.size))]

    return mark(choose, stream, context)
