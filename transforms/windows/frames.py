"""How each call of a window function gets its values.

Shifts, row numbers and the aggregates that `history` has are taken from ranges of a timeline. That
is several times as fast as DuckDB, which would sort the rows again, and a key may have any size.
DuckDB computes the rest.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import duckdb
import numpy as np
import pyarrow as pa

from recordmill import resources
from recordmill.batches import no_rows
from recordmill.casts import cast_batch
from recordmill.engine.compute.batch import Batch, anonymous
from recordmill.engine.compute.int64_keys import Int64s
from recordmill.engine.runtime.task import TaskContext
from recordmill.engine.shuffle.by_columns import ByColumns
from recordmill.engine.sql import duck, syntax, windows
from recordmill.engine.sql.expressions import Expressions, Key
from recordmill.engine.sql.windows import WindowFunction
from recordmill.errors import DataError
from recordmill.transforms.relational.aggregates import call_in
from recordmill.transforms.relational.timeline import Timeline, stamped, stamps
from recordmill.transforms.relational.window_calls import Values, WindowCall, plain_call

_AS_AGGREGATES = {
    "lag": "first",
    "lead": "first",
    "first_value": "first",
    "last_value": "last",
    "row_number": "count",
}
_FAR = 1 << 60


@dataclass(frozen=True)
class Ranged:
    """A call whose frame is a fixed range of rows."""

    call: WindowCall
    first: int
    last: int

    @classmethod
    def of(
        cls, function: WindowFunction, name: str, schema: pa.Schema, option: Key
    ) -> Ranged | None:
        arguments = function.arguments
        if function.name in ("lag", "lead") and len(arguments) == 2:
            arguments = arguments[:1]
        rows = function.rows if function.is_plain else None
        is_known = function.has_frame or function.name in _AS_AGGREGATES
        if not (rows and is_known and len(arguments) <= 1):
            return None
        if any(abs(end) < _FAR and end % 1 for end in rows):
            return None
        aggregate = _AS_AGGREGATES.get(function.name, function.name)
        text = f"{aggregate}({', '.join(map(syntax.unparse, arguments))})"
        if not (call := plain_call(call_in(text), name, schema, option)):
            return None
        first, last = (int(min(max(end, -_FAR), _FAR)) for end in rows)
        return cls(dataclasses.replace(call, is_null_if_empty=True), first, last)

    def over(
        self, timeline: Timeline, places: Int64s, span: tuple[Int64s, Int64s], context: TaskContext
    ) -> Values:
        """For the rows at `places`, whose keys have the `span`."""
        starts = span[0] if self.first == -_FAR else (places + self.first).clip(*span)
        stops = (places + (self.last + 1)).clip(starts, span[1])
        return self.call.over(timeline, starts, stops, context)


@dataclass(frozen=True)
class InDuckDb:
    """Calls that one query computes for a whole partition."""

    calls: Expressions
    order: ByColumns

    @staticmethod
    def schema_for(given: pa.Schema, order: ByColumns) -> pa.Schema:
        """What such calls may read."""
        none = np.empty(0, np.int64)
        empty = stamped(anonymous(no_rows(given)), none, none)
        return _with_order(empty, none, order).schema

    @contextlib.contextmanager
    def results(
        self, timeline: Timeline, given: pa.Schema, context: TaskContext
    ) -> Iterator[Iterator[pa.RecordBatch]]:
        """A row for each of the timeline's, in its order."""
        uses: Sequence[str] = list(dict.fromkeys([*self.calls.uses, windows.PLACE]))
        batches = (
            duck.with_intervals(_with_order(rows, places, self.order).select(uses))
            for rows, places in timeline.slices()
        )
        schema = duck.with_intervals(
            no_rows(self.schema_for(given, self.order)).select(uses)
        ).schema
        sql = f"SELECT {self.calls.select_list} FROM input ORDER BY {duck.quoted(windows.PLACE)}"
        with duck.Session(resources.sizes().query_memory, not timeline.is_on_disk) as session:
            results = self._typed(session.query(sql, schema, batches), context)
            yield results
            # DuckDB 2 takes no other query until it has been asked past the last row.
            next(results, None)

    def _typed(
        self, results: Iterator[pa.RecordBatch], context: TaskContext
    ) -> Iterator[pa.RecordBatch]:
        schema = self.calls.schema
        try:
            yield from (cast_batch(batch.rename_columns(schema.names), schema) for batch in results)
        except duckdb.OutOfMemoryException as failure:
            raise DataError(
                f"step '{context.label}' needs more than {resources.sizes().query_memory} for "
                "the windows of one key. Filter that key's rows out, or bound the frames. Only "
                "lag, lead, row_number, and count, sum, avg, min, max, first and last over ROWS "
                "have no limit."
            ) from failure
        except (duckdb.Error, pa.ArrowInvalid, OSError) as failure:
            raise duck.cannot_aggregate(context.label, "its windows", failure) from failure


def _with_order(rows: Batch, places: Int64s, order: ByColumns) -> pa.RecordBatch:
    batch = rows.data.append_column(windows.KEY, pa.array(stamps(rows)[0]))
    for number, (path, _) in enumerate(order.terms):
        batch = batch.append_column(windows.order_column(number), path.values(rows.data))
    return batch.append_column(windows.PLACE, pa.array(places))
