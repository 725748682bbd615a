"""A config as a `Pipeline`."""

from __future__ import annotations

import functools
import importlib.resources
import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import pydantic

from recordmill.contracts import Sink, Source
from recordmill.engine.compute.hashing import digest
from recordmill.engine.logical.pipeline import Node, Pipeline, Port
from recordmill.engine.logical.plan_nodes import ShardAssignment
from recordmill.engine.logical.step import Step, Wiring, options_meaning
from recordmill.engine.user_code.arguments import is_secret_name
from recordmill.engine.user_code.loading import load_user_code
from recordmill.errors import ConfigError, suggestion
from recordmill.io_connectors import storage
from recordmill.io_connectors.registry import SINKS, SOURCES
from recordmill.lazy import load
from recordmill.options import PATTERN, SQL, STEP_NAME, Names, Options, absolute, options_holding
from recordmill.pipelines.config import params as parameters
from recordmill.pipelines.config.document import Document, parse_document, read_document
from recordmill.transforms.registry import STEPS

STEP_TYPES = {
    **{f"read_{name}": reference for name, reference in SOURCES.items()},
    **STEPS,
    **{f"write_{name}": reference for name, reference in SINKS.items()},
}
# For a shuffle with no shard count.
_ROWS_PER_SHARD = 250_000
_OF_PLACES = ("type", "path", "table", "dropped", "extend", "like", "seed", "split_bytes")
_CODE_REFERENCE = re.compile(r"[\w.]+:\w+")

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


class StepKeys(Options):
    """The keys that every step has."""

    type: str
    """The kind of step, or `module:Class` for your own source or sink."""
    name: Annotated[str, pydantic.Field(pattern=r"^[\w-]+$")] | None = None
    """What other steps and messages call it. By default, its type."""
    input: Names | None = None
    """The step or steps that it reads, as `name` or `name.part`. By default, the step above."""


Config = Pipeline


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
    nodes: list[Node] = []
    for number, options in enumerate(top.steps):
        with document.locating("steps", number):
            node = _node(_with_params(options, values), nodes, document, number)
        nodes.append(node.but(secret_params=_secret_params(options)))
    _require_every_step_used(nodes)
    shaping = {name: digest(values[name])[:16] for name in _shaping_params(top.steps, nodes)}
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


def _shaping_params(steps: list[dict[str, Any]], nodes: list[Node]) -> list[str]:
    """Not those that say where files are, how many shards there are, or what is shuffled how."""
    options = [
        value
        for given, node in zip(steps, nodes, strict=True)
        if not (node.is_sink or isinstance(node.spec, ShardAssignment))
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
    nodes: list[Node] = []
    for number, options in enumerate([reader, *assign, writer]):
        nodes.append(_node(options, nodes, Document(None), number))
    return Pipeline(nodes=nodes, seed=seed, name="convert").apart_from_outputs()


def _with_params(options: dict[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    name = parameters.substitute(options.get("type"), values, ("type",))
    kind = _step_class(name) if isinstance(name, str) else StepKeys
    sql, patterns = options_holding(kind, SQL), options_holding(kind, PATTERN)

    def escape(key: str) -> parameters.Escape:
        if key in sql:
            return parameters.as_sql
        return parameters.as_path if key in patterns else parameters.as_text

    return {k: parameters.substitute(v, values, (k,), escape(k)) for k, v in options.items()}


def _node(options: dict[str, Any], above: list[Node], document: Document, number: int) -> Node:
    try:
        keys = StepKeys(**{key: options[key] for key in StepKeys.model_fields if key in options})
    except ConfigError as error:
        error.reason += _nearest_wiring_key(options)
        raise
    kind = _step_class(keys.type)
    own = {key: value for key, value in options.items() if key not in StepKeys.model_fields}
    try:
        spec = kind(**own)
    except ConfigError as error:
        if error.reason.startswith("unknown key. Choose"):
            error.reason += _nearest_wiring_key({str(error.key[0]): None})
        raise
    taken = {node.name for node in above}
    if keys.name in taken:
        raise ConfigError(f"another step is already called '{keys.name}'.", key="name")
    default = keys.type.rpartition(":")[2]
    name = keys.name or (default if default not in taken else f"{default}_{number + 1}")
    locating = functools.partial(document.locating, "steps", number)
    inputs = _inputs(spec, keys.input, above)
    if isinstance(spec, Step):
        earlier = {node.name: node.spec for node in above}
        spec = spec.wired(Wiring(len(inputs), list(map(str, inputs)), earlier))
        named = options_meaning(spec, STEP_NAME).items()
        inputs += tuple(_port(step, above, key) for key, step in named)
    return Node(name=name, type=keys.type, spec=spec, inputs=inputs, locating=locating)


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


def _nearest_wiring_key(options: Mapping[str, Any]) -> str:
    hints = (
        suggestion(key, StepKeys.model_fields) for key in options.keys() - StepKeys.model_fields
    )
    return next((f" {hint}" for hint in hints if hint.startswith("Did")), "")


def _step_class(kind: str) -> Any:
    if kind in STEP_TYPES:
        return load(STEP_TYPES[kind])
    if not _CODE_REFERENCE.fullmatch(kind):
        raise ConfigError(f"unknown step type '{kind}'. {suggestion(kind, STEP_TYPES)}", key="type")
    found = load_user_code(kind, os.getcwd(), "type")
    if not (isinstance(found, type) and issubclass(found, Source | Sink | Step)):
        raise ConfigError(f"{kind} is not a subclass of recordmill.Source or Sink.", key="type")
    return found


def _inputs(spec: Any, given: list[str] | None, above: list[Node]) -> tuple[Port, ...]:
    if isinstance(spec, Source):
        if given:
            raise ConfigError("a reader takes no input.", key="input")
        return ()
    if not above:
        raise ConfigError("the first step must be a reader, such as read_csv.", key="type")
    if given is None:
        # Below a write, "the step above" means the same rows again.
        ports = (
            above[-1].inputs[:1] if above[-1].is_sink else (_port(above[-1].name, above, "input"),)
        )
    else:
        ports = tuple(_port(name, above, "input") for name in given)
    many = isinstance(spec, Step) and spec.signature().rows.other_inputs != "consulted"
    if many != (len(ports) > 1):
        reason = (
            "should list two steps or more." if many else "takes one step. Use concat for more."
        )
        raise ConfigError(reason, key="input")
    return ports


def _port(name: str, above: list[Node], key: str) -> Port:
    ports = {str(port): port for node in above for port in node.outputs}
    if name in ports:
        return ports[name]
    if parts := [text for text, port in ports.items() if port.step == name]:
        raise ConfigError(f"'{name}' is a split. Choose one of: {', '.join(parts)}.", key=key)
    raise ConfigError(f"no step above gives '{name}'. {suggestion(name, ports)}", key=key)


def _require_every_step_used(nodes: list[Node]) -> None:
    used = {port.step for node in nodes for port in node.inputs}
    for node in nodes:
        with node.locating():
            if not node.is_sink and node.name not in used:
                raise ConfigError(f"the rows of '{node.name}' go nowhere. Add a write step.")


def _require_one_writer_each(nodes: list[Node]) -> None:
    written: dict[str, str] = {}
    for node in (node for node in nodes if node.is_sink):
        if (other := written.setdefault(node.spec.destination, node.name)) != node.name:
            with node.locating():
                key = node.name.partition(".")[2] or "path"
                raise ConfigError(f"step '{other}' already writes there.", key=key)
