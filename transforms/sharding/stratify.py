"""A split that is exact within each class, without moving a row.

A first pass counts each class in each partition. A row then knows its rank in its class, and a
seeded permutation of the ranks says which part it is in.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill.engine.compute.batch import Batch, Stream, concat_batches
from recordmill.engine.compute.fields import named_values
from recordmill.engine.compute.hashing import key_hash
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.errors import DataError
from recordmill.randomness import Hashes, permute, scramble, uniform

_MAX_CLASSES = 1_000_000
# The id of such a row is its class.
_COUNTS = pa.schema([("partition", pa.int64()), ("count", pa.int64())])

Mark = Callable[[Callable[[Batch, TaskContext], NDArray[Any]], Stream, TaskContext], Stream]


def stratified(
    builder: PlanBuilder,
    columns: Sequence[str],
    edges: NDArray[Any],
    seed: int,
    mark: Mark,
    schema: pa.Schema | None = None,
) -> PlanBuilder:
    counts = builder.map_partitions(functools.partial(_count_classes, columns), _COUNTS)
    deal = functools.partial(_deal, columns, edges, seed, mark)
    return builder.map_partitions(deal, schema, using=counts.broadcast_value(_by_partition))


def _classes(rows: Batch, columns: Sequence[str]) -> Hashes:
    return key_hash(named_values(rows.data, columns), rows.size)


def _count_classes(columns: Sequence[str], partition: Partition, context: TaskContext) -> Stream:
    hashes = [np.empty(0, np.uint64), *(_classes(rows, columns) for rows in partition)]
    classes, counts = np.unique(np.concatenate(hashes), return_counts=True)
    _check_class_count(len(classes), context.label)
    numbers = np.full(len(classes), partition.number)
    yield Batch(pa.RecordBatch.from_arrays([numbers, counts], schema=_COUNTS), classes)


def _check_class_count(count: int, label: str) -> None:
    if count > _MAX_CLASSES:
        raise DataError(
            f"step '{label}' stratifies by more than {_MAX_CLASSES:,} classes. "
            "Bucketize the column first, or split by `key`."
        )


@dataclass(frozen=True, eq=False)
class _Classes:
    """Those of one partition."""

    hashes: Hashes
    before: NDArray[np.int64]
    """How many rows of each the earlier partitions hold."""
    totals: NDArray[np.int64]


def _by_partition(counted: Partition, context: TaskContext) -> dict[int, _Classes]:
    if not (batches := list(counted)):
        return {}
    rows = concat_batches(batches)
    partitions, counts = (column.to_numpy() for column in rows.data.columns)
    everything, places = np.unique(rows.ids, return_inverse=True)
    _check_class_count(len(everything), context.label)
    numbers, starts = np.unique(partitions, return_index=True)
    totals, found = np.zeros(len(everything), np.int64), []
    for own, own_counts in zip(
        *(np.split(one, starts[1:]) for one in (places, counts)), strict=True
    ):
        found.append((own, totals[own]))
        totals[own] += own_counts
    return {
        number: _Classes(everything[own], before, totals[own])
        for number, (own, before) in zip(numbers.tolist(), found, strict=True)
    }


def _deal(
    columns: Sequence[str],
    edges: NDArray[Any],
    seed: int,
    mark: Mark,
    partition: Partition,
    context: TaskContext,
    side: Mapping[int, _Classes],
) -> Stream:
    if (classes := side.get(partition.number)) is None:
        return
    seen = classes.before.copy()

    def choose(rows: Batch, _: TaskContext) -> NDArray[Any]:
        own = np.searchsorted(classes.hashes, _classes(rows, columns))
        order = np.argsort(own, kind="stable")
        ranks = np.empty(rows.size, np.int64)
        ranks[order] = np.arange(rows.size) - np.searchsorted(own[order], own[order])
        ranks += seen[own]
        seen[:] += np.bincount(own, minlength=len(seen))
        totals, seeds = classes.totals[own], scramble(classes.hashes[own], seed)
        places = permute(ranks.astype(np.uint64), totals.astype(np.uint64), seeds)
        # Each class rounds up or down by its own chance, so small classes do not favour one part.
        limits = np.floor(np.round(edges[:, None] * totals, 6) + uniform(seeds))
        return np.asarray((places >= limits).sum(axis=0))

    yield from mark(choose, iter(partition), context)
