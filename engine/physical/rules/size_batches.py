"""Sources make batches as large as a later map would, and nothing reads ahead of an early stop."""

from __future__ import annotations

from collections import defaultdict

from recordmill.engine.physical.endpoints import Scan
from recordmill.engine.physical.operators import Map, Part, Union
from recordmill.engine.physical.plan import PhysicalNode, PhysicalPlan, rewrite, walk
from recordmill.engine.physical.rules.demands import read_in_part


def size_batches(plan: PhysicalPlan) -> PhysicalPlan:
    nodes = walk(plan.roots)
    fixed = [n for n in nodes if isinstance(n.operator, Map) and n.operator.fixed_batches]
    on_demand = read_in_part(plan.roots)
    unjoined = on_demand.difference(walk(fixed))
    wanted: defaultdict[PhysicalNode, int] = defaultdict(int)
    for node in reversed(nodes):
        operator = node.operator
        if isinstance(operator, Map) and operator.is_costly:
            # What is cached of it must not depend on the steps below.
            wanted[node] = 0
        if isinstance(operator, Map | Part | Union) and node not in fixed:
            batch_bytes = operator.batch_bytes if isinstance(operator, Map) else 0
            for input in node.inputs:
                wanted[input] = 0 if node in unjoined else max(batch_bytes, wanted[node])

    def change(old: PhysicalNode, new: PhysicalNode) -> PhysicalNode:
        if isinstance(new.operator, Scan):
            return new.with_options(wanted_bytes=wanted[old])
        if isinstance(new.operator, Map) and old in on_demand:
            # Sending batches to other processes would read, and count, rows that no one wants.
            new = new.with_options(holds_gil=False)
            return new.with_options(batch_bytes=0, reads_ahead=False) if old in unjoined else new
        return new

    return plan.but(roots=rewrite(plan.roots, change))
