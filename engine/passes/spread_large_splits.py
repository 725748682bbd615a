"""If a split is too large, its one reader passes the rows on to all the workers."""

from __future__ import annotations

from recordmill.engine.exchange.partitioning import Balanced
from recordmill.engine.operators import Repartition, Scan
from recordmill.engine.passes.demands import needing_files, read_in_part
from recordmill.engine.plan import Plan
from recordmill.engine.relation import Relation, rewrite

# A split this many times the usual size could not be cut, as happens with compressed files.
_OVERSIZE = 8


def spread_large_splits(plan: Plan) -> Plan:
    left_whole = needing_files(plan.roots) | read_in_part(plan.roots)

    def change(old: Relation, new: Relation) -> Relation:
        if not isinstance(new.operator, Scan) or old in left_whole:
            return new
        most = _OVERSIZE * max(new.chunk_bytes, 1 << 16)
        oversize = any(split.size > most for split in new.operator.plan.splits)
        return new.then("spread", Repartition(Balanced())) if oversize else new

    return plan.but(roots=rewrite(plan.roots, change))
