"""Costly row-wise steps below a source never get a batch that has the rows of two splits.

A file's result is then the same whichever files lie beside it, so a cache can keep it. This holds
with no cache too, or the two runs could differ.
"""

from __future__ import annotations

from recordmill.engine.physical.operators import Map
from recordmill.engine.physical.plan import PhysicalNode, PhysicalPlan, rewrite
from recordmill.engine.physical.rules.demands import row_wise_chains


def map_by_split(plan: PhysicalPlan) -> PhysicalPlan:
    apart: set[PhysicalNode] = set()
    for chain in row_wise_chains(plan):
        costly = [
            n
            for n, op in enumerate(chain)
            if isinstance(op.operator, Map) and op.operator.is_costly
        ]
        apart.update(chain[: costly[-1] + 1] if costly else ())

    def change(old: PhysicalNode, new: PhysicalNode) -> PhysicalNode:
        return new.with_options(by_split=True) if old in apart else new

    return plan.but(roots=rewrite(plan.roots, change)) if apart else plan
