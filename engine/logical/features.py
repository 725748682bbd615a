"""Which written columns still have the meaning that a source or a step gave them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from recordmill.engine.logical.bound_step import ColumnRef
from recordmill.engine.logical.pipeline import Port
from recordmill.engine.logical.plan import LogicalNode, LogicalPlan
from recordmill.io_connectors.datasets import features


class Fitted(NamedTuple):
    """A feature that is known once a step has been fitted."""

    step: str
    load: Callable[[str], Any]
    """Gives it, or None, from the path of the fitted file."""


def features_at(plan: LogicalPlan, port: Port) -> dict[str, Any]:
    """By column, a feature or a `Fitted`."""

    @functools.cache
    def at(port: Port) -> dict[str, Any]:
        node = plan.node(port.step)
        if not node.is_step:
            return dict(node.scan.plan.features) if node.is_source else {}
        given = list(map(at, node.inputs))
        made = {n: Fitted(node.name, c.feature) for n, c in node.bound.columns.items() if c.feature}
        names = node.schemas[port.part].names if any(given) else []
        return {n: one for n in names if (one := _passed_on(node, port, n, given))} | made

    # In order, so that a long chain of steps does not nest the calls.
    for node in plan.nodes:
        for own in node.inputs:
            at(own)
    return at(port)


def _passed_on(node: LogicalNode, port: Port, name: str, given: Sequence[dict[str, Any]]) -> Any:
    if (column := node.bound.columns.get(name)) is None:
        count = len(node.own_inputs) if node.rows.other_inputs == "merged" else 1
        sources = [ColumnRef(n, name) for n in range(count) if name in node.input_schemas[n].names]
    else:
        sources = list(column.sources) if column.kind == "copied" else []
    kind = node.schemas[port.part].field(name).type
    if not sources or any(node.input_schemas[n].field(own).type != kind for n, own in sources):
        return None
    return features.common([given[n].get(own) for n, own in sources])
