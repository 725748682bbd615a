"""Sources make batches as large as a later map would, and nothing reads ahead of an early stop."""

from __future__ import annotations

from collections import defaultdict

from recordmill.engine.operators import Map, Part, Scan, Union
from recordmill.engine.passes.demands import read_in_part
from recordmill.engine.plan import Plan
from recordmill.engine.relation import Relation, rewrite, walk


def size_batches(plan: Plan) -> Plan:
    relations = walk(plan.roots)
    fixed = [
        one for one in relations if isinstance(one.operator, Map) and one.operator.fixed_batches
    ]
    sparing = read_in_part(plan.roots).difference(walk(fixed))
    wanted: defaultdict[Relation, int] = defaultdict(int)
    for relation in reversed(relations):
        operator = relation.operator
        if isinstance(operator, Map | Part | Union) and relation not in fixed:
            own = operator.batch_bytes if isinstance(operator, Map) else 0
            for one in relation.inputs:
                wanted[one] = 0 if relation in sparing else max(own, wanted[relation])

    def change(old: Relation, new: Relation) -> Relation:
        if isinstance(new.operator, Scan):
            return new.with_options(wanted_bytes=wanted[old])
        if isinstance(new.operator, Map) and old in sparing:
            return new.with_options(batch_bytes=0, reads_ahead=False)
        return new

    return plan.but(roots=rewrite(plan.roots, change))
