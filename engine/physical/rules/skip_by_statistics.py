"""A split is not decoded if its stored bounds show that the filter below would drop every row.

Its rows count as read and filtered, as they would have. Only a run applies this: a trace must see
the rows that go.
"""

from __future__ import annotations

from recordmill.engine.logical.plan_nodes import Selection
from recordmill.engine.physical.operators import Map
from recordmill.engine.physical.plan import PhysicalNode, PhysicalPlan, readers_in, rewrite


def skip_by_statistics(plan: PhysicalPlan) -> PhysicalPlan:
    readers = readers_in(plan.roots)

    def change(old: PhysicalNode, new: PhysicalNode) -> PhysicalNode:
        if not (old.properties.columnar and len(readers[old]) == 1):
            return new
        (reader,) = readers[old]
        step = plan.logical.node(reader.label).spec
        if not (isinstance(reader.operator, Map) and isinstance(step, Selection)):
            return new
        # It loads DuckDB, which a plain conversion should not wait for.
        from recordmill.engine.sql.range_tests import RangeTest

        test = RangeTest.of(step.where, old.schema)
        return new.with_options(screen=(reader.label, test)) if test.terms else new

    if plan.logical.pipeline.is_open:
        return plan
    return plan.but(roots=rewrite(plan.roots, change))
