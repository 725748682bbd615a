"""A config's steps as nodes: their names, what each reads, and its options for each part."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import pydantic

from recordmill.contracts import Sink, Source
from recordmill.engine.logical.parts import Bundle, Rows, add_step, without_unread
from recordmill.engine.logical.pipeline import Node, Port
from recordmill.engine.logical.plan_nodes import Fit, Parts
from recordmill.engine.logical.step import Step, Wiring, options_meaning
from recordmill.engine.user_code.loading import load_user_code
from recordmill.errors import ConfigError, suggestion
from recordmill.io_connectors.registry import SINKS, SOURCES
from recordmill.lazy import load
from recordmill.options import STEP_NAME, Names
from recordmill.pipelines.config.document import Document
from recordmill.pipelines.config.part_options import PartKeys, options_for_part
from recordmill.transforms.registry import STEPS

STEP_TYPES = {
    **{f"read_{name}": reference for name, reference in SOURCES.items()},
    **STEPS,
    **{f"write_{name}": reference for name, reference in SINKS.items()},
}
_CODE_REFERENCE = re.compile(r"[\w.]+:\w+")


class StepKeys(PartKeys):
    """The keys that every step has."""

    type: str
    """The kind of step, or `module:Class` for your own source or sink."""
    name: Annotated[str, pydantic.Field(pattern=r"^[\w-]+$")] | None = None
    """What other steps and messages call it. By default, its type."""
    input: Names | None = None
    """The step or steps that it reads, as `name` or `name.part`. By default, the step above."""


class StepGraph:
    def __init__(self, document: Document) -> None:
        self.kinds: list[type] = []
        self._document = document
        self._nodes: list[Node] = []
        self._rows: dict[str, Rows] = {}
        """By each name that a step may read."""
        self._latest: Rows | None = None

    def add(self, options: Mapping[str, Any], secret_params: Sequence[str] = ()) -> None:
        keys, number = _step_keys(options), len(self.kinds)
        kind = step_class(keys.type)
        self.kinds.append(kind)
        own = {key: value for key, value in options.items() if key not in StepKeys.model_fields}
        written = Node(
            name=self._name(keys, number),
            type=keys.type,
            spec=None,
            locating=functools.partial(self._document.locating, "steps", number),
            secret_params=secret_params,
            allow_leak=keys.allow_leak or (),
        )
        inputs = self._inputs(kind, keys.input)
        if issubclass(kind, Sink) and "num_shards" not in kind.model_fields:
            inputs, unsharded = self._sharded(written, inputs, keys, own), inputs[0]
            self._add(written, kind, own, inputs, keys)
            # Below a write, "the step above" means the same rows again.
            self._latest = unsharded
            return
        self._latest = rows = self._add(written, kind, own, inputs, keys)
        if not issubclass(kind, Sink):
            parts = rows.parts if isinstance(rows, Bundle) else {}
            self._rows |= {written.name: rows, **{f"{written.name}.{n}": parts[n] for n in parts}}
            added = (node for node in self._nodes if node.label == written.name)
            self._rows |= {str(port): port for node in added for port in node.outputs if port.part}

    def nodes(self) -> list[Node]:
        nodes = without_unread(self._nodes)
        labels = {node.name: node.label for node in nodes}
        used = {labels[port.step] for node in nodes for port in node.inputs}
        for node in reversed(self._nodes):
            if not node.is_sink and node.label not in used:
                with node.locating():
                    raise ConfigError(f"the rows of '{node.label}' go nowhere. Add a write step.")
        return nodes

    def _name(self, keys: StepKeys, number: int) -> str:
        taken = {node.label for node in self._nodes}
        if keys.name in taken:
            raise ConfigError(f"another step is already called '{keys.name}'.", key="name")
        default = keys.type.rpartition(":")[2]
        return keys.name or (default if default not in taken else f"{default}_{number + 1}")

    def _inputs(self, kind: type, given: Sequence[str] | None) -> list[Rows]:
        if issubclass(kind, Source):
            if given:
                raise ConfigError("a reader takes no input.", key="input")
            return []
        if self._latest is None:
            raise ConfigError("the first step must be a reader, such as read_csv.", key="type")
        return [self._named(name, "input") for name in given] if given else [self._latest]

    def _named(self, name: str, key: str) -> Rows:
        if name not in self._rows:
            hint = suggestion(name, self._rows)
            raise ConfigError(f"no step above gives '{name}'. {hint}", key=key)
        return self._rows[name]

    def _sharded(
        self, writer: Node, inputs: list[Rows], keys: StepKeys, options: dict[str, Any]
    ) -> list[Rows]:
        """A writer's `num_shards` stands for an `assign_shards` above it."""
        if (count := options.pop("num_shards", None)) is None:
            return inputs
        node = writer.but(name=f"shards of {writer.name}", type="assign_shards")
        return [self._add(node, step_class(node.type), {"num_shards": count}, inputs, keys)]

    def _add(
        self, written: Node, kind: Any, options: dict[str, Any], inputs: list[Rows], keys: StepKeys
    ) -> Rows:
        bundle = next((rows for rows in inputs if isinstance(rows, Bundle)), None)
        specs: dict[str | None, Any] = {}
        made: list[tuple[dict[str, Any], Any]] = []
        for part in bundle.chosen(keys.only) if bundle else [None]:
            own = (
                options_for_part(kind, options, part, bundle.parts) if bundle and part else options
            )
            if own is not None:
                # Parts with equal options share a step, which is then bound only once.
                specs[part] = next((spec for other, spec in made if other == own), None)
                specs[part] = specs[part] or self._spec(kind, own, inputs, keys.input)
                made.append((own, specs[part]))
        spec = next(iter(specs.values()), None)
        named = options_meaning(spec, STEP_NAME) if isinstance(spec, Step) else {}
        consulted = [self._consulted(spec, name, key) for key, name in named.items()]
        return add_step(self._nodes, written, inputs, specs.get, keys.only, consulted)

    def _spec(
        self, kind: Any, options: dict[str, Any], inputs: list[Rows], names: Sequence[str] | None
    ) -> Any:
        try:
            spec = kind(**options)
        except ConfigError as error:
            if error.reason.startswith("unknown key. Choose"):
                error.reason += _nearest_wiring_key({str(error.key[0]): None})
            raise
        if isinstance(spec, Step) and spec.takes_any_inputs:
            return spec.wired(Wiring(len(inputs), names or list(map(str, inputs))))
        many = isinstance(spec, Step) and spec.signature().rows.other_inputs != "consulted"
        if many != (len(inputs) > 1):
            few = "should list two steps or more."
            raise ConfigError(few if many else "takes one step. Use concat for more.", key="input")
        if not isinstance(spec, Step):
            return spec
        earlier = {node.label: node.spec for node in self._nodes}
        return spec.wired(Wiring(len(inputs), names or list(map(str, inputs)), earlier))

    def _consulted(self, spec: Any, name: str, key: str) -> Port:
        rows = self._named(name, key)
        if isinstance(rows, Port):
            return rows
        is_split = any(node.name == name and isinstance(node.spec, Parts) for node in self._nodes)
        if isinstance(spec, Fit) and rows.training and not is_split:
            return rows.parts[rows.training]
        parts = ", ".join(f"{name}.{part}" for part in rows.parts)
        raise ConfigError(f"'{name}' is a split. Choose one of: {parts}.", key=key)


def _step_keys(options: Mapping[str, Any]) -> StepKeys:
    try:
        return StepKeys(**{key: options[key] for key in StepKeys.model_fields if key in options})
    except ConfigError as error:
        error.reason += _nearest_wiring_key(options)
        raise


def _nearest_wiring_key(options: Mapping[str, Any]) -> str:
    hints = (
        suggestion(key, StepKeys.model_fields) for key in options.keys() - StepKeys.model_fields
    )
    return next((f" {hint}" for hint in hints if hint.startswith("Did")), "")


def step_class(kind: str) -> Any:
    if kind in STEP_TYPES:
        return load(STEP_TYPES[kind])
    if not _CODE_REFERENCE.fullmatch(kind):
        raise ConfigError(f"unknown step type '{kind}'. {suggestion(kind, STEP_TYPES)}", key="type")
    found = load_user_code(kind, os.getcwd(), "type")
    if not (isinstance(found, type) and issubclass(found, Source | Sink | Step)):
        raise ConfigError(f"{kind} is not a subclass of recordmill.Source or Sink.", key="type")
    return found
