"""A step is fitted on its `fit_on` rows as they reach it, and no lower than that takes."""

from __future__ import annotations

import graphlib
from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa

from recordmill.engine.compute.hashing import digest
from recordmill.engine.logical.bound_step import BoundStep
from recordmill.engine.logical.pipeline import Node, Port
from recordmill.engine.logical.plan import LogicalNode
from recordmill.engine.logical.plan_nodes import Fit, Parts, RowShare


def lower_fits(given: Sequence[Node]) -> list[Node]:
    """Before binding: each fit learns from those rows at the input of the step that they reach.

    Steps that make one fit keep sharing it, as where each part has a chain of its own.
    """
    fits = [
        node
        for node in given
        if isinstance(node.spec, Fit) and len(node.inputs) == 2 and not node.fit_on
    ]
    if not (named := [node for node in fits if not node.fits_by_default]):
        return list(given)
    nodes = {node.name: node for node in given}
    groups: dict[tuple[str, Port], list[Node]] = {}
    for node in named:
        groups.setdefault((digest(node.spec.recipe), node.inputs[1]), []).append(node)
    for (_, rows), group in groups.items():
        reached = {node.inputs[0] for node in group if rows in _way_up(node.inputs[0], nodes)}
        # Where they reach it on several ways, no one way is theirs.
        target = reached.pop() if len(reached) == 1 else rows
        for node in group:
            if Port(node.name) not in _way_up(target, nodes):
                nodes[node.name] = node.but(inputs=(node.inputs[0], target), fit_on=rows)
    try:
        return _in_order(nodes)
    except graphlib.CycleError:
        return list(given)


def with_learnt_columns(node: Node, above: Mapping[str, LogicalNode]) -> Node:
    """Where a step on the way has dropped a column that it learns from, it learns above that."""
    given, port = node.inputs

    def schema(port: Port) -> pa.Schema:
        return above[port.step].schemas[port.part]

    while port != node.fit_on and not node.spec.can_learn_from(schema(given), schema(port)):
        port = above[port.step].inputs[0]
    return node.but(inputs=(given, port))


def raised_fit(node: Node, bound: BoundStep, above: Mapping[str, LogicalNode]) -> Port:
    """The highest place with the same values to learn from. Fits there share a pass and a spill."""
    port, learnt = node.inputs[1], bound.reads_of(1).keys()
    while port != node.fit_on and (step := above[port.step]).is_step:
        rows = step.rows
        is_alike = (rows.ids, rows.count) == ("kept", "same") and not learnt & step.bound.columns
        if not is_alike or (node.fit_on is None and rows.depends_on != "row"):
            break
        port = step.inputs[0]
    return port


def _way_up(port: Port, nodes: Mapping[str, Node]) -> Iterator[Port]:
    """The port, and those above it whose rows are not yet divided, merged or regrouped."""
    yield port
    while (node := nodes[port.step]).is_step:
        rows = node.rows
        regroups = rows.ids == "by key" or (rows.ids == "new" and rows.depends_on != "row")
        if regroups or rows.other_inputs == "merged" or isinstance(node.spec, _DIVIDERS):
            return
        port = node.inputs[0]
        yield port


_DIVIDERS = (Parts, RowShare)


def _in_order(nodes: Mapping[str, Node]) -> list[Node]:
    """As they were, but for those that must now come before a reader. Writers keep their order."""
    graph = {name: [port.step for port in node.inputs] for name, node in nodes.items()}
    graphlib.TopologicalSorter(graph).prepare()
    placed: dict[str, Node] = {}

    def place(name: str) -> None:
        if name not in placed:
            for other in graph[name]:
                place(other)
            placed[name] = nodes[name]

    for name in nodes:
        place(name)
    return list(placed.values())
