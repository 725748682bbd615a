"""Our transforms in a Beam pipeline. Applying one adds a node to a `Pipeline`, and runs nothing.

`recordmill.pipeline` hands that to the driver when its block ends. Any other Beam pipeline never
says when it is whole, so there each write makes stages of what it reads, and later ones reuse them.
"""

from __future__ import annotations

import math
import tempfile
import uuid
import weakref
from collections.abc import Sequence
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import GoogleCloudOptions

from recordmill.engine.commit.artifacts import refuse_foreign_files
from recordmill.engine.commit.effects import Effects
from recordmill.engine.job import Job
from recordmill.engine.logical.pipeline import Node, Pipeline, Port, above
from recordmill.engine.planner import Planner
from recordmill.engine.runtime.stages import Deferred
from recordmill.engine.runtime.staging_area import StagingArea
from recordmill.errors import ConfigError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.file_source import FileSource
from recordmill.pipelines.beam.lowering import Collection, Lowering, flat_map
from recordmill.pipelines.job_plan import JobPlan, plan_job
from recordmill.pipelines.settings import Settings


class PipelineBuilder:
    def __init__(
        self,
        host: beam.Pipeline,
        job: Job,
        lowering: Lowering,
        seed: int,
        settings: Settings | None,
    ) -> None:
        """With `settings`, our driver runs `host` and then commits. If not, each write does."""
        self.job = job
        self.lowering = lowering
        self.is_managed = settings is not None
        self.nodes: list[Node] = []
        self.planner = Planner(most_surveyed=math.inf)
        self.bridged = Effects()
        """Those of the rows that `ToBatches` has given out. They may come back to be written."""
        self._settings = settings or Settings()
        self._seed = seed
        self._labels: set[str] = set()
        host._recordmill_builder = self

    def unique(self, label: str) -> str:
        unique, number = label, 1
        while unique in self._labels:
            number += 1
            unique = f"{label}#{number}"
        self._labels.add(unique)
        return unique

    def add(self, label: str, spec: Any, inputs: Sequence[Port] = (), **facts: Any) -> Node:
        """Binds the node at once, so that an error points to the line that made it."""
        name, kind = self.unique(label), type(spec).__name__
        node = Node(name=name, type=kind, spec=spec, inputs=tuple(inputs), **facts)
        self.planner.bind(self._ending_in([node], self.nodes))
        self.nodes.append(node)
        return node

    def pipeline(self, ends: Sequence[Node], is_whole: bool) -> Pipeline:
        """The ends and all that they read. If it `is_whole`, no node will follow."""
        nodes = Pipeline(nodes=self.nodes).apart_from_outputs().nodes
        pipeline = self._ending_in(ends, nodes)
        wanted = self.job.labels | {node.name for node in pipeline.nodes}
        for node in (n for n in nodes if isinstance(n.spec, FileSource) and n.name in wanted):
            if not node.spec.would_plan(self.planner.sources[node.name].inputs):
                if node.name in self.job.labels:
                    raise ConfigError(
                        f"step '{node.name}' would read what this pipeline writes. "
                        "Put the output outside its input."
                    )
                self.planner.sources[node.name] = node.spec.plan()
        is_begun = any(node.name in self.job.labels for node in pipeline.nodes)
        return pipeline.but(is_open=is_begun or not is_whole)

    def plan_once(self, pipeline: Pipeline) -> JobPlan:
        """For a Beam pipeline of the user's, which cannot start again if a guess proves wrong."""
        self.planner.survey(pipeline.sources)
        return plan_job(pipeline, self.planner)

    def lower(self, end: Node) -> tuple[Effects, Deferred]:
        """Makes stages of a node and of all that it reads, while the pipeline is still growing."""
        job = self.plan_once(self.pipeline([end], is_whole=False))
        if not self._settings.overwrite:
            refuse_foreign_files(job.physical.effects.artifacts)
        runs = {name: job.run(name, self._settings) for name in job.runs}
        (results,) = self.job.add(job.physical, runs)
        if not self.is_managed:
            self.job.ship()
        return job.physical.effects, results

    def collection(self, host: beam.Pipeline, port: Port | None) -> Collection:
        """An empty collection that stands for a node's rows."""
        if not hasattr(host, "_recordmill_root"):
            host._recordmill_root = host | "(Plan)" >> beam.Create([None])
        made = host._recordmill_root | self.unique("(Node)") >> flat_map(nothing)
        made._recordmill_port = port
        return made

    def _ending_in(self, ends: Sequence[Node], nodes: Sequence[Node]) -> Pipeline:
        return Pipeline(
            nodes=[*above(ends, nodes), *ends], seed=self._seed, identified_by="lineage"
        )


def nothing(_: Any) -> list[Any]:
    return []


def port_of(collection: Collection) -> Port:
    port: Port | None = getattr(collection, "_recordmill_port", None)
    if port is None:
        raise ConfigError(
            "a recordmill transform needs the output of another one. "
            "Bring in your own elements with FromRows or FromBatches."
        )
    return port


def builder_of(host: beam.Pipeline) -> PipelineBuilder:
    """The pipeline's builder. A plain Beam pipeline gets one whose spills go with the pipeline."""
    if not hasattr(host, "_recordmill_builder"):
        run_id = uuid.uuid4().hex
        shared = host.options.view_as(GoogleCloudOptions).temp_location
        folder = f"{shared}/recordmill-{run_id}" if shared else tempfile.mkdtemp("-recordmill")
        job = Job(StagingArea(folder, run_id))
        job.staging_area.open()
        PipelineBuilder(host, job, Lowering(job.stages, lanes=None), seed=0, settings=None)
        # A job on a cluster may outlive this process, so a remote folder is left to its owner.
        if storage.is_local(folder):
            weakref.finalize(host, job.staging_area.remove)
    builder: PipelineBuilder = host._recordmill_builder
    return builder
