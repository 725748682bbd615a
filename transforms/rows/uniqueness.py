"""The `unique` of a `check`: no two rows may have one key."""

from __future__ import annotations

import functools

import numpy as np
import pyarrow as pa

from recordmill.engine.compute.batch import Batch, Stream
from recordmill.engine.compute.fields import FieldPath
from recordmill.engine.compute.keys import Key
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.errors import DataError
from recordmill.transforms.relational.repeats import hashes_of, repeats_in

_FOUND = pa.schema([("count", pa.int64()), ("hash", pa.uint64())])


def require_unique(builder: PlanBuilder, key: list[FieldPath]) -> PlanBuilder:
    found = repeats_in(builder, key, _first_and_count, _FOUND).broadcast_value(_overall)
    return builder.map_batches(
        functools.partial(_fail_at_repeat, key), using=found, sees_every_row=True
    )


def _first_and_count(repeats: Stream) -> Stream:
    for rows in (one for one in repeats if one.size):
        first = rows.slice(int(rows.ids.argmin()), 1)
        yield Batch(pa.record_batch([[rows.size], first.data["low"]], schema=_FOUND), first.ids)


def _overall(found: Partition, _: TaskContext) -> tuple[int, int]:
    """How many rows repeat a key, and the hash of the first."""
    count, firsts = 0, []
    for rows in found:
        count += int(rows.data["count"].to_numpy().sum())
        firsts.append((rows.ids.min(), rows.data["hash"][int(rows.ids.argmin())].as_py()))
    return count, min(firsts, default=(0, 0))[1]


def _fail_at_repeat(
    key: list[FieldPath], rows: Batch, context: TaskContext, side: tuple[int, int]
) -> Batch:
    count, first = side
    if count and len(at := np.flatnonzero(hashes_of(key, rows)["low"].to_numpy() == first)):
        raise DataError(
            f"step '{context.label}' failed, so nothing was published: {count:,} row(s) repeat an "
            f"earlier one's key, such as {Key(tuple(key)).describe(rows.data, int(at[0]))}."
        )
    return rows
