"""Rows are repartitioned, or spilled, wherever an operator's needs are not yet met."""

from __future__ import annotations

from recordmill.engine.operators import MapPartitions, Repartition, Spill
from recordmill.engine.plan import Plan
from recordmill.engine.relation import Relation, rewrite


def insert_exchanges(plan: Plan) -> Plan:
    return plan.but(roots=rewrite(plan.roots, _with_needs_met))


def _with_needs_met(_: Relation, new: Relation) -> Relation:
    operator = new.operator
    if isinstance(operator, Repartition) and operator.to.needs_rest:
        streamed = operator.to.streamed_inputs
        resting = (_at_rest(one, new.label) for one in new.inputs[streamed:])
        return new.but(inputs=(*new.inputs[:streamed], *resting))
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
        sides = (_at_rest(sides[0], new.label),)
    return new.but(inputs=(*sides, *awaited))


def _at_rest(relation: Relation, label: str) -> Relation:
    if relation.properties.at_rest:
        return relation
    return relation.then("spilled", Spill()).but(label=label)
