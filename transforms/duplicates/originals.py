"""The ids by which `duplicate_of` names rows, in this run and in the index."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from recordmill.batches import distinct
from recordmill.engine.compute.batch import Batch, Stream, concat_batches, with_positions
from recordmill.engine.compute.hashing import key_hash
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.engine.shuffle.partitioning import HashPartitioning
from recordmill.randomness import Hashes, scramble
from recordmill.transforms.duplicates.clusters import FIRST_PLACE, by_first

IDS = pa.schema([("id", pa.string())])
Naming = Callable[[Batch], pa.Array]


def stored_numbers(ids: pa.Array) -> Hashes:
    """What stands for each id beside a stored hash."""
    return key_hash([ids], len(ids)) >> np.uint64(2)


def distinct_ids(builder: PlanBuilder, naming: Naming) -> PlanBuilder:
    """In the order of a stored table."""
    ids = builder.map_batches(functools.partial(_by_number, naming), IDS).sized(builder.size / 20)
    return ids.map_partitions(_distinct, needs=HashPartitioning())


def _by_number(naming: Naming, rows: Batch, _: TaskContext) -> Batch:
    ids = naming(rows).unique()
    return Batch(pa.record_batch([ids], IDS), scramble(stored_numbers(ids), 0))


def _distinct(ids: Partition, _: TaskContext) -> Stream:
    if parts := list(ids):
        rows = concat_batches(parts)
        yield rows.take(np.unique(rows.ids, return_index=True)[1])


def originals(
    duplicates: PlanBuilder, builder: PlanBuilder, naming: Naming, tables: Sequence[str]
) -> PlanBuilder:
    """Under each duplicate's position, the id of the row that it is paired with."""
    own = builder.map_partitions(functools.partial(_by_place, naming), IDS).sized(builder.size / 20)
    return duplicates.map_batches(by_first).map_partitions(
        functools.partial(_looked_up, tables), IDS, beside=[own], needs=HashPartitioning()
    )


def _by_place(naming: Naming, partition: Partition, _: TaskContext) -> Stream:
    for rows, positions in with_positions(partition, partition.first_position):
        yield Batch(pa.record_batch([naming(rows)], IDS), scramble(positions + FIRST_PLACE, 0))


def _looked_up(
    tables: Sequence[str], pairs: Partition, own: Partition, context: TaskContext
) -> Stream:
    from recordmill.transforms.duplicates.sorted_tables import rows_between

    wanted = distinct(np.empty(0, np.uint64), *(rows.ids for rows in pairs))
    if not len(wanted):
        return
    streams = own, rows_between(tables, wanted, context)
    found = concat_batches([rows.keep(_among(rows.ids, wanted)) for one in streams for rows in one])
    ids = found.data.column(0).take(np.unique(found.ids, return_index=True)[1])
    for rows in pairs:
        named = pa.record_batch([ids.take(wanted.searchsorted(rows.ids))], IDS)
        yield Batch(named, rows.data["place"].to_numpy() - FIRST_PLACE)


def _among(hashes: Hashes, wanted: Hashes) -> np.ndarray:
    return np.asarray(wanted[wanted.searchsorted(hashes).clip(max=len(wanted) - 1)] == hashes)
