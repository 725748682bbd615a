"""Saying which row a step could not handle."""

from __future__ import annotations

from collections.abc import Callable

import pyarrow as pa

from recordmill.engine.compute.batch import Batch, Stream
from recordmill.engine.runtime.row_names import RowNames
from recordmill.engine.runtime.task import RejectingContext, TaskContext
from recordmill.errors import DataError


def naming_columns(schema: pa.Schema) -> list[str]:
    """The column that names a row's file, as `read_files` gives it, if there is one."""
    return [name for name in ("path", "stem") if name in schema.names][:1]


def map_rejecting(
    function: Callable[[Batch, RejectingContext], Batch],
    stream: Stream,
    context: TaskContext,
    budget: int,
) -> Stream:
    """Applies a slow function to each batch. It may reject `budget` rows in all."""
    for rows in stream:
        with RejectingContext(context.task, context.label, budget, int(rows.ids[0])) as own:
            made = function(rows, own)
        context.task.staging_area.heartbeat()
        yield made


def bad_row(
    reason: str, rows: Batch, row: int, names: RowNames, context: object, column: str | None = None
) -> DataError:
    """A request's row has no place in any file."""
    for name in naming_columns(rows.data.schema):
        return DataError(reason, file=str(rows.data.column(name)[row]), column=column)
    if isinstance(context, TaskContext):
        return names.error(reason, rows.ids[row], context, column)
    return DataError(reason, column=column)
