"""A reader stops early only where no one misses the rest of the rows.

Otherwise its input is computed whole, so that checks see every row and the counts add up.
"""

from __future__ import annotations

from recordmill.engine.exchange.partitioning import Single
from recordmill.engine.operators import Map, Part, Scan, Union
from recordmill.engine.passes.demands import stops_early
from recordmill.engine.plan import Plan
from recordmill.engine.relation import Relation, rewrite, walk


def finish_reading(plan: Plan) -> Plan:
    def change(_: Relation, new: Relation) -> Relation:
        if stops_early(new) and not all(map(_can_be_left, walk(new.inputs))):
            return new.with_options(needs=Single())
        return new

    return plan.but(roots=rewrite(plan.roots, change))


def _can_be_left(relation: Relation) -> bool:
    operator = relation.operator
    if isinstance(operator, Map):
        return not operator.sees_every_row
    return isinstance(operator, Scan | Part | Union)
