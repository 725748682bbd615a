"""Finding a config, and reading its keys."""

from __future__ import annotations

import importlib.resources
import os
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import pydantic

from recordmill.contracts import Sink
from recordmill.engine.compute.hashing import digest
from recordmill.engine.logical.pipeline import Pipeline
from recordmill.engine.logical.plan_nodes import ShardAssignment
from recordmill.errors import ConfigError, suggestion
from recordmill.io_connectors import storage
from recordmill.options import absolute
from recordmill.pipelines.config import params as parameters
from recordmill.pipelines.config.document import Document, parse_document, read_document
from recordmill.pipelines.config.includes import Scope, written_steps
from recordmill.pipelines.config.resolved import Config, JobKeys
from recordmill.pipelines.config.step_graph import WrittenStep, as_written, step_class

# For a shuffle with no shard count.
_ROWS_PER_SHARD = 250_000
_OF_PLACES = ("type", "path", "table", "dropped", "extend", "like", "seed", "split_bytes")

ConfigSource = str | os.PathLike[str] | Mapping[str, Any]


class Top(JobKeys):
    """The keys at the top of a config."""

    params: dict[str, Any] | None = None
    """Each parameter's default, or null if it is required."""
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
    return resolve_config(config, params).pipeline()


def resolve_config(config: ConfigSource, params: Mapping[str, Any] | None = None) -> Config:
    document = _document(config)
    with document.locating():
        if not isinstance(document.content, dict):
            raise ConfigError("a config is a mapping with a list of `steps`.")
        declared = parameters.declared_in(document.content)
        with document.locating("params"):
            values = parameters.resolve(declared, params or {})
        settings = {k: v for k, v in document.content.items() if k not in ("params", "steps")}
        top = Top(**document.content | parameters.substitute(settings, values, ()))
    steps = written_steps(top.steps, Scope(document, values, {}))
    shaping = sorted(_shaping_params(steps) & values.keys())
    return Config(
        steps=steps,
        name=storage.name_of(document.file or ""),
        params={name: digest(values[name])[:16] for name in shaping},
        **top.model_dump(exclude={"params", "steps"}),
    )


def _shaping_params(steps: Sequence[WrittenStep]) -> set[str]:
    """Not those that say where files are, how many shards there are, or what is shuffled how."""
    return {
        name
        for step in steps
        if not issubclass(step_class(step.options["type"]), Sink | ShardAssignment)
        for key, names in step.params.items()
        if key not in _OF_PLACES
        for name in names
    }


def conversion(
    reader: dict[str, Any], writer: dict[str, Any], shards: int | None, shuffle: bool, seed: int
) -> Pipeline:
    """The config for `recordmill convert`."""
    size = {"num_shards": shards} if shards else {"rows_per_shard": _ROWS_PER_SHARD}
    assign = [{"type": "assign_shards", "shuffle": shuffle, **size}] if shards or shuffle else []
    return Config(steps=as_written([reader, *assign, writer]), seed=seed, name="convert").pipeline()
