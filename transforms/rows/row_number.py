"""`RowNumber`: a column that counts the rows."""

from __future__ import annotations

import functools

import numpy as np
import pyarrow as pa

from recordmill.engine.chunk import Stream
from recordmill.engine.flow import Flow
from recordmill.engine.materialize import materialize, with_first_row
from recordmill.engine.task import Scope
from recordmill.transforms.step import Step, step, with_columns, with_fields


@step
class RowNumber(Step):
    """Adds each row's position, from 0, so that predictions can be matched to their rows."""

    column: str = "row"
    """The new column's name."""

    def _schema(self, *inputs: pa.Schema) -> pa.Schema:
        return with_fields(inputs[0], [pa.field(self.column, pa.int64())])

    def _build(self, label: str, *flows: Flow) -> Flow:
        schema = self._schema(flows[0].schema)
        number = functools.partial(_number, column=self.column, schema=schema)
        return with_first_row(materialize(flows[0], label), label, number).but(schema=schema)


def _number(stream: Stream, _: Scope, first: int, column: str, schema: pa.Schema) -> Stream:
    for rows in stream:
        yield with_columns(rows, schema, {column: pa.array(np.arange(first, first + rows.size))})
        first += rows.size
