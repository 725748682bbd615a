"""Whether the rows at one port of a plan are also among those at another."""

from __future__ import annotations

import itertools
from typing import Literal

from recordmill.engine.logical.pipeline import Port
from recordmill.engine.logical.plan import LogicalPlan

Overlap = Literal["none", "all", "by id", "unknown"]
_Route = tuple[Port, ...]


def overlap(plan: LogicalPlan, rows: Port, others: Port) -> Overlap:
    """Which `rows` are among the `others`. With `all` and `by id`, a row has one id in both."""
    pairs = itertools.product(_routes(plan, rows), _routes(plan, others))
    if all(_are_apart(plan, *pair) for pair in pairs):
        return "none"
    ours, theirs = (list(map(plan.fingerprint, same_ids(plan, port))) for port in (rows, others))
    if theirs[0] in ours:
        return "all"
    return "by id" if set(ours) & set(theirs) else "unknown"


def same_ids(plan: LogicalPlan, port: Port) -> list[Port]:
    """The port, and those above it for as long as rows keep their ids."""
    ports = [port]
    while (node := plan.node(ports[-1].step)).rows.ids == "kept":
        ports.append(node.inputs[0])
    return ports


def _routes(plan: LogicalPlan, port: Port) -> list[_Route]:
    """Each way on which rows get from a source to the port."""
    node = plan.node(port.step)
    inputs = node.inputs if node.rows.other_inputs == "merged" else node.inputs[:1]
    return [(*route, port) for input in inputs for route in _routes(plan, input)] or [(port,)]


def _are_apart(plan: LogicalPlan, route: _Route, other: _Route) -> bool:
    if route[0] != other[0]:
        are_alike = plan.fingerprint(route[0]) == plan.fingerprint(other[0])
        return not are_alike and _files(plan, route[0]).isdisjoint(_files(plan, other[0]))
    for port, other_port in zip(route, other, strict=False):
        if port != other_port:
            return port.step == other_port.step
    return False


def _files(plan: LogicalPlan, port: Port) -> set[str]:
    node = plan.node(port.step)
    return (
        {split.file for split in node.scan.plan.splits if split.file} if node.is_source else set()
    )
