"""A pipeline with both its plans, and what each output is told about the run."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from recordmill.contracts import Run
from recordmill.engine.compute.hashing import digest
from recordmill.engine.logical.fingerprints import data_versions, recipe_of, sink_options
from recordmill.engine.logical.pipeline import Pipeline
from recordmill.engine.logical.plan import LogicalNode, LogicalPlan
from recordmill.engine.logical.provenance import run_of
from recordmill.engine.physical.plan import PhysicalPlan
from recordmill.engine.planner import Planner, physical_plan
from recordmill.pipelines.settings import Settings
from recordmill.source_protocols import MayReadOutputs


@dataclass(frozen=True, kw_only=True)
class JobPlan:
    pipeline: Pipeline
    planner: Planner
    physical: PhysicalPlan
    runs: Mapping[str, Run]
    """By sink, as far as the first plan decides them. A survey leaves them as they are, since a
    rerun starts from the same guess and must find the same fingerprints."""

    @property
    def logical(self) -> LogicalPlan:
        return self.physical.logical

    @property
    def sources(self) -> list[LogicalNode]:
        return self.logical.sources

    @property
    def sinks(self) -> list[LogicalNode]:
        return self.logical.sinks

    @property
    def fingerprint(self) -> str:
        return digest([run.fingerprint for run in self.runs.values()])

    def run(self, sink: str, settings: Settings) -> Run:
        """As the sink will be given it, but for its id."""
        return dataclasses.replace(
            self.runs[sink],
            overwrite=settings.overwrite,
            force=settings.force,
            discard=settings.discard,
        )

    def replanned(self, pipeline: Pipeline | None = None) -> JobPlan:
        """With what the planner knows by now, for the same runs."""
        pipeline = pipeline or self.pipeline
        physical = physical_plan(self.planner.logical_plan(pipeline))
        return dataclasses.replace(self, pipeline=pipeline, physical=physical)


def plan_job(pipeline: Pipeline, planner: Planner | None = None) -> JobPlan:
    planner = planner or Planner()
    logical = planner.logical_plan(pipeline)
    physical, runs = physical_plan(logical), {}
    recipe = recipe_of(pipeline) if pipeline.incremental else None
    for sink in (node for node in logical.sinks if node.spec):
        stores = physical.effects.consulted_by(node.name for node in logical.steps)
        run = run_of(logical, sink, job_hash(pipeline, logical, sink), stores)
        runs[sink.name] = dataclasses.replace(run, recipe=recipe)
    return JobPlan(pipeline=pipeline, planner=planner, physical=physical, runs=runs)


def job_hash(
    pipeline: Pipeline,
    plan: LogicalPlan,
    sink: LogicalNode,
    inputs: Sequence[Mapping[str, str]] | None = None,
) -> str:
    """A hash of the pipeline and of each source's `inputs`, by default the planned ones."""
    if pipeline.identified_by == "lineage":
        return digest(plan.fingerprint(sink.inputs[0]), pipeline.seed, sink_options(sink.spec))
    versions = (version for node in plan.steps for version in data_versions(node.fingerprint))
    job = digest(recipe_of(pipeline), inputs or list(map(_foreign_inputs, plan.sources)), *versions)
    return digest(job, plan.sinks.index(sink))


def _foreign_inputs(source: LogicalNode) -> Mapping[str, str]:
    """A job that rewrites its input in place is done once that is its own output."""
    inputs = source.scan.plan.inputs
    if not isinstance(source.spec, MayReadOutputs):
        return inputs
    return {name: v for name, v in inputs.items() if not source.spec.is_rewritten(name)}
