"""Rows are repartitioned, or spilled, wherever an operator's needs are not yet met."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from recordmill import resources
from recordmill.engine.physical.operators import MapPartitions, Repartition, Spill
from recordmill.engine.physical.plan import PhysicalNode, PhysicalPlan, rewrite
from recordmill.engine.physical.rules.demands import partitioning_asked
from recordmill.engine.shuffle.range_partitioning import RangePartitioning


def insert_exchanges(plan: PhysicalPlan) -> PhysicalPlan:
    return plan.but(roots=rewrite(plan.roots, _with_needs_met))


def _with_needs_met(_: PhysicalNode, new: PhysicalNode) -> PhysicalNode:
    new = _with_narrow_sample(new)
    operator = new.operator
    if isinstance(operator, Repartition) and operator.to.needs_materialized:
        streamed = operator.to.streamed_inputs
        materialized = (_materialized(input, new.label) for input in new.inputs[streamed:])
        return new.but(inputs=(*new.inputs[:streamed], *materialized))
    if not isinstance(operator, MapPartitions):
        return new
    sides, awaited = new.inputs[: operator.sides], new.inputs[operator.sides :]
    if operator.needs and (len(sides) > 1 or sides[0].properties.partitioning != operator.needs):
        moved = sides[0].but(
            name=f"{new.name} needs",
            label=new.label,
            operator=Repartition(operator.needs),
            inputs=sides,
        )
        sides = (_with_needs_met(moved, moved),)
    if operator.order and len(sides[0].inputs) < 2:
        # Sorting goes by measured sizes, and may read a partition more than once.
        sides = (_materialized(sides[0], new.label),)
    return new.but(inputs=(*sides, *awaited))


def _with_narrow_sample(node: PhysicalNode) -> PhysicalNode:
    to: Any = partitioning_asked(node)
    is_sort = isinstance(node.operator, Repartition) and isinstance(to, RangePartitioning)
    if is_sort and node.inputs[0].properties.columnar and node.size >= resources.sizes().cell:
        return node.with_options(to=replace(to, sampled_columns=tuple(to.order.columns)))
    return node


def _materialized(node: PhysicalNode, label: str) -> PhysicalNode:
    if node.properties.materialized:
        return node
    return node.then("spilled", Spill()).but(label=label)
