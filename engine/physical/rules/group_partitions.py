"""A sink that writes partitions gets each one's rows together, so it needs one file at a time."""

from __future__ import annotations

from recordmill.engine.physical.endpoints import WriteSink
from recordmill.engine.physical.operators import Repartition, Spill
from recordmill.engine.physical.plan import PhysicalNode, PhysicalPlan
from recordmill.engine.shuffle.range_partitioning import RangePartitioning
from recordmill.sink_protocols import partition_columns


def group_partitions(plan: PhysicalPlan) -> PhysicalPlan:
    return plan.but(roots=tuple(map(_grouped, plan.roots)))


def _grouped(root: PhysicalNode) -> PhysicalNode:
    assert isinstance(root.operator, WriteSink)
    sink, (rows,) = root.operator.sink, root.inputs
    if not (columns := partition_columns(sink)):
        return root
    # It loads DuckDB, which a plain conversion should not wait for.
    from recordmill.engine.shuffle.by_columns import ByColumns

    order = ByColumns.parse(columns, rows.schema, "partition_by")
    naming = {"name": f"{root.name} by partition", "label": root.label, "inputs": (rows,)}
    if not rows.properties.sharded:
        return root.but(
            inputs=(rows.but(operator=Repartition(RangePartitioning(order)), **naming),)
        )
    # Each shard keeps its rows, and has a file in each partition that they belong to.
    materialized = rows if rows.properties.materialized else rows.but(operator=Spill(), **naming)
    return root.but(inputs=(materialized,)).with_options(order=order)
