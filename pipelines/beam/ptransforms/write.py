"""`Write`: the one transform behind every sink."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import apache_beam as beam

from recordmill.contracts import Output, Receipt, Sink
from recordmill.engine.commit.effects import Effects
from recordmill.engine.commit.pending_write import PendingWrite
from recordmill.engine.commit.publish import publish
from recordmill.engine.runtime.stages import barrier
from recordmill.engine.runtime.staging_area import StagingArea
from recordmill.errors import ConfigError
from recordmill.pipelines.beam.lowering import Collection
from recordmill.pipelines.beam.ptransforms.builder import builder_of, port_of
from recordmill.sink_protocols import Resumable


class Write(beam.PTransform):
    """Writes a sink: one file for each assigned shard or, with none assigned, for each partition.

    In a plain Beam pipeline it commits by itself and gives one `Output`. Inside
    `recordmill.pipeline`, all outputs are committed together when the pipeline has run.
    """

    def __init__(self, sink: Sink) -> None:
        super().__init__()
        self._sink = sink

    def expand(self, collection: Collection) -> Collection:
        port, pipeline = port_of(collection), collection.pipeline
        builder = builder_of(pipeline)
        job, node = builder.job, builder.add(self.label, self._sink, [port])
        if builder.is_managed:
            return builder.collection(pipeline, None)
        if job.writes and "Dask" in type(pipeline.runner).__name__:
            raise ConfigError(
                "Beam's DaskRunner runs only the last of several writes, and reports success. "
                "Build the pipeline with recordmill.pipeline, which joins them."
            )
        effects, receipts = builder.lower(node)
        write = job.writes[-1]
        if isinstance(self._sink, Resumable):
            self._sink.unlock(write.ticket)
        commit = functools.partial(_commit, job.staging_area, write, builder.bridged | effects)
        return builder.lowering.once(pipeline, barrier(commit, receipts), node.name)


def _commit(
    staging_area: StagingArea,
    write: PendingWrite,
    effects: Effects,
    receipts: Sequence[Sequence[Receipt]],
) -> list[Output]:
    return publish(staging_area, [write], [receipts], effects)[0]
