"""Rebalances after a scan with an oversized split, so that later steps use all workers."""

from __future__ import annotations

from recordmill.engine.physical.endpoints import Scan
from recordmill.engine.physical.operators import Repartition
from recordmill.engine.physical.plan import PhysicalNode, PhysicalPlan, rewrite
from recordmill.engine.physical.rules.demands import needing_files, read_in_part
from recordmill.engine.shuffle.partitioning import Rebalancing

# A split this many times the usual size could not be cut, as happens with compressed files.
_OVERSIZE = 8
_SPREAD = "spread"


def spread_large_splits(plan: PhysicalPlan) -> PhysicalPlan:
    left_whole = needing_files(plan.roots) | read_in_part(plan.roots)

    def change(old: PhysicalNode, new: PhysicalNode) -> PhysicalNode:
        if not isinstance(new.operator, Scan) or old in left_whole:
            return new
        most = _OVERSIZE * max(new.partition_bytes, 1 << 16)
        oversize = any(split.size > most for split in new.operator.plan.splits)
        return new.then(_SPREAD, Repartition(Rebalancing())) if oversize else new

    return plan.but(roots=rewrite(plan.roots, change))


def is_spreading(node: PhysicalNode) -> bool:
    return bool(node.inputs) and node.name == f"{node.inputs[0].name} {_SPREAD}"
