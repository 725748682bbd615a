"""A config as a `Pipeline`."""

from __future__ import annotations

import importlib.resources
import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import pydantic

from recordmill.contracts import Sink
from recordmill.engine.compute.hashing import digest
from recordmill.engine.logical.pipeline import Node, Pipeline, Port
from recordmill.engine.logical.plan_nodes import ShardAssignment
from recordmill.engine.user_code.arguments import is_secret_name
from recordmill.errors import ConfigError, suggestion
from recordmill.io_connectors import storage
from recordmill.options import PATTERN, SQL, Options, absolute, options_holding
from recordmill.pipelines.config import params as parameters
from recordmill.pipelines.config.document import Document, parse_document, read_document
from recordmill.pipelines.config.step_graph import StepGraph, StepKeys, step_class

# For a shuffle with no shard count.
_ROWS_PER_SHARD = 250_000
_OF_PLACES = ("type", "path", "table", "dropped", "extend", "like", "seed", "split_bytes")

ConfigSource = str | os.PathLike[str] | Mapping[str, Any]


class Top(Options):
    """The keys at the top of a config."""

    params: dict[str, Any] | None = None
    """Each parameter's default, or null if it is required."""
    seed: int = 0
    """The seed of every random step that has none of its own."""
    incremental: bool = False
    """Add the input files that are new since the last run to the outputs."""
    if_changed: Literal["error", "add"] = "error"
    """With `incremental`: what to do if your code or a step has changed since the earlier rows
    were made, or if a new file may be a taken one under another name."""
    steps: Annotated[list[dict[str, Any]], pydantic.Field(min_length=1)]
    """The graph. A step reads the one above it, unless it has `input`."""


def ready_made() -> dict[str, Any]:
    files = importlib.resources.files("recordmill.configs").iterdir()
    return {file.name[:-5]: file for file in sorted(files, key=str) if file.name.endswith(".yaml")}


def _document(config: ConfigSource) -> Document:
    if isinstance(config, Mapping):
        return Document(dict(config))
    given = os.fspath(config)
    facts = storage.info(absolute(given)) if given else None
    if facts and facts["type"] == "file":
        return read_document(given)
    name = given.removeprefix("configs/").removesuffix(".yaml")
    if name not in ready_made():
        hint = suggestion(name, ready_made())
        raise ConfigError(f"no such file, and no ready-made config. {hint}", file=given)
    return parse_document(ready_made()[name].read_bytes(), f"{name}.yaml")


def load_config(config: ConfigSource, params: Mapping[str, Any] | None = None) -> Pipeline:
    document = _document(config)
    with document.locating():
        if not isinstance(document.content, dict):
            raise ConfigError("a config is a mapping with a list of `steps`.")
        declared = document.content.get("params") or {}
        if not isinstance(declared, dict):
            raise ConfigError("should map each name to its default.", key="params")
        with document.locating("params"):
            values = parameters.resolve(declared, params or {})
        settings = {k: v for k, v in document.content.items() if k not in ("params", "steps")}
        top = Top(**document.content | parameters.substitute(settings, values, ()))
    graph = StepGraph(document)
    for number, options in enumerate(top.steps):
        with document.locating("steps", number):
            graph.add(_with_params(options, values), _secret_params(options))
    nodes = graph.nodes()
    shaping = {name: digest(values[name])[:16] for name in _shaping_params(top.steps, graph.kinds)}
    nodes += _own_sinks(nodes)
    _require_one_writer_each(nodes)
    pipeline = Pipeline(
        nodes=nodes,
        seed=top.seed,
        name=storage.name_of(document.file or ""),
        params=shaping,
        incremental=top.incremental,
        if_changed=top.if_changed,
    )
    return pipeline.apart_from_outputs()


def _secret_params(options: dict[str, Any]) -> list[str]:
    # A function's arguments may name a variable instead, and are checked by themselves.
    names = parameters.names_in({key: options[key] for key in options if key != "arguments"})
    return sorted(name for name in names if name != "key" and is_secret_name(name))


def _shaping_params(steps: list[dict[str, Any]], kinds: list[type]) -> list[str]:
    """Not those that say where files are, how many shards there are, or what is shuffled how."""
    options = [
        value
        for given, kind in zip(steps, kinds, strict=True)
        if not issubclass(kind, Sink | ShardAssignment)
        for key, value in given.items()
        if key not in _OF_PLACES
    ]
    return sorted(parameters.names_in(options))


def conversion(
    reader: dict[str, Any], writer: dict[str, Any], shards: int | None, shuffle: bool, seed: int
) -> Pipeline:
    """The config for `recordmill convert`."""
    size = {"num_shards": shards} if shards else {"rows_per_shard": _ROWS_PER_SHARD}
    assign = [{"type": "assign_shards", "shuffle": shuffle, **size}] if shards or shuffle else []
    graph = StepGraph(Document(None))
    for options in (reader, *assign, writer):
        graph.add(options)
    return Pipeline(nodes=graph.nodes(), seed=seed, name="convert").apart_from_outputs()


def _with_params(options: dict[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    name = parameters.substitute(options.get("type"), values, ("type",))
    kind = step_class(name) if isinstance(name, str) else StepKeys
    sql, patterns = options_holding(kind, SQL), options_holding(kind, PATTERN)

    def escape(key: str) -> parameters.Escape:
        if key in sql:
            return parameters.as_sql
        return parameters.as_path if key in patterns else parameters.as_text

    return {k: parameters.substitute(v, values, (k,), escape(k)) for k, v in options.items()}


def _own_sinks(nodes: list[Node]) -> list[Node]:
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


def _require_one_writer_each(nodes: list[Node]) -> None:
    written: dict[str, str] = {}
    for node in (node for node in nodes if node.is_sink):
        if (other := written.setdefault(node.spec.destination, node.name)) != node.name:
            with node.locating():
                key = (
                    node.inputs[0].part
                    if node.name.startswith(f"{node.inputs[0].step}.")
                    else "path"
                )
                raise ConfigError(f"step '{other}' already writes there.", key=key)
