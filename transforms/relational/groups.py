"""A partition with each key's rows together and in order."""

from __future__ import annotations

import dataclasses

import numpy as np

from recordmill import resources
from recordmill.engine.compute.batch import TAG, Batch, Stream, concat_batches
from recordmill.engine.compute.fields import FieldPath
from recordmill.engine.compute.keys import Key, KeyNumbers
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.engine.shuffle.by_columns import ByColumns
from recordmill.errors import DataError


def by_group(partition: Partition, key: Key, numbers: KeyNumbers, order: ByColumns) -> Stream:
    """The rows, `tagged` with their keys' numbers, which rise."""

    def numbered(rows: Batch) -> Batch:
        return rows.tagged(numbers.add(key, rows.data))

    terms = ((FieldPath((TAG.name,)), False), *order.terms)
    return partition.sorted(dataclasses.replace(order, terms=terms), numbered)


def whole_groups(key: Key, order: ByColumns, partition: Partition, context: TaskContext) -> Stream:
    """Batches that cut no group. Null is a key too."""
    held: list[Batch] = []
    held_bytes = group_bytes = 0
    last = None
    for tagged in by_group(partition, key, KeyNumbers(nulls_match=True), order):
        rows, numbers = tagged.untagged()
        if numbers[-1] != last:
            start = int(np.searchsorted(numbers, numbers[-1]))
            if held_bytes >= resources.sizes().batch:
                yield concat_batches([*held, rows.slice(0, start)])
                rows, start, held, held_bytes = rows.slice(start, rows.size), 0, [], 0
            last, group_bytes = numbers[-1], -rows.slice(0, start).nbytes
        held.append(rows)
        held_bytes, group_bytes = held_bytes + rows.nbytes, group_bytes + rows.nbytes
        if group_bytes > resources.sizes().largest_group:
            raise DataError(
                f"step '{context.label}': the rows with {key.describe(rows.data, rows.size - 1)} "
                f"take more than {resources.sizes().largest_group >> 20} MiB, too much for one "
                "batch. Filter or "
                "sample them first, or add a column to `key`."
            )
    if held:
        yield concat_batches(held)
