"""Keeping a partition's batches as they pass, and giving the very same batches later.

Where a batch ends can reach a result, through a float's sum or a user's function. So an entry has
each batch as it was, and the partition that stands for it has the size of the one it replaces.
"""

from __future__ import annotations

import base64
import functools
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from recordmill.engine.cache import kept_metrics
from recordmill.engine.cache.entries import EntryWriter, read_footer, read_pieces
from recordmill.engine.cache.kept_metrics import Names
from recordmill.engine.compute.batch import Batch, Stream
from recordmill.engine.runtime.metrics import Metrics
from recordmill.engine.runtime.partition_spec import FusedMap, Operation, PartitionSpec
from recordmill.engine.runtime.task import Task, TaskContext
from recordmill.errors import StorageError

_ID = pa.field("", pa.uint64())


@dataclass(frozen=True)
class _StandIn:
    """An input with no rows. They come from the partition's first map, which joins no batches."""

    size: int
    holds_gil: bool = False
    rows = None
    materialized = False

    def read(self, task: Task) -> Stream:
        return iter(())


def _given_by(operation: Operation, label: str, index: int, stand_in: _StandIn) -> PartitionSpec:
    return PartitionSpec(index, (stand_in,), (FusedMap(label, operation),))


def keeping(spec: PartitionSpec, label: str, path: str, names: Names) -> PartitionSpec:
    keep = functools.partial(_keep, spec, path, names)
    return _given_by(keep, label, spec.index, _StandIn(spec.size, spec.holds_gil))


def reusing(index: int, size: int, label: str, path: str, names: Names) -> PartitionSpec:
    return _given_by(functools.partial(_reuse, size, path, names), label, index, _StandIn(size))


def _keep(spec: PartitionSpec, path: str, names: Names, _: Stream, context: TaskContext) -> Stream:
    task, own = context.task, Metrics()
    schemas: list[pa.Schema] = []
    numbers = []
    with EntryWriter(path) as writer:
        writer.callback(lambda: task.metrics.absorb(own))
        for rows in _counting_in(own, spec, task):
            data = rows.data.append_column(_ID, pa.array(rows.ids))
            if not (schemas and data.schema.equals(schemas[-1], check_metadata=True)):
                schemas.append(data.schema)
            numbers.append(len(schemas) - 1)
            writer.add(data.serialize())
            yield rows
        facts: dict[str, Any] = {
            "schemas": [base64.b64encode(schema.serialize()).decode() for schema in schemas],
            "schema_of": numbers,
            "metrics": kept_metrics.kept(own, names),
        }
        if not facts["metrics"]["unkept"]:
            writer.finish(facts)
    warn_of(writer.failure, task)


def warn_of(failure: StorageError | None, task: Task) -> None:
    if failure:
        cause = str(failure).rpartition(": ")[2].partition(". ")[0]
        task.metrics.warnings["", f"{{count}} result(s) could not be cached: {cause}."] += 1


def _counting_in(own: Metrics, spec: PartitionSpec, task: Task) -> Stream:
    """The partition's batches, with what it counts kept apart from the later steps' counts."""
    stream = spec.read(task)
    while True:
        readers, task.metrics = task.metrics, own
        try:
            rows = next(stream, None)
        finally:
            task.metrics = readers
        if rows is None:
            return
        yield rows


def _reuse(size: int, path: str, names: Names, _: Stream, context: TaskContext) -> Stream:
    footer: dict[str, Any] = read_footer(path)
    schemas = [pa.ipc.read_schema(pa.py_buffer(base64.b64decode(s))) for s in footer["schemas"]]
    for piece, number in zip(read_pieces(path, footer), footer["schema_of"], strict=True):
        data = pa.ipc.read_record_batch(piece, schemas[number])
        last = data.num_columns - 1
        context.task.staging_area.heartbeat()
        yield Batch(data.remove_column(last), data.column(last).to_numpy())
    kept_metrics.replay(footer["metrics"], names, context.task)
    context.advance(size if names.splits else 0)
