"""`Sort`: one order for all the rows."""

from __future__ import annotations

from dataclasses import replace

import pyarrow as pa

from recordmill.engine.logical.bound_step import BoundStep, reading
from recordmill.engine.logical.step import ONE_TO_ONE, Signature, Step, step
from recordmill.engine.shuffle.by_columns import ByColumns
from recordmill.engine.shuffle.range_partitioning import RangePartitioning
from recordmill.options import Names


@step
class Sort(Step):
    """Orders all rows, across shards. Ties keep their input order, and nulls come last."""

    _wire_name = "Sort"

    by: Names
    """The columns to compare, each with an optional ` desc`."""

    def signature(self) -> Signature:
        return Signature(rows=replace(ONE_TO_ONE, depends_on="all"))

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        order = ByColumns.parse(self.by, inputs[0], "by")
        return BoundStep(
            schema=inputs[0],
            reads=[reading(order.columns)],
            build=lambda _, builder: builder.repartition(RangePartitioning(order)),
        )
