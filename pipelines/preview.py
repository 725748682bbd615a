"""`recordmill preview`: the first rows at a step of a config."""

from __future__ import annotations

import pyarrow as pa

from recordmill.engine.logical.pipeline import Node, Port
from recordmill.errors import ConfigError, suggestion
from recordmill.pipelines.config.resolved import Config, ports_of
from recordmill.pipelines.looking import table_of
from recordmill.pipelines.settings import Settings


def preview(
    config: Config, step: str | None, count: int, settings: Settings, first_part_only: bool = False
) -> dict[str, pa.Table]:
    """By part. The steps below that one are not even checked, so they may be unfinished."""
    names = [one.name for one in config.steps]
    name, _, part = (step or names[-1]).partition(".")
    if name not in names:
        raise ConfigError(f"--step: there is no step '{name}'. {suggestion(name, names)}")
    config = config.but(steps=config.steps[: names.index(name) + 1])
    graph = config.graph()
    ports = _written_by(name, graph.all_nodes) or ports_of(graph.rows[name])
    if part:
        if part not in ports and step not in graph.rows:
            hint = suggestion(part, filter(None, ports))
            raise ConfigError(f"--step: '{name}' has no part '{part}'. {hint}")
        ports = {"": ports.get(part) or ports_of(graph.rows[f"{name}.{part}"])[""]}
    ports = dict([*ports.items()][:1]) if first_part_only else ports
    return {n: table_of(config.up_to(graph, port), count, settings) for n, port in ports.items()}


def _written_by(name: str, nodes: list[Node]) -> dict[str, Port]:
    writers = (node for node in nodes if node.is_sink and node.label == name)
    return {node.name.partition(".")[2]: node.inputs[0] for node in writers}
