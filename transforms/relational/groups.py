"""A partition with each key's rows together and in order."""

from __future__ import annotations

import dataclasses

import numpy as np

from recordmill.batches import BATCH_BYTES
from recordmill.engine.exchange.by_columns import ByColumns
from recordmill.engine.fields import FieldPath
from recordmill.engine.keys import Key, KeyNumbers
from recordmill.engine.rows import TAG, Rows, Stream, concat_rows
from recordmill.engine.tasks.partition import Partition
from recordmill.engine.tasks.task import Scope
from recordmill.errors import DataError

MAX_GROUP_BYTES = 256 << 20


def by_group(partition: Partition, key: Key, numbers: KeyNumbers, order: ByColumns) -> Stream:
    """The rows, `tagged` with their keys' numbers, which rise."""

    def numbered(rows: Rows) -> Rows:
        return rows.tagged(numbers.add(key, rows.batch))

    terms = ((FieldPath((TAG.name,)), False), *order.terms)
    return partition.sorted(dataclasses.replace(order, terms=terms), numbered)


def whole_groups(key: Key, order: ByColumns, partition: Partition, scope: Scope) -> Stream:
    """Batches that cut no group. Null is a key too."""
    held: list[Rows] = []
    held_bytes = group_bytes = 0
    last = None
    for tagged in by_group(partition, key, KeyNumbers(nulls_match=True), order):
        rows, numbers = tagged.untagged()
        if numbers[-1] != last:
            start = int(np.searchsorted(numbers, numbers[-1]))
            if held_bytes >= BATCH_BYTES:
                yield concat_rows([*held, rows.slice(0, start)])
                rows, start, held, held_bytes = rows.slice(start, rows.size), 0, [], 0
            last, group_bytes = numbers[-1], -rows.slice(0, start).nbytes
        held.append(rows)
        held_bytes, group_bytes = held_bytes + rows.nbytes, group_bytes + rows.nbytes
        if group_bytes > MAX_GROUP_BYTES:
            raise DataError(
                f"step '{scope.label}': the rows with {key.describe(rows.batch, rows.size - 1)} "
                f"take more than {MAX_GROUP_BYTES >> 20} MiB, too much for one batch. Filter or "
                "sample them first, or add a column to `key`."
            )
    if held:
        yield concat_rows(held)
