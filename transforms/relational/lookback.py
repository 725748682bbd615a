"""One column of a history: which earlier rows it sees, and the value that it makes of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recordmill.casts import cast
from recordmill.engine.compute.batch import Batch, Stream
from recordmill.engine.compute.int64_keys import Int64s
from recordmill.engine.runtime.task import Task, TaskContext
from recordmill.engine.sql import duck
from recordmill.engine.sql.expressions import Expressions
from recordmill.errors import ConfigError
from recordmill.transforms.relational.aggregates import Call, with_calls_replaced
from recordmill.transforms.relational.clock import Clock, Duration
from recordmill.transforms.relational.timeline import Timeline, stamped, stamps
from recordmill.transforms.relational.window_calls import WindowCall, window_call
from recordmill.transforms.rows.filters import holds

_USUAL_LIST_LENGTH = 50


@dataclass(frozen=True)
class Lookback:
    field: pa.Field
    clock: Clock
    last: int | None
    within: float | None
    delay: float | None
    where: Expressions | None
    calls: Sequence[WindowCall]
    around: Expressions | None
    """The value from the calls' results, unless it is just one call."""
    uses: Sequence[str]

    @classmethod
    def of(
        cls,
        name: str,
        clock: Clock,
        schema: pa.Schema,
        *,
        value: str,
        last: int | None,
        within: Duration | None,
        delay: Duration | None,
        where: str | None,
    ) -> Lookback:
        option = ("columns", name)
        whole = Expressions.aggregates({name: (value, (*option, "value"))}, schema)
        calls: list[WindowCall] = []

        def placeholder(call: Call) -> str:
            calls.append(window_call(call, f"call {len(calls)}", schema, (*option, "value")))
            return duck.quoted(calls[-1].field.name)

        rest, around = with_calls_replaced(value, placeholder), None
        if rest != duck.quoted(calls[0].field.name):
            results = pa.schema(call.field for call in calls)
            around = Expressions.check({name: (rest, (*option, "value"))}, results)
        condition = None
        if where is not None:
            condition = Expressions.conditions({"where": (where, (*option, "where"))}, schema)
        back = clock.length(within, (*option, "within"))
        lag = clock.length(delay, (*option, "delay"))
        if back is not None and back <= (lag or 0):
            reason = f"leaves no row to see. It must be longer than {'`delay`' if lag else 0}."
            raise ConfigError(reason, key=(*option, "within"))
        uses = [*whole.uses, *(condition.uses if condition else ())]
        return cls(whole.schema.field(0), clock, last, back, lag, condition, calls, around, uses)

    @property
    def values_per_row(self) -> int:
        """A guess, for the size of later exchanges."""
        return self.last or _USUAL_LIST_LENGTH if pa.types.is_list(self.field.type) else 1

    def past(self, stream: Stream, context: TaskContext, spill_in: Task | None) -> Timeline:
        """The rows that a window may hold, with only what the calls need of them."""
        fields = {field.name: field for call in self.calls for field in call.inputs}

        def narrowed(rows: Batch) -> Batch:
            seen = stamps(rows)[0] > 0
            if self.where:
                seen &= holds(self.where, rows, context)[0]
            rows = rows.keep(seen)
            batch = rows.data.select([])
            for call in self.calls if rows.size else ():
                for field, values in zip(call.inputs, call.read(rows.data, context), strict=True):
                    if field.name not in batch.schema.names:
                        batch = batch.append_column(field, values)
            return stamped(Batch(batch, rows.ids), *stamps(rows))

        kept = (rows for rows in map(narrowed, stream) if rows.size)
        return Timeline(kept, pa.schema(fields.values()), spill_in)

    def look_back(
        self, rows: Batch, past: Timeline, context: TaskContext
    ) -> tuple[Int64s | int, Callable[[slice], pa.Array]]:
        """How large each row's value is, and what makes the values for a run of the rows."""
        starts, stops = self._windows(rows, past)
        sizes, makers = zip(
            *(c.over(past, starts, stops, context) for c in self.calls), strict=True
        )

        def make(run: slice) -> pa.Array:
            results = [own(run) for own in makers]
            if self.around:
                batch = pa.record_batch(results, [call.field.name for call in self.calls])
                results = self.around.evaluate([batch], context.label)
            return cast(results[0], self.field.type)

        return sum(sizes), make

    def _windows(self, rows: Batch, past: Timeline) -> tuple[Int64s, Int64s]:
        keys, times = stamps(rows)
        starts, stops = past.span(keys)
        stops = past.search(
            starts, stops, self.clock.moved(times, -self.delay) if self.delay else times
        )
        if self.last is not None:
            starts = np.maximum(starts, stops - self.last)
        if self.within is not None:
            starts = past.search(starts, stops, self.clock.moved(times, -self.within))
        return starts, stops
