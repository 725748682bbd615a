"""How much staging space a plan needs, judged from the first rows of each source."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from recordmill.contracts import Context, Split
from recordmill.engine.physical.endpoints import Scan, sink_of
from recordmill.engine.physical.operators import Repartition, Spill
from recordmill.engine.physical.plan import PhysicalNode, PhysicalPlan, walk
from recordmill.engine.shuffle import buckets
from recordmill.engine.shuffle.partitioning import Rebalancing
from recordmill.errors import RecordmillError
from recordmill.sink_protocols import MeasuresShards

_ID_BYTES = 8
_UNSEEN_COLUMN_BYTES = 16
_SAMPLE_ROWS = 1000


@dataclass(frozen=True)
class _Sample:
    rows_per_byte: float
    """Of the source's input."""
    batch: pa.RecordBatch | None = None

    def width(self, column: pa.Field) -> float:
        if self.batch is not None and column in self.batch.schema:
            return self.batch.column(column.name).nbytes / len(self.batch)
        return (
            column.type.bit_width / 8
            if pa.types.is_primitive(column.type)
            else _UNSEEN_COLUMN_BYTES
        )


class _Progress(Context):
    size = 0

    def reject(self, *_: object, **__: object) -> None:
        """The run will judge bad rows."""

    def advance(self, size: int) -> None:
        self.size += size


def staging_bytes(plan: PhysicalPlan) -> int:
    """The most that is staged at once, if no step drops rows."""
    samples: dict[PhysicalNode, _Sample] = {}
    last_spill: dict[PhysicalNode, dict[PhysicalNode, float]] = {}
    peak = 0.0
    for node in walk(plan.roots):
        operator = node.operator
        samples[node] = (
            _sample(node, operator) if isinstance(operator, Scan) else samples[node.inputs[0]]
        )
        last_spill[node] = {
            key: part for above in node.inputs for key, part in last_spill[above].items()
        }
        to = operator.to if isinstance(operator, Repartition) else None
        if isinstance(operator, Spill) or isinstance(to, Rebalancing) or (to and to.exchanges):
            writer = _writer_below(plan, node) if node.properties.encoded else None
            size = sum(_bytes(part, samples[part], writer) for part in node.inputs)
            twice = to and to.exchanges and buckets.has_two_levels(buckets.bucket_count(node.size))
            peak = max(peak, size + max(sum(last_spill[node].values()), size if twice else 0))
            last_spill[node] = {node: size}
    read = {key: size for root in plan.roots for key, size in last_spill[root].items()}
    written = sum(_bytes(root, samples[root], root) for root in plan.roots)
    return int(max(peak, sum(read.values()) + written))


def _writer_below(plan: PhysicalPlan, node: PhysicalNode) -> PhysicalNode:
    return next(root for root in plan.roots if node in walk([root]))


def _bytes(node: PhysicalNode, sample: _Sample, writer: PhysicalNode | None) -> float:
    rows, batch = node.size * sample.rows_per_byte, sample.batch
    sink = writer and sink_of(writer)
    if isinstance(sink, MeasuresShards) and batch and batch.schema == node.schema:
        with contextlib.suppress(RecordmillError):
            return rows * sink.measure(node.schema, batch, False) / len(batch)
    return rows * (_ID_BYTES + sum(map(sample.width, node.schema)))


def _sample(node: PhysicalNode, scan: Scan) -> _Sample:
    with contextlib.suppress(RecordmillError):
        for split in scan.plan.splits[:1]:
            progress = _Progress()
            batches = iter(scan.source.read(split, node.schema, progress))
            if first := next(batches, None):
                return _Sample(
                    _rows_per_byte(split, len(first), batches, progress), first[:_SAMPLE_ROWS]
                )
    return _Sample(1 / (_UNSEEN_COLUMN_BYTES * len(node.schema)))


def _rows_per_byte(
    split: Split, rows: int, others: Iterator[pa.RecordBatch], progress: _Progress
) -> float:
    if split.rows:
        return split.rows / max(split.size, 1)
    # A source reports a batch's bytes either before it or after it.
    if not progress.size:
        next(others, None)
    return rows / (progress.size or split.size or 1)
