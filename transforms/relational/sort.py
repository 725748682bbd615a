"""`Sort`: one order for all the rows."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa

from recordmill.engine.exchange.by_columns import ByColumns
from recordmill.engine.exchange.by_range import ByRange
from recordmill.engine.flow import Flow, Site
from recordmill.engine.step import Step, step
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

    def _build(self, site: Site, *inputs: Flow) -> Flow:
        (flow,) = inputs
        return flow.repartition(ByRange(ByColumns.parse(self.by, flow.schema, "by")))
