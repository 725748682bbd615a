"""`Write`: the one transform behind every sink."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import apache_beam as beam

from recordmill.contracts import Output, Receipt, Sink
from recordmill.engine.commit import publish
from recordmill.engine.delivery import Delivery
from recordmill.engine.lowering import Collection
from recordmill.engine.plan import Duties
from recordmill.engine.tasks.stages import barrier
from recordmill.engine.tasks.workspace import Workspace
from recordmill.errors import ConfigError
from recordmill.transforms.building import builder_of, port_of


class Write(beam.PTransform):
    """Writes a sink: one file for each assigned shard or, with none assigned, for each chunk.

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
        if builder.managed:
            return builder.collection(pipeline, None)
        if job.deliveries and "Dask" in type(pipeline.runner).__name__:
            raise ConfigError(
                "Beam's DaskRunner runs only the last of several writes, and reports success. "
                "Build the pipeline with recordmill.pipeline, which joins them."
            )
        plan, (receipts,) = builder.lower([node], whole=False)
        delivery = job.deliveries[-1]
        self._sink._hand_over(delivery.ticket)
        commit = functools.partial(_commit, job.workspace, delivery, builder.bridged | plan.duties)
        return builder.lowering.once(pipeline, barrier(commit, receipts), node.name)


def _commit(
    workspace: Workspace, delivery: Delivery, duties: Duties, receipts: Sequence[Sequence[Receipt]]
) -> list[Output]:
    return publish(workspace, [delivery], [receipts], duties)[0]
