"""Only some columns of a step's rows, so that no more cross an exchange."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import pyarrow as pa

from recordmill.engine.compute.batch import Batch
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.task import TaskContext


def narrowed(builder: PlanBuilder, names: Sequence[str]) -> PlanBuilder:
    schema = pa.schema([builder.schema.field(name) for name in names])
    rows = builder.map_batches(functools.partial(_selected, list(names)), schema)
    return rows.sized(builder.size * (len(schema) + 1) / (len(builder.schema) + 1))


def _selected(names: list[str], rows: Batch, _: TaskContext) -> Batch:
    return Batch(rows.data.select(names), rows.ids)
