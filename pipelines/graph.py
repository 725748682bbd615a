"""A config's steps with their sources planned and every schema known, ready to become Beam's."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
import pyarrow as pa

from recordmill.contracts import Sink, SourcePlan
from recordmill.engine.flow import Collection, flow_of
from recordmill.engine.hashing import digest
from recordmill.engine.job import job_of
from recordmill.engine.ledger import FILTERED, SKIPPED, Tally, part_count
from recordmill.engine.materialize import shared
from recordmill.errors import ConfigError
from recordmill.io_connectors.datasets.file_sink import FileSink
from recordmill.io_connectors.in_process import settle
from recordmill.pipelines.auto_shard import place_auto_shards
from recordmill.pipelines.config.loading import Config, Node, Port
from recordmill.transforms import read as reading
from recordmill.transforms.rows.limit import first_rows
from recordmill.transforms.write import Write, sink_identity

# Up to this much input is read whole to see whether a config error comes from a wrong guess.
_QUICK_SURVEY_BYTES = 128 << 20


def recipe_of(config: Config, limit: int | None) -> str:
    """The fingerprint of a config, apart from its input."""
    return digest([_identity(node) for node in config.nodes], config.seed, limit)


def _identity(node: Node) -> Any:
    spec = node.spec
    if node.is_source or node.is_sink:
        own = reading.source_identity(spec) if node.is_source else sink_identity(spec)
    else:
        with node.locating():
            own = spec._identity()
    if ":" in node.type:
        from recordmill.transforms.rows.python import code_identity

        own = [own, code_identity(type(spec))]
    return [node.name, [str(port) for port in node.inputs], own]


class Graph:
    def __init__(self, config: Config, limit: int | None = None) -> None:
        self.config = config
        self.limit = limit
        self.recipe = recipe_of(config, limit)
        self.nodes = place_auto_shards(config.nodes)
        self.plans: dict[str, SourcePlan] = {}
        for node in self.sources:
            with node.locating():
                self.plans[node.name] = node.spec.plan()
        self.schemas = self._checked_schemas()

    @property
    def sources(self) -> list[Node]:
        return [node for node in self.nodes if node.is_source]

    @property
    def sinks(self) -> list[Node]:
        return [node for node in self.nodes if node.is_sink]

    @property
    def fingerprint(self) -> str:
        return digest(self.recipe, [plan.inputs for plan in self.plans.values()])

    def replan(self, name: str, plan: SourcePlan) -> None:
        self.plans[name] = plan
        self.schemas = self._checked_schemas()

    def _checked_schemas(self) -> dict[Port, pa.Schema]:
        try:
            return self._schemas()
        except ConfigError as error:
            guessed = [node for node in self.sources if self.plans[node.name].guessed]
            if not guessed:
                raise
            sizes = (split.size for node in guessed for split in self.plans[node.name].splits)
            if sum(sizes) > _QUICK_SURVEY_BYTES:
                error.reason += (
                    " (Columns were inferred from a sample. If that missed something, "
                    "declare it in the reader's `schema`.)"
                )
                raise
        for node in guessed:
            self.plans[node.name] = settle(node.spec, self.plans[node.name])
        return self._schemas()

    def _schemas(self) -> dict[Port, pa.Schema]:
        schemas: dict[Port, pa.Schema] = {}
        for node in self.nodes:
            inputs = [schemas[port] for port in node.inputs]
            with node.locating():
                if node.is_source:
                    schemas[Port(node.name)] = self.plans[node.name].schema
                elif node.is_sink:
                    node.spec.check(inputs[0])
                else:
                    node.spec._uses(inputs[0])
                    schemas |= dict.fromkeys(node.outputs, node.spec._schema(*inputs))
        return schemas

    def columns_used(self) -> dict[Port, set[str]]:
        """For each output of a step, the columns that anything below it needs."""
        wanted: defaultdict[Port, set[str]] = defaultdict(set)
        for node in reversed(self.nodes):
            below = {name for port in node.outputs for name in wanted[port]}
            for number, port in enumerate(node.inputs):
                schema = self.schemas[port]
                if number and getattr(node.spec, "fit_on", None):
                    below = set()
                wanted[port] |= (
                    set(schema.names) if node.is_sink else node.spec._needs(schema, below)
                )
        return wanted

    def build(self, pipeline: beam.Pipeline) -> None:
        job = job_of(pipeline)
        job.keeps_files = any(getattr(node.spec, "by", None) == "file" for node in self.nodes)
        readers = Counter(port for node in self.nodes for port in node.inputs)
        wanted = self.columns_used()
        collections: dict[Port, Collection] = {}
        for node in self.nodes:
            with node.locating():
                inputs = [collections[port] for port in node.inputs]
                if node.is_source:
                    built = self._read(node, pipeline, wanted[Port(node.name)])
                elif node.is_sink:
                    built = inputs[0] | node.name >> Write(self._sink(node))
                else:
                    step = node.spec._for_fewer_columns(self.schemas[node.inputs[0]])
                    built = pipeline.apply(
                        step, inputs if len(inputs) > 1 else inputs[0], node.name
                    )
                for port in node.outputs:
                    collection = built[port.part] if port.part else built
                    if not readers[port]:
                        job.checks.append(_UnusedPart(port))
                    elif readers[port] > 1:
                        collection = shared(flow_of(collection), node.name).as_collection()
                    collections[port] = collection

    def _sink(self, node: Node) -> Sink:
        sink: Sink = node.spec
        if self.limit is None:
            return sink
        # A trial's few rows must not take the place of real data unless --overwrite says so.
        if isinstance(sink, FileSink):
            return sink.model_copy(update={"if_exists": "error"})
        if getattr(sink, "mode", "append") != "append":
            raise ConfigError("a trial with --limit would replace this table's rows.", key="mode")
        return sink

    def _read(self, node: Node, pipeline: beam.Pipeline, columns: set[str]) -> Collection:
        plan = self.plans[node.name]
        flow = reading.read(pipeline, node.name, node.spec, plan, columns)
        if self.limit is None:
            return reading.spread(flow, node.name, plan).as_collection()
        return first_rows(flow, node.name, self.limit, SKIPPED).as_collection()


@dataclass(frozen=True)
class _UnusedPart:
    port: Port

    def __call__(self, tally: Tally) -> None:
        rows = tally.counts[self.port.step, part_count(self.port.part)]
        tally.counts[self.port.step, FILTERED] += rows
        message = f"no step reads '{self.port}', so its {{count}} rows count as filtered."
        tally.warnings[self.port.step, message] = rows
