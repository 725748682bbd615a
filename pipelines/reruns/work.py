"""What a run has to do, given what its outputs hold. `run` does it, and `plan` says it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass, field

from recordmill.contracts import Output
from recordmill.engine.logical.fingerprints import recipe_of
from recordmill.engine.logical.pipeline import Node, Pipeline, above
from recordmill.engine.logical.plan import LogicalNode
from recordmill.engine.logical.provenance import rewritten_inputs
from recordmill.engine.planner import Planner
from recordmill.errors import DataError, OutputConflictError
from recordmill.io_connectors.datasets.manifest import Manifest, read_manifest
from recordmill.io_connectors.tables.dry_run import FinishedSink
from recordmill.pipelines.job_plan import JobPlan, plan_job
from recordmill.pipelines.reruns import appending, incremental
from recordmill.pipelines.reruns.finished import (
    Finished,
    artifacts_are_as_published,
    finished,
    rule_for,
)
from recordmill.pipelines.settings import Settings
from recordmill.sink_protocols import Forecasts, appends


@dataclass(frozen=True)
class Work:
    settings: Settings
    job: JobPlan | None = None
    """None if the job is up to date."""
    outputs: list[Output] = field(default_factory=list)
    """Those of a job that is up to date."""
    check: Callable[[JobPlan], None] = lambda _: None
    """To call once all rows are read."""
    owns_artifacts: bool = False
    is_catching_up: bool = False
    """A run died between two commits. This one brings the other outputs level, and no further."""


def pending_work(pipeline: Pipeline, settings: Settings, planner: Planner | None = None) -> Work:
    pipeline = pipeline.but(trial_rows=settings.limit)
    if pipeline.incremental:
        return _increment(pipeline, settings)
    return _work_of(plan_job(pipeline, planner), settings)


def _work_of(job: JobPlan, settings: Settings) -> Work:
    done = _finished_outputs(job, settings)
    is_catching_up = False
    if not (done.keys() == job.runs.keys() or settings.limit):
        whole, (job, is_catching_up) = job, appending.narrowed(job, settings)
        done = done if job is whole else _finished_outputs(job, settings)
        done |= appending.taken_whole(job, settings, done)
    is_complete = done.keys() == job.runs.keys()
    if is_complete and not settings.force and artifacts_are_as_published(job, done):
        return Work(settings, outputs=[done[node.name].output for node in job.sinks])
    if final := [node for node in job.sinks if node.name in done and done[node.name].is_final]:
        _require_others_can_be_made(job, settings, final, is_complete)
        left = {node.name: FinishedSink(output=done[node.name].output) for node in final}
        job = job.replanned(job.pipeline.with_specs(left))
    return Work(settings, job, owns_artifacts=is_complete, is_catching_up=is_catching_up)


def _finished_outputs(job: JobPlan, settings: Settings) -> dict[str, Finished]:
    states = {node.name: finished(job, settings, node) for node in job.sinks}
    return {name: state for name, state in states.items() if state}


def _require_others_can_be_made(
    job: JobPlan, settings: Settings, final: list[LogicalNode], is_complete: bool
) -> None:
    for node in final:
        where = node.spec.destination
        if appends(node.spec):
            if settings.force:
                raise OutputConflictError(
                    f"--force cannot take back the rows that this job has appended to {where}. "
                    "Use `mode: overwrite_partitions`, or `mode: overwrite`."
                )
            continue
        rewritten = {source for source in job.sources if rewritten_inputs(source, node)}
        others = above([sink for sink in job.sinks if sink not in final], job.logical.nodes)
        if is_complete or settings.force or rewritten.intersection(others):
            raise OutputConflictError(
                f"this job has already rewritten {where} in place, and so cannot make its outputs "
                "again. Make what is missing from the new rows, with a job of its own. To apply "
                f"the steps once more, add {rule_for(job, settings, node).discard_flag()}."
            )


def _increment(pipeline: Pipeline, settings: Settings) -> Work:
    incremental.check_incremental(pipeline)
    recipe, sinks = recipe_of(pipeline), pipeline.sinks
    if settings.force and not settings.overwrite:
        there = filter(None, (read_manifest(node.spec.path) for node in sinks))
        is_own = all(manifest.recipe == recipe for manifest in there)
        settings = dataclasses.replace(settings, overwrite=is_own)
    if settings.overwrite:
        return _work_of(plan_job(pipeline), settings)
    increment = incremental.next_increment(pipeline, recipe)
    manifests = increment.manifests
    incremental.require_same_code(pipeline, manifests)
    if increment.pipeline is None:
        if any(map(incremental.is_of_another_release, manifests)):
            incremental.require_same_revisions(plan_job(pipeline), manifests)
        return Work(settings, outputs=list(map(_as_it_is, sinks, manifests)))
    job = incremental.plan_increment(increment)
    incremental.require_same_revisions(job, manifests)
    check = functools.partial(incremental.require_same_schemas, manifests=manifests)
    return Work(settings, job, check=check, is_catching_up=increment.catching_up)


def _as_it_is(sink: Node, manifest: Manifest | None) -> Output:
    if not (manifest and sink.spec.published(manifest.fingerprint)):
        raise DataError("an output has lost a shard. Rebuild it with --overwrite.")
    return Output(path=sink.spec.destination, rows=manifest.rows, shards=len(manifest.shards))


def forecast(job: JobPlan, settings: Settings) -> dict[str, list[str]]:
    """By sink, what a run would do to the rows that are there."""
    try:
        work = pending_work(job.pipeline, settings, job.planner)
    except (OutputConflictError, DataError) as refusal:
        return {node.name: [f"a run would stop: {refusal}"] for node in job.sinks}
    if work.job is None:
        return {node.name: ["up to date"] for node in job.sinks}
    return {node.name: _forecast(work.job, work.settings, node) for node in work.job.sinks}


def _forecast(job: JobPlan, settings: Settings, sink: LogicalNode) -> list[str]:
    if not isinstance(sink.spec, Forecasts):
        return []
    try:
        run, schema = job.run(sink.name, settings), sink.input_schemas[0]
        return sink.spec.forecast(run, schema)
    except OutputConflictError as refusal:
        return [f"a run would stop: {refusal}"]
