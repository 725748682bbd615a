"""Rows are repartitioned, or spilled, wherever an operator's needs are not yet met."""

from __future__ import annotations

from recordmill.engine.physical.operators import MapPartitions, Repartition, Spill
from recordmill.engine.physical.plan import PhysicalNode, PhysicalPlan, rewrite


def insert_exchanges(plan: PhysicalPlan) -> PhysicalPlan:
    return plan.but(roots=rewrite(plan.roots, _with_needs_met))


def _with_needs_met(_: PhysicalNode, new: PhysicalNode) -> PhysicalNode:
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


def _materialized(node: PhysicalNode, label: str) -> PhysicalNode:
    if node.properties.materialized:
        return node
    return node.then("spilled", Spill()).but(label=label)
