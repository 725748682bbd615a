"""A config with its parameters filled in and its includes pasted, from YAML or from Python."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, TypedDict

from recordmill.contracts import Sink
from recordmill.engine.logical.parts import Bundle
from recordmill.engine.logical.pipeline import JobOptions, Node, Pipeline, Port, above
from recordmill.errors import ConfigError
from recordmill.options import Options
from recordmill.pipelines.config.step_graph import StepGraph, WrittenStep
from recordmill.pipelines.config.stored import stored_step

LOOK = "rows to look at"
"""The name of the node at which rows leave a pipeline that publishes nothing."""


class JobKeys(Options):
    """The keys at the top of a config that a job in Python has too."""

    seed: int = 0
    """The seed of every random step that has none of its own."""
    incremental: bool = False
    """Add the input files that are new since the last run to the outputs."""
    if_changed: Literal["error", "add"] = "error"
    """With `incremental`: what to do if your code or a step has changed since the earlier rows
    were made, or if a new file may be a taken one under another name."""
    store_config: bool = True
    """Keep this config in each manifest, less its secrets, so that `trace` needs no other file."""


class TopKeys(TypedDict, total=False):
    """The same, as keywords."""

    seed: int
    incremental: bool
    if_changed: Literal["error", "add"]
    store_config: bool


@dataclass(frozen=True, kw_only=True)
class Config(JobOptions):
    """The steps of a job as its author wrote them. It has opened no input."""

    steps: Sequence[WrittenStep]
    store_config: bool = True

    def with_settings(self, **keys: Any) -> Config:
        """With those `JobKeys` that are not None."""
        given = JobKeys(**{key: value for key, value in keys.items() if value is not None})
        return self.but(**given.model_dump(exclude_unset=True))

    def graph(self) -> StepGraph:
        graph = StepGraph()
        for step in self.steps:
            graph.add(step)
        return graph

    def pipeline(self) -> Pipeline:
        graph = self.graph()
        nodes = graph.nodes()
        nodes += _own_sinks(nodes)
        _require_one_writer_each(nodes)
        steps = list(map(stored_step, self.steps, graph.kinds))
        resolved = {"seed": self.seed, "steps": steps} if self.store_config else None
        options = {one.name: getattr(self, one.name) for one in fields(JobOptions)}
        return Pipeline(nodes=nodes, resolved=resolved, **options).apart_from_outputs()

    def up_to(self, graph: StepGraph, port: Port) -> Pipeline:
        """Only what it takes to give these rows, which leave at the node `LOOK`."""
        look, nodes = Node(name=LOOK, type="look", spec=None, inputs=(port,)), graph.all_nodes
        whole = Pipeline(nodes=[*nodes, *_own_sinks(nodes)], seed=self.seed, name=self.name)
        return whole.but(nodes=[*above([look], whole.apart_from_outputs().nodes), look])


def ports_of(rows: Port | Bundle) -> dict[str, Port]:
    """By part. Rows that are not split have one, with no name."""
    return dict(rows.parts) if isinstance(rows, Bundle) else {"": rows}


def _own_sinks(nodes: Sequence[Node]) -> list[Node]:
    """They come last, so that a job's outputs begin with those that its config lists."""
    overwrites = any(getattr(node.spec, "if_exists", None) == "overwrite" for node in nodes)
    return [
        Node(
            name=f"{node.name}.{part}",
            type="write_parquet",
            spec=sink.model_copy(update={"if_exists": "overwrite"}) if overwrites else sink,
            inputs=(Port(node.name, part),),
            locating=node.locating,
        )
        for node in nodes
        for part, sink in node.signature.sinks.items()
    ]


def _require_one_writer_each(nodes: Sequence[Node]) -> None:
    written: dict[str, str] = {}
    for node in (node for node in nodes if isinstance(node.spec, Sink)):
        if (other := written.setdefault(node.spec.destination, node.name)) != node.name:
            with node.locating():
                is_own = node.name.startswith(f"{node.inputs[0].step}.")
                key = node.inputs[0].part if is_own else "path"
                raise ConfigError(f"step '{other}' already writes there.", key=key)
