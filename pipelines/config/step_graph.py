"""A config's steps as nodes: their names, what each reads, and its options for each part."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

import pydantic

from recordmill.contracts import Sink, Source
from recordmill.engine.logical.parts import Bundle, Rows, add_step, without_unread
from recordmill.engine.logical.pipeline import Node, Port
from recordmill.engine.logical.plan_nodes import Fit, Parts
from recordmill.engine.logical.step import Step, Wiring, options_meaning
from recordmill.engine.user_code.captured import CODE_REFERENCE
from recordmill.engine.user_code.loading import load_user_code
from recordmill.errors import ConfigError, suggestion
from recordmill.io_connectors.registry import SINKS, SOURCES
from recordmill.lazy import load
from recordmill.options import STEP_NAME, Names
from recordmill.pipelines.config.part_options import PartKeys, options_for_part
from recordmill.transforms.registry import STEPS

STEP_TYPES = {
    **{f"read_{name}": reference for name, reference in SOURCES.items()},
    **STEPS,
    **{f"write_{name}": reference for name, reference in SINKS.items()},
}
_Aliases = Annotated[dict[str, str], pydantic.Field(min_length=1)]


class StepKeys(PartKeys):
    """The keys that every step has."""

    type: str
    """The kind of step, or `module:Class` for your own source or sink."""
    name: Annotated[str, pydantic.Field(pattern=r"^[\w-]+$")] | None = None
    """What other steps and messages call it. By default, its type."""
    input: Names | _Aliases | None = None
    """The step or steps that it reads, as `name` or `name.part`. By default, the step above. A map
    gives each another name for this step, as in `{web: parts.train}`."""
    cache: bool | None = None
    """With `--cache`: whether its result is kept. By default, those of costly steps are."""
    when: bool | float | str | list[Any] | None = None
    """A parameter, as in `${model}`. If that is empty, false or 0, the step is left out."""

    @property
    def inputs(self) -> list[tuple[str, str]]:
        """What this step calls each, and what the config does."""
        given = self.input or []
        return list(given.items()) if isinstance(given, dict) else [(name, name) for name in given]


@dataclass(frozen=True, kw_only=True)
class WrittenStep:
    """One entry of a config's `steps`, with its parameters filled in."""

    name: str
    options: Mapping[str, Any]
    locating: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext
    params: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """By option, the parameters that its value came from."""
    secret_options: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The same, for the parameters that look like secrets."""
    specs: list[tuple[dict[str, Any], Any]] | None = None
    """If graphs are to share what has been made of its options: each set, with its spec."""


def default_name(kind: str, number: int, taken: Container[str]) -> str:
    """Of the step with this index."""
    default = kind.rpartition(":")[2]
    return default if default not in taken else f"{default}_{number + 1}"


def as_written(steps: Sequence[Mapping[str, Any]]) -> list[WrittenStep]:
    """Steps that have no parameters."""
    written: dict[str, WrittenStep] = {}
    for number, options in enumerate(steps):
        name = options.get("name") or default_name(options["type"], number, written)
        written[name] = WrittenStep(name=name, options=options)
    return list(written.values())


class StepGraph:
    """Turns each step into nodes, one for each part that it reads, and wires them by name."""

    def __init__(self) -> None:
        self.kinds: list[type] = []
        self.all_nodes: list[Node] = []
        self.rows: dict[str, Rows] = {}
        """By each name that a step may read."""
        self.latest: Rows | None = None
        """What a next step would read."""

    def add(self, step: WrittenStep) -> None:
        with step.locating():
            self._add_step(step)

    def _add_step(self, step: WrittenStep) -> None:
        keys = step_keys(step.options)
        kind = step_class(keys.type)
        self.kinds.append(kind)
        own = {k: v for k, v in step.options.items() if k not in StepKeys.model_fields}
        if any(node.label == step.name for node in self.all_nodes):
            raise ConfigError(f"another step is already called '{step.name}'.", key="name")
        # A function's arguments may name a variable instead, and are checked by themselves.
        secrets = (names for key, names in step.secret_options.items() if key != "arguments")
        written = Node(
            name=step.name,
            type=keys.type,
            spec=None,
            locating=step.locating,
            secret_params=sorted(set().union(*secrets)),
            allow_leak=keys.allow_leak or (),
            cache=keys.cache,
        )
        inputs = self._inputs(kind, [name for _, name in keys.inputs])
        if issubclass(kind, Sink) and "num_shards" not in kind.model_fields:
            inputs, unsharded = self._sharded(written, inputs, keys, own), inputs[0]
            self._add(written, kind, own, inputs, keys, step.specs)
            # Below a write, "the step above" means the same rows again.
            self.latest = unsharded
            return
        self.latest = rows = self._add(written, kind, own, inputs, keys, step.specs)
        if not issubclass(kind, Sink):
            parts = rows.parts if isinstance(rows, Bundle) else {}
            self.rows |= {written.name: rows, **{f"{written.name}.{n}": parts[n] for n in parts}}
            added = (node for node in self.all_nodes if node.label == written.name)
            self.rows |= {str(port): port for node in added for port in node.outputs if port.part}

    def nodes(self) -> list[Node]:
        nodes = without_unread(self.all_nodes)
        labels = {node.name: node.label for node in nodes}
        used = {labels[port.step] for node in nodes for port in node.inputs}
        for node in reversed(self.all_nodes):
            if not node.is_sink and node.label not in used:
                with node.locating():
                    raise ConfigError(f"the rows of '{node.label}' go nowhere. Add a write step.")
        return nodes

    def _inputs(self, kind: type, given: Sequence[str] | None) -> list[Rows]:
        if issubclass(kind, Source):
            if given:
                raise ConfigError("a reader takes no input.", key="input")
            return []
        if self.latest is None:
            raise ConfigError("the first step must be a reader, such as read_csv.", key="type")
        return [self.named(name, "input") for name in given] if given else [self.latest]

    def named(self, name: str, key: str) -> Rows:
        if name not in self.rows:
            hint = suggestion(name, self.rows)
            raise ConfigError(f"no step above gives '{name}'. {hint}", key=key)
        return self.rows[name]

    def _sharded(
        self, writer: Node, inputs: list[Rows], keys: StepKeys, options: dict[str, Any]
    ) -> list[Rows]:
        """A writer's `num_shards` stands for an `assign_shards` above it."""
        if (count := options.pop("num_shards", None)) is None:
            return inputs
        node = writer.but(name=f"shards of {writer.name}", type="assign_shards")
        return [self._add(node, step_class(node.type), {"num_shards": count}, inputs, keys)]

    def _add(
        self,
        written: Node,
        kind: Any,
        options: dict[str, Any],
        inputs: list[Rows],
        keys: StepKeys,
        shared: list[tuple[dict[str, Any], Any]] | None = None,
    ) -> Rows:
        bundle = next((rows for rows in inputs if isinstance(rows, Bundle)), None)
        specs: dict[str | None, Any] = {}
        made = [] if shared is None else shared
        for part in bundle.chosen(keys.only) if bundle else [None]:
            own = (
                options_for_part(kind, options, part, bundle.parts) if bundle and part else options
            )
            if own is not None:
                # Parts with equal options share a step, which is then bound only once.
                if not any(other == own for other, _ in made):
                    made.append((own, self._spec(kind, own, inputs, [a for a, _ in keys.inputs])))
                specs[part] = next(spec for other, spec in made if other == own)
        spec = next(iter(specs.values()), None)
        named = options_meaning(spec, STEP_NAME) if isinstance(spec, Step) else {}
        consulted = [self._consulted(spec, name, key) for key, name in named.items()]
        return add_step(self.all_nodes, written, inputs, specs.get, keys.only, consulted)

    def _spec(
        self, kind: Any, options: dict[str, Any], inputs: list[Rows], names: Sequence[str]
    ) -> Any:
        try:
            spec = kind(**options)
        except ConfigError as error:
            if error.reason.startswith("unknown key. Choose"):
                error.reason += _nearest_wiring_key({str(error.key[0]): None})
            raise
        if isinstance(spec, Step) and spec.takes_inputs == "any":
            return spec.wired(Wiring(len(inputs), names or list(map(str, inputs))))
        many = isinstance(spec, Step) and spec.signature().rows.other_inputs != "consulted"
        if many != (len(inputs) > 1):
            few = "should list two steps or more."
            raise ConfigError(few if many else "takes one step. Use concat for more.", key="input")
        if not isinstance(spec, Step):
            return spec
        earlier = {node.label: node.spec for node in self.all_nodes}
        return spec.wired(Wiring(len(inputs), names or list(map(str, inputs)), earlier))

    def _consulted(self, spec: Any, name: str, key: str) -> Port:
        rows = self.named(name, key)
        if isinstance(rows, Port):
            return rows
        is_split = any(
            node.name == name and isinstance(node.spec, Parts) for node in self.all_nodes
        )
        if isinstance(spec, Fit) and rows.training and not is_split:
            return rows.parts[rows.training]
        parts = ", ".join(f"{name}.{part}" for part in rows.parts)
        raise ConfigError(f"'{name}' is a split. Choose one of: {parts}.", key=key)


def step_keys(options: Mapping[str, Any]) -> StepKeys:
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
    if not CODE_REFERENCE.fullmatch(kind):
        hint = suggestion(kind, [*STEP_TYPES, "include"])
        raise ConfigError(f"unknown step type '{kind}'. {hint}", key="type")
    found = load_user_code(kind, os.getcwd(), "type")
    if not (isinstance(found, type) and issubclass(found, Source | Sink | Step)):
        raise ConfigError(f"{kind} is not a subclass of recordmill.Source or Sink.", key="type")
    return found
