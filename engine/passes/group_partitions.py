"""A sink that writes partitions gets each one's rows together, so it needs one file at a time."""

from __future__ import annotations

from recordmill.engine.exchange.by_range import ByRange
from recordmill.engine.operators import Deliver, Repartition, Spill
from recordmill.engine.plan import Plan
from recordmill.engine.relation import Relation


def group_partitions(plan: Plan) -> Plan:
    return plan.but(roots=tuple(map(_grouped, plan.roots)))


def _grouped(root: Relation) -> Relation:
    assert isinstance(root.operator, Deliver)
    sink, (rows,) = root.operator.sink, root.inputs
    if sink is None or not sink._partition_by:
        return root
    # It loads DuckDB, which a plain conversion should not wait for.
    from recordmill.engine.exchange.by_columns import ByColumns

    order = ByColumns.parse(sink._partition_by, rows.schema, "partition_by")
    own = {"name": f"{root.name} by partition", "label": root.label, "inputs": (rows,)}
    if not rows.properties.sharded:
        return root.but(inputs=(rows.but(operator=Repartition(ByRange(order)), **own),))
    # Each shard keeps its rows, and has a file in each partition that they belong to.
    resting = rows if rows.properties.at_rest else rows.but(operator=Spill(), **own)
    return root.but(inputs=(resting,)).with_options(order=order)
