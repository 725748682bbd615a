"""`recordmill.pipeline`."""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import apache_beam as beam

from recordmill.pipelines.beam.execution import Execution
from recordmill.pipelines.beam.lowering import Collection, flat_map
from recordmill.pipelines.beam.ptransforms.builder import PipelineBuilder, nothing
from recordmill.pipelines.driver import Driver
from recordmill.pipelines.settings import Settings, names
from recordmill.pipelines.staging import scratch_folder
from recordmill.pipelines.summary import Summary
from recordmill.sink_protocols import appends


@contextlib.contextmanager
def pipeline(
    *,
    workers: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
    staging: str | os.PathLike[str] | None = None,
    beam_options: Sequence[str] = (),
    discard: Sequence[str] = (),
    force: bool = False,
    memory: int | str | None = None,
) -> Iterator[beam.Pipeline]:
    """A Beam pipeline that runs, as a config's does, when the block ends.

    The keywords are those of `recordmill.run`. If it has Beam steps of your own, it is never up to
    date, and on a cluster `staging` must be a folder that every worker reaches.
    """
    settings = Settings(
        workers=workers,
        overwrite=overwrite,
        staging=staging,
        beam_options=beam_options,
        force=force,
        memory=memory,
        discard=names(discard),
    )
    with (
        Driver(settings) as driver,
        driver.execution(scratch_folder(staging)) as execution,
    ):
        execution.open()
        builder = PipelineBuilder(
            execution.pipeline, execution.job, execution.lowering, seed, settings
        )
        driver.release_at_end(builder.nodes)
        yield execution.pipeline
        summary = _run(driver, builder, execution)
    for message in summary.warnings:
        warnings.warn(message, stacklevel=3)


def _run(driver: Driver, builder: PipelineBuilder, execution: Execution) -> Summary:
    ends = _Ends()
    execution.pipeline.visit(ends)
    loose = [
        end for end in ends.made if end not in ends.used and not hasattr(end, "_recordmill_port")
    ]
    writes = [node for node in builder.nodes if node.is_sink and node.spec]
    whole = builder.pipeline(writes, is_whole=True)
    if writes and not (loose or execution.job.stages.all):
        if any(appends(node.spec) for node in writes):
            # A table's marks hold a hash of all the source's columns, which a sample may lack.
            builder.planner.survey(whole.sources)
        return driver.run(whole, builder.planner)
    # Beam's Dask runner runs only the last step, so the user's own must lead to ours.
    emptied = (end | f"(End {n})" >> flat_map(nothing) for n, end in enumerate(loose))
    others = [
        *(execution.lowering.take_in(end, "") for end in emptied),
        execution.job.stages.tick(),
    ]
    return driver.run_within(execution, builder.plan_once(whole), others)


class _Ends(beam.pipeline.PipelineVisitor):
    def __init__(self) -> None:
        self.made: list[Collection] = []
        self.used: set[Collection] = set()

    def visit_transform(self, node: Any) -> None:
        self.made += [out for out in node.outputs.values() if isinstance(out, beam.PCollection)]
        self.used.update([*node.inputs, *(side.pvalue for side in node.side_inputs)])
