"""The parts of a split travel together: a step that reads them all becomes a node for each."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from recordmill.engine.logical.pipeline import Node, Port
from recordmill.engine.logical.plan_nodes import Fit, Parts
from recordmill.errors import ConfigError, suggestion


@dataclass(frozen=True)
class Bundle:
    """Where the rows of each part have got to."""

    parts: Mapping[str, Port]
    training: str | None
    """None if the split only routes rows."""

    @classmethod
    def of(cls, parts: Mapping[str, Port], nodes: Sequence[Node]) -> Bundle:
        """Its training part is the one that has been so at every split above."""
        by_name = {node.name: node for node in nodes}

        def is_training(port: Port) -> bool:
            found = False
            while (node := by_name[port.step]).inputs:
                if isinstance(node.spec, Parts) and node.spec.training:
                    if port.part != node.spec.training:
                        return False
                    found = True
                port = node.inputs[0]
            return found

        return cls(parts, next((name for name, port in parts.items() if is_training(port)), None))

    def __str__(self) -> str:
        """The name of the step that its first part comes from."""
        return next(iter(self.parts.values())).step.partition(".")[0]

    @property
    def held_out_first(self) -> tuple[Port, ...]:
        """In this order, a duplicate across parts leaves the training part."""
        if self.training is None:
            return tuple(self.parts.values())
        held_out = [port for name, port in self.parts.items() if name != self.training]
        return (*held_out[::-1], self.parts[self.training])

    def chosen(self, only: Sequence[str] | None) -> list[str]:
        for name in only or ():
            if name not in self.parts:
                hint = suggestion(name, self.parts)
                raise ConfigError(f"there is no part '{name}'. {hint}", key="only")
        return [name for name in self.parts if name in (only or self.parts)]


Rows = Port | Bundle


def add_step(
    nodes: list[Node],
    written: Node,
    inputs: Sequence[Rows],
    spec_for: Callable[[str | None], Any],
    only: Sequence[str] | None = None,
    consulted: Sequence[Port] = (),
) -> Rows:
    """Appends the nodes of one step as its author wrote it, and gives the rows below it.

    `spec_for(part)` gives its options for a part, or None if that part passes by. Below a writer
    are the rows that it has read.
    """
    bundle = next((rows for rows in inputs if isinstance(rows, Bundle)), None)
    if bundle is None:
        if only:
            reason = "needs a whole split as the step's input, and this one has no parts."
            raise ConfigError(reason, key="only")
        ports = [rows for rows in inputs if isinstance(rows, Port)]
        node = written.but(spec=spec_for(None), inputs=(*ports, *consulted))
        nodes.append(_fitted(node, ports[0]) if _lacks_rows(node) else node)
        return _below(nodes[-1], nodes)
    chosen, below = bundle.chosen(only), dict(bundle.parts)
    specs = {part: spec for part in chosen if (spec := spec_for(part)) is not None}
    for part, spec in specs.items():
        ports = [_part(rows, part) for rows in inputs]
        name = written.name if isinstance(spec, Parts) else f"{written.name}.{part}"
        node = written.but(name=name, spec=spec, inputs=(*ports, *consulted), written=written.name)
        node = node.but(only=only or ())
        _require_apart(node, inputs, list(specs))
        if _lacks_rows(node):
            node = _fitted(node, _to_fit_on(bundle, spec, written, nodes))
        if node.is_step and node.rows.sees_all_parts:
            seen = bundle.held_out_first
            node = node.but(inputs=(*node.inputs, *seen), parts_seen=len(seen))
        nodes.append(node)
        rows = _below(node, nodes)
        if isinstance(rows, Bundle):
            return _nested(bundle, part, rows, nodes)
        below[part] = rows
    return dataclasses.replace(bundle, parts=below)


def without_unread(nodes: Sequence[Node]) -> list[Node]:
    """Less the nodes that a step has for parts which go nowhere."""
    kept: list[Node] = []
    read: set[str] = set()
    for node in reversed(nodes):
        if node.is_sink or node.name in read or not node.written:
            kept.append(node)
            read.update(port.step for port in node.inputs)
    return kept[::-1]


def _part(rows: Rows, part: str) -> Port:
    if isinstance(rows, Port):
        return rows
    if part not in rows.parts:
        reason = f"one of them has no part '{part}'. Name its parts alike, or choose with `only`."
        raise ConfigError(reason, key="input")
    return rows.parts[part]


def _below(node: Node, nodes: Sequence[Node]) -> Rows:
    if node.is_sink:
        return node.inputs[0]
    ports = {port.part: port for port in node.outputs if port.part not in node.signature.sinks}
    return ports[""] if "" in ports else Bundle.of(ports, nodes)


def _require_apart(node: Node, inputs: Sequence[Rows], parts: Sequence[str]) -> None:
    if len(parts) < 2:
        return
    if isinstance(node.spec, Parts):
        reason = f"a split divides one part. Say which, as in `only: {parts[0]}`."
        raise ConfigError(reason, key="input")
    whole = next((rows for rows in inputs if isinstance(rows, Port)), None)
    if whole and node.rows.other_inputs in ("merged", "paired"):
        raise ConfigError(
            f"every part would get the rows of '{whole}', held-out parts too. Say which part is "
            f"to get them, as in `only: {parts[0]}`, or split below this step.",
            key="input",
        )


def _lacks_rows(node: Node) -> bool:
    return isinstance(node.spec, Fit) and node.spec.lacks_rows and len(node.inputs) == 1


def _fitted(node: Node, rows: Port) -> Node:
    return node.but(spec=node.spec.fitting(), inputs=(*node.inputs, rows), fits_by_default=True)


def _to_fit_on(bundle: Bundle, spec: Fit, written: Node, nodes: list[Node]) -> Port:
    if bundle.training:
        return bundle.parts[bundle.training]
    # Rows that are only routed are all there is to learn from.
    name, inputs = f"rows of {written.name}", tuple(bundle.parts.values())
    if all(node.name != name for node in nodes):
        nodes.append(written.but(name=name, type="concat", spec=spec.union(), inputs=inputs))
    return Port(name)


def _nested(bundle: Bundle, divided: str, inner: Bundle, nodes: Sequence[Node]) -> Bundle:
    others = {name: port for name, port in bundle.parts.items() if name != divided}
    if twice := others.keys() & inner.parts.keys():
        raise ConfigError(f"the split above already has a part '{min(twice)}'. Rename this one.")
    return Bundle.of({**inner.parts, **others}, nodes)
