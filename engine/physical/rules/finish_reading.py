"""A reader stops early only where no one misses the rest of the rows.

Otherwise its input is computed whole, so that checks see every row and the counts add up.
"""

from __future__ import annotations

from recordmill.engine.physical.endpoints import Scan
from recordmill.engine.physical.operators import Map, Part, Union
from recordmill.engine.physical.plan import PhysicalNode, PhysicalPlan, rewrite, walk
from recordmill.engine.physical.rules.demands import stops_early
from recordmill.engine.shuffle.partitioning import SinglePartition


def finish_reading(plan: PhysicalPlan) -> PhysicalPlan:
    def change(_: PhysicalNode, new: PhysicalNode) -> PhysicalNode:
        if stops_early(new) and not all(map(_can_be_left, walk(new.inputs))):
            return new.with_options(needs=SinglePartition())
        return new

    return plan.but(roots=rewrite(plan.roots, change))


def _can_be_left(node: PhysicalNode) -> bool:
    operator = node.operator
    if isinstance(operator, Map):
        return not operator.sees_every_row
    return isinstance(operator, Scan | Part | Union)
