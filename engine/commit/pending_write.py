"""One output that has been begun, and the tasks that write it."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recordmill.contracts import Receipt, Sink, Ticket
from recordmill.engine.commit.hub_layout import HubLayout
from recordmill.engine.compute.batch import Stream, with_positions
from recordmill.engine.runtime.metrics import WRITTEN
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.partition_spec import PartitionSpec
from recordmill.engine.runtime.row_names import RowNames
from recordmill.engine.runtime.task import RejectingContext, Task, TaskContext
from recordmill.engine.shuffle.ordering import Order
from recordmill.engine.shuffle.sharding import Sharding
from recordmill.sink_protocols import EncodesRows, Resumable, ValidatesRows

# A shard this many times the mean size holds up whoever reads it.
_HEAVY_SKEW = 2.0
_SKEW_MIN_ROWS = 100


@dataclass(frozen=True)
class PendingWrite:
    """An output between `Sink.begin` and the commit, as the driver holds it."""

    sink: Sink
    ticket: Ticket
    allow_empty: bool
    attachments: Mapping[str, str]
    """Files in the staging area to publish beside the shards, by the name that they get there."""
    sharding: Sharding | None
    layout: HubLayout

    def balance_warnings(self, receipts: Sequence[Receipt]) -> Iterator[str]:
        rows, where = [receipt.rows for receipt in receipts], self.sink.destination
        if self.sharding is None or not sum(rows):
            return
        if empty := rows.count(0):
            yield f"{empty} of the {len(rows)} shards of {where} are empty ({sum(rows):,} rows)."
        mean = statistics.fmean(rows)
        # With two shards, the larger cannot reach twice the mean.
        heavy = max(min(_HEAVY_SKEW * mean, 0.8 * sum(rows)), _SKEW_MIN_ROWS)
        if self.sharding.undivided and len(rows) > 1 and max(rows) > heavy:
            yield (
                f"the shards of {where} are skewed: shard {rows.index(max(rows))} holds "
                f"{max(rows):,} rows, {max(rows) / mean:.1f} times the mean, "
                f"because one {self.sharding.undivided} is never divided."
            )


def write_shards(
    sink: Sink,
    ticket: Ticket,
    layout: HubLayout,
    encoded: bool,
    order: Order | None,
    names: RowNames,
    spec: PartitionSpec,
    task: Task,
) -> list[Receipt]:
    def batches(shard: int, part: PartitionSpec) -> Iterator[pa.RecordBatch]:
        for rows in rows_to_write(sink, order, names, shard, part, context):
            task.staging_area.heartbeat(rows_written=rows.size)
            context.count(WRITTEN, rows.size)
            yield rows.data

    ticket = layout.told(sink, ticket, task.staging_area)
    budget = sink.reject_budget if isinstance(sink, ValidatesRows) else 0
    with RejectingContext(task, task.label, budget, spec.index) as context:
        context.rows_are_validated = isinstance(sink, ValidatesRows)
        if encoded:
            assert isinstance(sink, EncodesRows)
            return [
                sink.write_encoded(
                    ticket, shard, (records.column(0) for records in batches(shard, part))
                )
                for shard, part in spec.shards()
            ]
        return [sink.write(ticket, n, batches(n, part), context) for n, part in spec.shards()]


def rows_to_write(
    sink: Sink,
    order: Order | None,
    names: RowNames,
    shard: int,
    spec: PartitionSpec,
    context: TaskContext,
) -> Stream:
    stream = iter(Partition(spec, context.task, order))
    return (
        _writable(stream, sink, shard, names, context)
        if isinstance(sink, ValidatesRows)
        else stream
    )


def _writable(
    stream: Stream, sink: ValidatesRows, shard: int, names: RowNames, context: TaskContext
) -> Stream:
    validate = sink.row_validator()
    for rows, numbers in with_positions(stream, 1):
        good = np.ones(rows.size, bool)
        for row, problem in validate(rows.data):
            good[row] = False
            error = names.error(problem.reason, rows.ids[row], context, problem.column)
            if error.file is None:
                error.reason = f"row {numbers[row]:,} of shard {shard}: {error.reason}"
            context.reject(error)
        if good.any():
            yield rows.keep(good)


def still_staged(sink: Sink, receipts: Sequence[Receipt]) -> bool:
    return isinstance(sink, Resumable) and all(map(sink.is_staged, receipts))
