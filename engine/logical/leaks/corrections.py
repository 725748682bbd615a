"""Where one result is plainly right, the planner gives it, and refuses nothing."""

from __future__ import annotations

import math

from recordmill.engine.compute.fields import columns_of, match_fields
from recordmill.engine.logical.bound_step import Span
from recordmill.engine.logical.leaks.analysis import Analysis
from recordmill.engine.logical.leaks.origins import span_to_wait
from recordmill.engine.logical.leaks.refusals import Leak, listed
from recordmill.engine.logical.pipeline import Node, Pipeline, Port
from recordmill.engine.logical.plan import LogicalNode
from recordmill.engine.logical.plan_nodes import LooksBack


def corrected(analysis: Analysis) -> Pipeline | None:
    """None if the pipeline is right as it is."""
    plan, nodes = analysis.plan, []
    for node in plan.pipeline.nodes:
        ways = (_with_delays, _with_embargo, _with_other_parts, _by_source_row)
        for correct in ways if node.is_step else ():
            node = correct(analysis, plan.node(node.name), node)
        nodes.append(node)
    return plan.pipeline.but(nodes=nodes) if nodes != list(plan.pipeline.nodes) else None


def _with_delays(analysis: Analysis, bound: LogicalNode, node: Node) -> Node:
    """A history waits until the values that it takes are known."""
    if not isinstance(node.spec, LooksBack):
        return node
    given = [analysis.facts[port] for port in node.inputs]
    delays: dict[str, Span] = {}
    for name, column in bound.bound.columns.items():
        wait = span_to_wait(column, given)
        if column.match and column.match.delay is None and 0 < wait.length < math.inf:
            delays |= {name: wait} if wait.has_unit == column.match.ahead.has_unit else {}
    return node.but(spec=node.spec.delayed(delays), is_corrected=True) if delays else node


def _with_embargo(analysis: Analysis, _: LogicalNode, node: Node) -> Node:
    """A split by time drops the rows whose labels are decided during the next part."""
    split = analysis.splits.get(node.name)
    if not (split and split.division.wants_embargo):
        return node
    spans = [split.given.ahead, *(origin.ahead for origin in split.given.columns.values())]
    for below in analysis.plan.steps:
        if below.inputs and split.parts_in(analysis.facts[below.inputs[0]].routes):
            matches = (column.match for column in below.bound.columns.values())
            spans += [match.ahead for match in matches if match and match.input]
    has_unit = split.division.embargo.has_unit
    if fitting := [s for s in spans if s.has_unit == has_unit and 0 < s.length < math.inf]:
        return node.but(spec=node.spec.embargoed(max(fitting)), is_corrected=True)
    return node


def _with_other_parts(analysis: Analysis, bound: LogicalNode, node: Node) -> Node:
    """A step that draws what a key has never had must know what it has in the other parts."""
    rows = node.rows
    if node.parts_seen or not (rows.sees_all_parts and rows.is_random and rows.key):
        return node
    given, others = analysis.facts[node.inputs[0]], []
    key = columns_of(match_fields(bound.input_schemas[0], rows.key, "key"))
    for split in analysis.splits_above(given):
        parts = split.parts_in(given.routes)
        is_by_key = split.key and not split.division.takes_last
        owners = [given.columns[name] for name in key]
        if not split.training or (is_by_key and all(one.follows_from(owners) for one in split.key)):
            continue
        if changed := [
            name
            for name in bound.bound.reads_of(0)
            if name not in split.given.columns
            or not given.columns[name].is_like(split.given.columns[name])
        ]:
            label = split.node.label
            reason = (
                f"'{node.label}' must not draw what a key has in another part of '{label}', but "
                f"only this part's {listed(changed)} has been made in this way. Move it, and the "
                f"steps that make that, into one chain below '{label}', and set `only` on it."
            )
            Leak("parts_differ", bound, reason, [split.node]).refuse()
            continue
        others += [port for port in split.node.outputs if port.part not in parts]
    if not others:
        return node
    seen: list[Port] = [*others, node.inputs[0]]
    return node.but(inputs=(*node.inputs, *seen), parts_seen=len(seen), is_corrected=True)


def _by_source_row(analysis: Analysis, _: LogicalNode, node: Node) -> Node:
    """The physical plan keeps such rows together. This makes outputs that parted them stale."""
    has_copies = node.rows.draws_by_source_row and analysis.facts[node.inputs[0]].multiplied_by
    return node.but(is_corrected=True) if has_copies else node
