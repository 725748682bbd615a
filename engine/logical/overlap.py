"""Whether the rows at one place of a plan are also among those at another."""

from __future__ import annotations

import itertools
from typing import Literal

from recordmill.engine.logical.plan import Plan, Port

Overlap = Literal["none", "all", "by id", "unknown"]
_Route = tuple[Port, ...]


def overlap(plan: Plan, rows: Port, others: Port) -> Overlap:
    """Which `rows` are among the `others`. With `all` and `by id`, a row has one id in both."""
    routes, other_routes = _routes(plan, rows), _routes(plan, others)
    if all(_are_apart(plan, *pair) for pair in itertools.product(routes, other_routes)):
        return "none"
    # Going up from each, as far as ids stay the same.
    own, theirs = _same_ids(plan, rows), _same_ids(plan, others)
    if theirs[0] in own:
        return "all"
    return "by id" if set(own) & set(theirs) else "unknown"


def _routes(plan: Plan, port: Port) -> list[_Route]:
    """Each way on which rows get from a source to the port."""
    node = plan.node(port.step)
    is_union = node.is_step and node.spec._many_inputs and node.spec._row_by_row
    inputs = node.inputs if is_union else node.inputs[:1]
    return [(*route, port) for one in inputs for route in _routes(plan, one)] or [(port,)]


def _are_apart(plan: Plan, one: _Route, other: _Route) -> bool:
    if one[0] != other[0]:
        are_alike = plan.identities[one[0]] == plan.identities[other[0]]
        return not are_alike and _files(plan, one[0]).isdisjoint(_files(plan, other[0]))
    for port, other_port in zip(one, other, strict=False):
        if port != other_port:
            return port.step == other_port.step
    return False


def _files(plan: Plan, port: Port) -> set[str]:
    source = plan.sources.get(port.step)
    return {split.file for split in source.splits if split.file} if source else set()


def _same_ids(plan: Plan, port: Port) -> list[str]:
    node = plan.node(port.step)
    passes_on = node.is_step and node.inputs and node.spec._keeps_ids
    return [plan.identities[port], *(_same_ids(plan, node.inputs[0]) if passes_on else ())]
