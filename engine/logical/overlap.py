"""Whether the rows at one port of a plan are also among those at another."""

from __future__ import annotations

from typing import Literal

from recordmill.engine.logical.leaks.analysis import Analysis
from recordmill.engine.logical.pipeline import Port
from recordmill.engine.logical.plan import LogicalPlan

Overlap = Literal["none", "all", "by id", "unknown"]


def overlap(analysis: Analysis, rows: Port, others: Port) -> Overlap:
    """Which `rows` are among the `others`. With `all` and `by id`, a row has one id in both."""
    plan, facts = analysis.plan, analysis.facts
    if not analysis.may_share_rows(facts[rows].routes, facts[others].routes):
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
