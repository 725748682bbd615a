"""Moving each step that asks for a share of the input up the graph, before sources are planned."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from recordmill.engine.logical.pipeline import Node, Port, above
from recordmill.engine.logical.plan_nodes import InputShare, RowShare, ShardAssignment
from recordmill.errors import ConfigError, ShardingNotFoundError


def place_shares(given: Sequence[Node]) -> list[Node]:
    """The graph without those steps: its sources are shared by file, or rows by position."""
    nodes = list(given)
    groups: dict[tuple[int, int, str], list[Node]] = {}
    for node in nodes:
        if share := _share_of(node):
            groups.setdefault((share.num_workers, share.index, share.policy), []).append(node)
    for (_, _, policy), group in groups.items():
        names = [node.name for node in group]
        with group[0].locating():
            if policy != "off":
                nodes = _place([node for node in nodes if node.name in names], nodes)
        for name in names:
            nodes = _without(name, nodes)
    return nodes


def _share_of(node: Node) -> InputShare | None:
    return node.spec if isinstance(node.spec, InputShare) else None


def _place(group: list[Node], nodes: list[Node]) -> list[Node]:
    """Places equal steps together: they may share a source, which must be divided only once."""
    first, share = group[0], group[0].spec
    upstream = above(group, nodes)
    for node in upstream:
        if (other := _share_of(node)) and other.policy != "off":
            raise ConfigError(f"its input is already shared out by step '{node.name}'.")
    which = f"{share.index} of {share.num_workers}"
    if share.policy == "hint":
        note = f"{first.name}: policy hint, rows {which}"
        hints = _hints(group, upstream, nodes)
        return [n.but(spec=share.by_position(), note=note) if n in hints else n for n in nodes]
    sources = [node for node in upstream if node.is_source]
    obstacle = blocked = next(_obstacles(group, upstream, nodes), None)
    if share.policy != "data" and not blocked:
        shared = {}
        for node in sources:
            try:
                source = node.spec.share(share.index, share.num_workers)
            except ShardingNotFoundError as cause:
                obstacle = f"step '{node.name}' cannot be divided: {cause.reason}"
                break
            note = f"{first.name} moved here: policy file, files {which}"
            by = (first.name or first.type) if share.num_workers > 1 else ""
            shared[node.name] = node.but(spec=source, note=note, shared_by=by)
        else:
            return [shared.get(node.name, node) for node in nodes]
    if share.policy == "file":
        reason = f"cannot share by file, because {obstacle}. Use policy 'data' or 'auto'."
        raise ShardingNotFoundError(reason, key="policy")
    note = f"policy data, rows {which}" + (f", because {obstacle}" if obstacle else "")
    if blocked:
        for node in group:
            by_position = node.but(spec=share.by_position(), note=note)
            nodes = _insert_above(_highest_position(node, nodes), by_position, nodes)
        return nodes
    for source in sources:
        nodes = _insert_below(source, first.but(spec=share.by_position(), note=note), nodes)
    return nodes


def _hints(group: list[Node], upstream: list[Node], nodes: list[Node]) -> list[Node]:
    hints = [node for node in upstream if isinstance(node.spec, RowShare)]
    bypassed = any(node.is_source for node in above(group, nodes, stop=hints))
    if not hints or bypassed or set(above(hints, nodes)) & set(hints):
        raise ShardingNotFoundError(
            "policy 'hint' needs exactly one shard_hint step on every way to it.", key="policy"
        )
    return hints


def _obstacles(group: list[Node], upstream: list[Node], nodes: list[Node]) -> Iterator[str]:
    inside = {node.name for node in [*group, *upstream]}
    for node in reversed(upstream):
        if node.is_step and not node.is_row_wise:
            yield f"step '{node.name}' ({node.type}) is in the way: it needs all the rows"
        for other in nodes:
            if other.name not in inside and any(port.step == node.name for port in other.inputs):
                yield f"step '{node.name}' is in the way: it also feeds '{other.name}'"


def _highest_position(node: Node, nodes: list[Node]) -> Node:
    """Above a step that assigns shards and directly precedes it, so that they stay as asked."""
    before = next(other for other in nodes if other.name == node.inputs[0].step)
    readers = [other for other in nodes if Port(before.name) in other.inputs]
    return before if isinstance(before.spec, ShardAssignment) and len(readers) == 1 else node


def _insert_above(below: Node, new: Node, nodes: list[Node]) -> list[Node]:
    position = [node.name for node in nodes].index(below.name)
    new = new.but(name=f"{new.name} before {below.name}", inputs=nodes[position].inputs)
    return [
        *nodes[:position],
        new,
        nodes[position].but(inputs=(Port(new.name),)),
        *nodes[position + 1 :],
    ]


def _insert_below(source: Node, new: Node, nodes: list[Node]) -> list[Node]:
    port = Port(source.name)
    new = new.but(name=f"{new.name} after {source.name}", inputs=(port,))
    position = [node.name for node in nodes].index(source.name) + 1
    return [*nodes[:position], new, *_rewired(nodes[position:], port, Port(new.name))]


def _without(name: str, nodes: list[Node]) -> list[Node]:
    (gone,) = (node for node in nodes if node.name == name)
    return _rewired([node for node in nodes if node is not gone], Port(name), gone.inputs[0])


def _rewired(nodes: list[Node], old: Port, new: Port) -> list[Node]:
    return [
        node.but(inputs=tuple(new if port == old else port for port in node.inputs))
        for node in nodes
    ]
