"""Sources make batches as large as a later map would, and nothing reads ahead of an early stop."""

from __future__ import annotations

from collections import defaultdict

from recordmill.engine.physical.endpoints import Scan
from recordmill.engine.physical.operators import Map, Part, Union
from recordmill.engine.physical.plan import PhysicalNode, PhysicalPlan, rewrite, walk
from recordmill.engine.physical.rules.demands import read_in_part


def size_batches(plan: PhysicalPlan) -> PhysicalPlan:
    nodes = walk(plan.roots)
    fixed = [one for one in nodes if isinstance(one.operator, Map) and one.operator.fixed_batches]
    sparing = read_in_part(plan.roots).difference(walk(fixed))
    wanted: defaultdict[PhysicalNode, int] = defaultdict(int)
    for node in reversed(nodes):
        operator = node.operator
        if isinstance(operator, Map | Part | Union) and node not in fixed:
            own = operator.batch_bytes if isinstance(operator, Map) else 0
            for one in node.inputs:
                wanted[one] = 0 if node in sparing else max(own, wanted[node])

    def change(old: PhysicalNode, new: PhysicalNode) -> PhysicalNode:
        if isinstance(new.operator, Scan):
            return new.with_options(wanted_bytes=wanted[old])
        if isinstance(new.operator, Map) and old in sparing:
            return new.with_options(batch_bytes=0, reads_ahead=False)
        return new

    return plan.but(roots=rewrite(plan.roots, change))
