"""Our transforms in a Beam pipeline. Applying one adds a node to a plan, and runs nothing.

`recordmill.pipeline` lowers that plan when its block ends. Any other pipeline never says when it is
whole, so there each write lowers what it reads, and later writes reuse it.
"""

from __future__ import annotations

import dataclasses
import tempfile
import uuid
import weakref
from collections.abc import Sequence
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.options.pipeline_options import GoogleCloudOptions

from recordmill.contracts import Source, SourcePlan
from recordmill.engine.job import Job
from recordmill.engine.logical.find_schemas import checked_schemas
from recordmill.engine.logical.plan import Duties, Node, Plan, Port, above
from recordmill.engine.physical.planner import planned
from recordmill.engine.runtime.stages import Deferred
from recordmill.engine.runtime.staging_area import StagingArea
from recordmill.errors import ConfigError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.file_source import FileSource
from recordmill.io_connectors.in_process import settle
from recordmill.pipelines.beam.lowering import Collection, Lowering, flat_map
from recordmill.schema import match_columns
from recordmill.sink_protocols import check_rows
from recordmill.source_protocols import MayReadOutputs


class Builder:
    def __init__(
        self, pipeline: beam.Pipeline, job: Job, lowering: Lowering, seed: int, managed: bool
    ) -> None:
        self.job = job
        self.lowering = lowering
        self.managed = managed
        """Whether a driver of ours runs the pipeline and then commits. If not, each write does."""
        self.nodes: list[Node] = []
        self.bridged = Duties()
        """Those of the rows that have left for the user's own steps, and may come back."""
        self._seed = seed
        self._sources: dict[str, SourcePlan] = {}
        self._columns: dict[str, Sequence[str] | None] = {}
        self._schemas: dict[Port, pa.Schema] = {}
        self._labels: set[str] = set()
        pipeline._recordmill_builder = self

    def unique(self, label: str) -> str:
        unique, number = label, 1
        while unique in self._labels:
            number += 1
            unique = f"{label}#{number}"
        self._labels.add(unique)
        return unique

    def add(
        self, label: str, spec: Any, inputs: Sequence[Port], columns: Sequence[str] | None = None
    ) -> Node:
        """Checks the node at once, so that an error points to the line that made it."""
        node = Node(self.unique(label), type(spec).__name__, spec, tuple(inputs))
        schemas = [self._schemas[port] for port in inputs]
        if node.is_source:
            self._columns[node.name] = columns
            self._plan_source(node.name, spec)
        elif node.is_step:
            self._schemas |= checked_schemas(node, schemas)
        elif spec is not None:
            check_rows(spec, schemas[0])
        self.nodes.append(node)
        return node

    def add_copy(self, node: Node, of: str, inputs: Sequence[Port]) -> Node:
        copy = self.add(node.name, node.spec, inputs, self._columns.get(of))
        self.nodes[-1] = copy.but(shared_by=node.shared_by)
        return self.nodes[-1]

    def _plan_source(self, name: str, source: Source) -> None:
        plan = settle(source)
        names = match_columns(plan.schema, self._columns[name] or plan.schema.names, "columns")
        fields = [field for field in plan.schema if field.name in names]
        self._schemas[Port(name)] = schema = pa.schema(fields, plan.schema.metadata)
        self._sources[name] = dataclasses.replace(plan, schema=schema)

    def lower(self, ends: Sequence[Node], whole: bool) -> tuple[Plan, list[Deferred]]:
        """Makes stages of the ends and all that they read. If `whole`, no node will follow."""
        self._keep_sources_from_outputs(above(ends, self.nodes))
        nodes = [*above(ends, self.nodes), *ends]
        sources = [node for node in nodes if node.is_source]
        plan = Plan(
            nodes=nodes,
            sources={node.name: self._sources[node.name] for node in sources},
            seed=self._seed,
            # A row is bad by the columns that are read, and the user chose those.
            all_columns=frozenset(node.name for node in sources if node.spec.reject_budget),
            open=not whole or any(node.name in self.job.labels for node in nodes),
        )
        plan = planned(plan)
        items = self.job.add(plan)
        if not self.managed:
            self.job.ship()
        return plan, items

    def _keep_sources_from_outputs(self, wanted: Sequence[Node]) -> None:
        sinks = [node.spec for node in self.nodes if node.is_sink and node.spec]
        paths = [path for node in self.nodes if node.is_step for path in node.spec._exported()]
        for number, node in enumerate(self.nodes):
            lowered = node.name in self.job.labels
            if not (isinstance(node.spec, MayReadOutputs) and (lowered or node in wanted)):
                continue
            source = node.spec.apart_from(paths, sinks)
            if not isinstance(source, FileSource) or source.would_plan(
                self._sources[node.name].inputs
            ):
                continue
            if lowered:
                raise ConfigError(
                    f"step '{node.name}' would read what this pipeline writes. "
                    "Put the output outside its input."
                )
            self.nodes[number] = node.but(spec=source)
            self._plan_source(node.name, source)

    def collection(self, pipeline: beam.Pipeline, port: Port | None) -> Collection:
        """An empty collection that stands for a node's rows."""
        if not hasattr(pipeline, "_recordmill_root"):
            pipeline._recordmill_root = pipeline | "(Plan)" >> beam.Create([None])
        made = pipeline._recordmill_root | self.unique("(Node)") >> flat_map(nothing)
        made._recordmill_port = port
        return made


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


def builder_of(pipeline: beam.Pipeline) -> Builder:
    """The pipeline's builder. A plain Beam pipeline gets one whose spills go with the pipeline."""
    if not hasattr(pipeline, "_recordmill_builder"):
        run_id = uuid.uuid4().hex
        shared = pipeline.options.view_as(GoogleCloudOptions).temp_location
        folder = f"{shared}/recordmill-{run_id}" if shared else tempfile.mkdtemp("-recordmill")
        job = Job(StagingArea(folder, run_id))
        job.staging_area.open()
        Builder(pipeline, job, Lowering(job.stages, lanes=None), seed=0, managed=False)
        # A job on a cluster may outlive this process, so a remote folder is left to its owner.
        if storage.is_local(folder):
            weakref.finalize(pipeline, job.staging_area.remove)
    found: Builder = pipeline._recordmill_builder
    return found
