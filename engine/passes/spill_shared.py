"""Rows that several operators read are computed once and spilled.

That saves parsing them again, and it is why no two branches can disagree about a row.
"""

from __future__ import annotations

from recordmill.engine.operators import Part, Spill
from recordmill.engine.passes.demands import needing_files
from recordmill.engine.plan import Plan
from recordmill.engine.relation import Relation, readers_in, rewrite


def spill_shared(plan: Plan) -> Plan:
    readers, with_files = readers_in(plan.roots), needing_files(plan.roots)

    def change(old: Relation, new: Relation) -> Relation:
        own = [reader.operator for reader in readers[old]]
        if own and isinstance(own[0], Part):
            # In an open plan, the other parts may be read later.
            shared = plan.open or len(own) > 1
            return new.then("spilled", Spill(old in with_files, own[0].count)) if shared else new
        if len(own) > 1 and not new.properties.at_rest:
            return new.then("spilled", Spill(old in with_files))
        return new

    return plan.but(roots=rewrite(plan.roots, change))
