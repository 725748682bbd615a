"""`Sort`: one order for all the rows."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa

from recordmill.engine.logical.step import Step, step
from recordmill.engine.physical.builder import BuildContext, PlanBuilder
from recordmill.engine.shuffle.by_columns import ByColumns
from recordmill.engine.shuffle.range_partitioning import RangePartitioning
from recordmill.options import Names


@step
class Sort(Step):
    """Orders all rows, across shards. Ties keep their input order, and nulls come last."""

    _wire_name = "Sort"
    _in_serving = "left out"

    by: Names
    """The columns to compare, each with an optional ` desc`."""

    def _uses(self, schema: pa.Schema) -> Sequence[str]:
        return ByColumns.parse(self.by, schema, "by").columns

    def _build(self, context: BuildContext, *inputs: PlanBuilder) -> PlanBuilder:
        (builder,) = inputs
        return builder.repartition(
            RangePartitioning(ByColumns.parse(self.by, builder.schema, "by"))
        )
