"""`RowNumber`: a column that counts the rows."""

from __future__ import annotations

import functools
from dataclasses import replace

import numpy as np
import pyarrow as pa

from recordmill.engine.compute.batch import (
    Stream,
    with_columns,
    with_fields,
    with_positions,
)
from recordmill.engine.logical.bound_step import BoundStep, Column
from recordmill.engine.logical.step import ONE_TO_ONE, Signature, Step, step
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.engine.shuffle.partitioning import RowNumbering


@step
class RowNumber(Step):
    """Adds each row's position, from 0, so that predictions can be matched to their rows."""

    _wire_name = "RowNumber"

    column: str = "row"
    """The new column's name."""

    def signature(self) -> Signature:
        return Signature(rows=replace(ONE_TO_ONE, depends_on="earlier rows"))

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        def build(context: BuildContext, builder: PlanBuilder) -> PlanBuilder:
            number = functools.partial(_number, self.column, context.schema)
            return builder.map_partitions(number, context.schema, needs=RowNumbering())

        schema = with_fields(inputs[0], [pa.field(self.column, pa.int64())])
        return BoundStep(schema=schema, columns={self.column: Column()}, build=build)


def _number(column: str, schema: pa.Schema, partition: Partition, _: TaskContext) -> Stream:
    for rows, numbers in with_positions(partition, partition.first_row):
        yield with_columns(rows, schema, {column: pa.array(numbers.view(np.int64))})
