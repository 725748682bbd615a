"""`Read`: the one transform behind every source."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import apache_beam as beam
import pyarrow as pa

from recordmill.contracts import Source, SourcePlan
from recordmill.engine.chunk import CHUNK_BYTES, Chunk, SourceOrigin, chunks_of
from recordmill.engine.flow import Collection, Flow, start
from recordmill.engine.hashing import digest
from recordmill.engine.job import RejectBudget, job_of
from recordmill.engine.materialize import materialize
from recordmill.io_connectors.in_process import settle
from recordmill.schema import match_columns

# A split this many times the usual size could not be cut, as happens with compressed files.
_OVERSIZE = 8


class Read(beam.PTransform):
    """Reads a source, or only the given `columns` of it.

    Your own pipeline cannot start again with a wider type, as `recordmill.run` does, so a source
    that infers its types is first read once in this process. Declare the types to avoid that.
    """

    def __init__(self, source: Source, columns: Sequence[str] | None = None) -> None:
        super().__init__()
        self._source = source
        self._columns = columns

    def expand(self, begin: Any) -> Collection:
        plan = settle(self._source)
        names = match_columns(plan.schema, self._columns or plan.schema.names, "columns")
        flow = read(begin.pipeline, self.label, self._source, plan, set(names))
        return spread(flow, self.label, plan).but(lineage=(self,)).as_collection()


def plan_chunks(label: str, source: Source, plan: SourcePlan, schema: pa.Schema) -> list[Chunk]:
    origins = (SourceOrigin(label, source, schema, s, n) for n, s in enumerate(plan.splits))
    return chunks_of(origins, _chunk_bytes(source))


def read(
    pipeline: beam.Pipeline, label: str, source: Source, plan: SourcePlan, columns: set[str]
) -> Flow:
    job = job_of(pipeline)
    label = job.unique(label)
    # Rows cannot be counted without a column.
    fields = [field for field in plan.schema if field.name in columns] or list(plan.schema)[:1]
    schema = pa.schema(fields, plan.schema.metadata)
    size = sum(split.size for split in plan.splits)
    job.bytes_to_read += size
    job.checks.append(RejectBudget(label, source.reject_budget))
    for warning in plan.warnings:
        job.warn(warning)
    return Flow(
        chunks=start(pipeline, plan_chunks(label, source, plan, schema)),
        schema=schema,
        size=size,
        identity=digest(source_identity(source), plan.inputs, schema.names),
        inputs=plan.inputs,
        chunk_bytes=_chunk_bytes(source),
        from_files=all(split.file for split in plan.splits),
    )


def spread(flow: Flow, label: str, plan: SourcePlan) -> Flow:
    """If a split is too large, lets its one reader pass the rows on to all the workers."""
    oversize = any(split.size > _OVERSIZE * max(flow.chunk_bytes, 1 << 16) for split in plan.splits)
    return materialize(flow, label) if oversize and not flow.job.keeps_files else flow


def source_identity(source: Source) -> Any:
    return [type(source).__name__, source.model_dump(exclude_defaults=True)]


def _chunk_bytes(source: Source) -> int:
    return getattr(source, "split_bytes", None) or CHUNK_BYTES
