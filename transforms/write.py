"""`Write`: the one transform behind every sink."""

from __future__ import annotations

import functools
import itertools
import statistics
from collections.abc import Iterator, Sequence
from typing import Any

import apache_beam as beam
import pyarrow as pa

from recordmill.contracts import Output, Receipt, Run, Sink
from recordmill.engine.assignment import Assignment, carry_out
from recordmill.engine.chunk import Chunk
from recordmill.engine.flow import Collection, Flow, flow_of, gather, stage
from recordmill.engine.hashing import digest
from recordmill.engine.job import Check, Delivery, Job, publish
from recordmill.engine.ledger import WRITTEN
from recordmill.engine.pile import ENCODED
from recordmill.engine.task import Task
from recordmill.engine.workspace import Workspace
from recordmill.errors import ConfigError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets import output_lock
from recordmill.io_connectors.datasets.file_sink import FileReceipt, FileSink
from recordmill.io_connectors.datasets.row_sink import RowSink

# A shard this many times the mean size holds up whoever reads it.
_HEAVY_SKEW = 2.0
_SKEW_MIN_ROWS = 100


class Write(beam.PTransform):
    """Writes a sink: one file for each assigned shard or, with none assigned, for each chunk.

    In a plain Beam pipeline it commits by itself and gives one `Output`. Inside
    `recordmill.pipeline`, all outputs are committed together when the pipeline has run.
    """

    def __init__(self, sink: Sink) -> None:
        super().__init__()
        self._sink = sink

    def expand(self, collection: Collection) -> Collection:
        flow, sink = flow_of(collection), self._sink
        job = flow.job
        label = job.unique(self.label)
        if (
            not job.managed
            and job.deliveries
            and "Dask" in type(collection.pipeline.runner).__name__
        ):
            raise ConfigError(
                "Beam's DaskRunner runs only the last of several writes, and reports success. "
                "Build the pipeline with recordmill.pipeline, which joins them."
            )
        delivery = _begin(job, sink, flow)
        assignment = flow.assignment
        if assignment:
            flow = carry_out(flow, sink, label)
        encoded = assignment is not None and flow.schema is ENCODED
        work = functools.partial(_write_shards, delivery=delivery, encoded=encoded)
        receipts = stage(flow.chunks, label, work, reusable=_still_staged)
        job.receipts.append((receipts, assignment))
        if job.managed:
            return receipts
        if isinstance(sink, FileSink):
            # The commit may run in another process, and takes the lock there.
            output_lock.release(sink.path, delivery.ticket.run.id)
        commit = functools.partial(
            _commit, workspace=job.workspace, delivery=delivery, checks=list(job.checks)
        )
        return gather([receipts], label, commit)


def sink_identity(sink: Sink) -> Any:
    """The options that shape the output. Where it goes, and what it replaces, do not."""
    options = sink.model_dump(exclude_defaults=True, exclude={"path", "if_exists"})
    return [type(sink).__name__, options]


def output_fingerprint(job_fingerprint: str, number: int) -> str:
    return digest(job_fingerprint, number)


def _begin(job: Job, sink: Sink, flow: Flow) -> Delivery:
    sink.check(flow.schema)
    run = Run(
        id=job.workspace.run_id,
        fingerprint=output_fingerprint(job.fingerprint, len(job.deliveries))
        if job.fingerprint
        else digest(flow.identity, job.seed, sink_identity(sink)),
        overwrite=job.overwrite,
        inputs=flow.inputs,
        recipe=job.recipe,
    )
    allow_empty = sink.allow_empty or flow.allow_empty or job.recipe is not None
    if allow_empty:
        job.may_be_empty.update(flow.parts)
    delivery = Delivery(
        sink, sink.begin(run, flow.schema), allow_empty, flow.attachments, flow.exports
    )
    job.deliveries.append(delivery)
    return delivery


def _write_shards(chunk: Chunk, task: Task, delivery: Delivery, encoded: bool) -> list[Receipt]:
    sink, ticket, scope = delivery.sink, delivery.ticket, task.scope()

    def batches(part: Chunk) -> Iterator[pa.RecordBatch]:
        for rows in part.read(task):
            task.workspace.pulse(rows_written=rows.size)
            scope.count(WRITTEN, rows.size)
            yield rows.batch

    if encoded and isinstance(sink, RowSink):
        return [
            sink.write_encoded(ticket, shard, (batch.column(0) for batch in batches(part)))
            for shard, part in chunk.shards()
        ]
    return [sink.write(ticket, shard, batches(part), scope) for shard, part in chunk.shards()]


def _still_staged(receipts: Sequence[Receipt]) -> bool:
    # What was staged for a table belongs to the attempt that staged it.
    return all(
        isinstance(receipt, FileReceipt)
        and all(storage.exists(file.path) for file in (receipt.file, receipt.index) if file)
        for receipt in receipts
    )


def _commit(
    receipts: Sequence[Sequence[Receipt]],
    workspace: Workspace,
    delivery: Delivery,
    checks: Sequence[Check],
) -> list[Output]:
    return publish(workspace, [(delivery, list(itertools.chain(*receipts)))], checks)[0]


def balance_warnings(
    assignment: Assignment | None, receipts: Sequence[Receipt], destination: str
) -> Iterator[str]:
    rows = [receipt.rows for receipt in receipts]
    if assignment is None or not sum(rows):
        return
    if empty := rows.count(0):
        yield f"{empty} of the {len(rows)} shards of {destination} are empty ({sum(rows):,} rows)."
    mean = statistics.fmean(rows)
    # With two shards, the larger cannot reach twice the mean.
    heavy = min(_HEAVY_SKEW * mean, 0.8 * sum(rows))
    if (
        assignment.by in ("key", "file")
        and len(rows) > 1
        and max(rows) > max(heavy, _SKEW_MIN_ROWS)
    ):
        yield (
            f"the shards of {destination} are skewed: shard {rows.index(max(rows))} holds "
            f"{max(rows):,} rows, {max(rows) / mean:.1f} times the mean, "
            f"because one {assignment.by} is never divided."
        )
