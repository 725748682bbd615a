"""Rows that several operators read are computed once and spilled.

That saves parsing them again, and it is why no two branches can disagree about a row. A model's
result is spilled even for one reader, which may read it twice. A columnar source is not,
for the sake of a reader that takes only a key.
"""

from __future__ import annotations

from recordmill.engine.physical.operators import Map, Part, Spill
from recordmill.engine.physical.plan import PhysicalNode, PhysicalPlan, readers_in, rewrite
from recordmill.engine.physical.rules.demands import needing_files, read_in_part


def spill_shared(plan: PhysicalPlan) -> PhysicalPlan:
    readers, with_files = readers_in(plan.roots), needing_files(plan.roots)
    on_demand = read_in_part(plan.roots)

    def change(old: PhysicalNode, new: PhysicalNode) -> PhysicalNode:
        operators = [reader.operator for reader in readers[old]]
        if operators and isinstance(operators[0], Part):
            # In an open plan, the other parts may be read later.
            shared = plan.logical.pipeline.is_open or len(operators) > 1
            return (
                new.then("spilled", Spill(old in with_files, operators[0].count)) if shared else new
            )
        may_not_repeat = isinstance(old.operator, Map) and old.operator.uses_replicas
        if old.properties.columnar:
            operators = [one for one in operators if not getattr(one, "reads", ())]
        is_kept = len(operators) > 1 or (may_not_repeat and old not in on_demand)
        if is_kept and not new.properties.materialized:
            return new.then("spilled", Spill(old in with_files))
        return new

    return plan.but(roots=rewrite(plan.roots, change))
