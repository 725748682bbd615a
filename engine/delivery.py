"""One output that has been begun, and the tasks that write it."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recordmill.contracts import Receipt, Sink, Ticket
from recordmill.engine.exchange.ordering import Order
from recordmill.engine.exchange.sharding import Sharding
from recordmill.engine.row_names import RowNames
from recordmill.engine.rows import Stream, with_places
from recordmill.engine.tasks.chunk import Chunk
from recordmill.engine.tasks.ledger import WRITTEN
from recordmill.engine.tasks.partition import Partition
from recordmill.engine.tasks.task import RejectingScope, Scope, Task

# A shard this many times the mean size holds up whoever reads it.
_HEAVY_SKEW = 2.0
_SKEW_MIN_ROWS = 100


@dataclass(frozen=True)
class Delivery:
    sink: Sink
    ticket: Ticket
    allow_empty: bool
    attachments: Mapping[str, str]
    """Files in the workspace to publish beside the shards, by the name that they get there."""
    sharding: Sharding | None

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
    encoded: bool,
    order: Order | None,
    names: RowNames,
    chunk: Chunk,
    task: Task,
) -> list[Receipt]:
    def batches(shard: int, part: Chunk) -> Iterator[pa.RecordBatch]:
        stream = iter(Partition(part, task, order))
        if sink._reject_budget is not None:
            stream = _writable(stream, sink, shard, names, scope)
        for rows in stream:
            task.workspace.heartbeat(rows_written=rows.size)
            scope.count(WRITTEN, rows.size)
            yield rows.batch

    with RejectingScope(task, task.label, sink._reject_budget or 0, chunk.index) as scope:
        scope._has_vetted = sink._reject_budget is not None
        if encoded:
            return [
                sink._write_encoded(ticket, shard, (own.column(0) for own in batches(shard, part)))
                for shard, part in chunk.shards()
            ]
        return [sink.write(ticket, n, batches(n, part), scope) for n, part in chunk.shards()]


def _writable(stream: Stream, sink: Sink, shard: int, names: RowNames, scope: Scope) -> Stream:
    vet = sink._vetting()
    for rows, numbers in with_places(stream, 1):
        good = np.ones(rows.size, bool)
        for row, found in vet(rows.batch):
            good[row] = False
            error = names.error(found.reason, rows.ids[row], scope, found.column)
            if error.file is None:
                error.reason = f"row {numbers[row]:,} of shard {shard}: {error.reason}"
            scope.reject(error)
        if good.any():
            yield rows.keep(good)


def still_staged(sink: Sink, receipts: Sequence[Receipt]) -> bool:
    return all(map(sink._is_staged, receipts))
