"""`RowNumber`: a column that counts the rows."""

from __future__ import annotations

import functools

import numpy as np
import pyarrow as pa

from recordmill.engine.compute.batch import (
    Stream,
    with_columns,
    with_fields,
    with_positions,
)
from recordmill.engine.logical.step import Step, step
from recordmill.engine.physical.builder import BuildContext, PlanBuilder
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.engine.shuffle.partitioning import RowNumbering


@step
class RowNumber(Step):
    """Adds each row's position, from 0, so that predictions can be matched to their rows."""

    _wire_name = "RowNumber"

    column: str = "row"
    """The new column's name."""

    def _schema(self, *inputs: pa.Schema) -> pa.Schema:
        return with_fields(inputs[0], [pa.field(self.column, pa.int64())])

    def _build(self, context: BuildContext, *inputs: PlanBuilder) -> PlanBuilder:
        schema = self._schema(inputs[0].schema)
        number = functools.partial(_number, self.column, schema)
        return inputs[0].map_partitions(number, schema, needs=RowNumbering())


def _number(column: str, schema: pa.Schema, partition: Partition, _: TaskContext) -> Stream:
    for rows, numbers in with_positions(partition, partition.first_row):
        yield with_columns(rows, schema, {column: pa.array(numbers.view(np.int64))})
