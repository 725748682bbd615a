"""Moving `auto_shard` steps up the graph, before any source is planned."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from recordmill.errors import ConfigError, ShardingNotFoundError
from recordmill.pipelines.config.loading import Node, Port
from recordmill.transforms.sharding.auto_shard import AutoShard, ShardHint


def place_auto_shards(nodes: list[Node]) -> list[Node]:
    """The graph without `auto_shard`: its sources are shared by file, or rows by position."""
    groups: dict[tuple[int, int, str], list[Node]] = {}
    for node in nodes:
        if isinstance(node.spec, AutoShard):
            groups.setdefault(
                (node.spec.num_workers, node.spec.index, node.spec.policy), []
            ).append(node)
    for (_, _, policy), group in groups.items():
        names = {node.name for node in group}
        with group[0].locating():
            if policy != "off":
                nodes = _place([node for node in nodes if node.name in names], nodes)
        for name in names:
            nodes = _without(name, nodes)
    return nodes


def _place(group: list[Node], nodes: list[Node]) -> list[Node]:
    """Places equal steps together: they may share a source, which must be divided only once."""
    first, spec = group[0], group[0].spec
    upstream = [node for node in nodes if node.name in _above(group, nodes)]
    for node in upstream:
        if isinstance(node.spec, AutoShard) and node.spec.policy != "off":
            raise ConfigError(f"its input is already shared out by step '{node.name}'.")
    by_position = ShardHint(num_workers=spec.num_workers, index=spec.index)
    share = f"{spec.index} of {spec.num_workers}"
    if spec.policy == "hint":
        hints = [node for node in upstream if node.type == "shard_hint"]
        if (
            not hints
            or _bypasses(group, hints, nodes)
            or _above(hints, nodes) & {n.name for n in hints}
        ):
            raise ShardingNotFoundError(
                "policy 'hint' needs exactly one shard_hint step on every way to it.", key="policy"
            )
        note = f"{first.name}: policy hint, rows {share}"
        placed = {n.name: dataclasses.replace(n, spec=by_position, note=note) for n in hints}
        return [placed.get(node.name, node) for node in nodes]
    sources = [node for node in upstream if node.is_source]
    obstacle = blocked = next(_obstacles(group, upstream, nodes), None)
    if spec.policy != "data" and not blocked:
        shared = {}
        for node in sources:
            try:
                source = node.spec.share(spec.index, spec.num_workers)
            except ShardingNotFoundError as cause:
                obstacle = f"step '{node.name}' cannot be divided: {cause.reason}"
                break
            note = f"{first.name} moved here: policy file, files {share}"
            shared[node.name] = dataclasses.replace(node, spec=source, note=note)
        else:
            return [shared.get(node.name, node) for node in nodes]
    if spec.policy == "file":
        reason = f"cannot share by file, because {obstacle}. Use policy 'data' or 'auto'."
        raise ShardingNotFoundError(reason, key="policy")
    note = f"policy data, rows {share}" + (f", because {obstacle}" if obstacle else "")
    if blocked:
        for node in group:
            nodes = _insert_above(_highest_place(node, nodes), node, by_position, note, nodes)
        return nodes
    for source in sources:
        nodes = _insert_below(source, first, by_position, note, nodes)
    return nodes


def _above(start: list[Node], nodes: list[Node], stop: frozenset[str] = frozenset()) -> set[str]:
    found = {port.step for node in start for port in node.inputs}
    for node in reversed(nodes):
        if node.name in found and node.name not in stop:
            found |= {port.step for port in node.inputs}
    return found


def _bypasses(group: list[Node], hints: list[Node], nodes: list[Node]) -> bool:
    reached = _above(group, nodes, frozenset(node.name for node in hints))
    return any(node.is_source and node.name in reached for node in nodes)


def _obstacles(group: list[Node], upstream: list[Node], nodes: list[Node]) -> Iterator[str]:
    inside = {node.name for node in [*group, *upstream]}
    for node in reversed(upstream):
        if not node.is_source and not node.spec._row_by_row:
            yield f"step '{node.name}' ({node.type}) is in the way: it needs all the rows"
        for other in nodes:
            if other.name not in inside and any(port.step == node.name for port in other.inputs):
                yield f"step '{node.name}' is in the way: it also feeds '{other.name}'"


def _highest_place(node: Node, nodes: list[Node]) -> Node:
    """Above an `assign_shards` that directly precedes it, so that the shards stay as asked."""
    above = next(other for other in nodes if other.name == node.inputs[0].step)
    readers = [other for other in nodes if Port(above.name) in other.inputs]
    return above if above.type == "assign_shards" and len(readers) == 1 else node


def _insert_above(
    below: Node, origin: Node, spec: ShardHint, note: str, nodes: list[Node]
) -> list[Node]:
    name = f"{origin.name} before {below.name}"
    new = dataclasses.replace(origin, name=name, spec=spec, inputs=below.inputs, note=note)
    place = [node.name for node in nodes].index(below.name)
    rewired = dataclasses.replace(nodes[place], inputs=(Port(name),))
    return [*nodes[:place], new, rewired, *nodes[place + 1 :]]


def _insert_below(
    above: Node, origin: Node, spec: ShardHint, note: str, nodes: list[Node]
) -> list[Node]:
    name, port = f"{origin.name} after {above.name}", Port(above.name)
    new = dataclasses.replace(origin, name=name, spec=spec, inputs=(port,), note=note)
    place = [node.name for node in nodes].index(above.name) + 1
    return [*nodes[:place], new, *_rewired(nodes[place:], port, Port(name))]


def _without(name: str, nodes: list[Node]) -> list[Node]:
    (gone,) = (node for node in nodes if node.name == name)
    return _rewired([node for node in nodes if node is not gone], Port(name), gone.inputs[0])


def _rewired(nodes: list[Node], old: Port, new: Port) -> list[Node]:
    return [
        dataclasses.replace(
            node, inputs=tuple(new if port == old else port for port in node.inputs)
        )
        for node in nodes
    ]
