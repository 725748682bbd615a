"""`History`: aggregates over the same key's strictly earlier rows."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pydantic

from recordmill.engine.compute.batch import Batch, Stream
from recordmill.engine.compute.keys import Key, KeyNumbers
from recordmill.engine.logical.bound_step import BoundStep, Column, reading
from recordmill.engine.logical.step import ONE_TO_ONE, Signature, Step, step
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.engine.shuffle.partitioning import HashPartitioning
from recordmill.engine.sql.expressions import revision_of
from recordmill.errors import ConfigError, DataError
from recordmill.options import SQL, Names, Options, Sql
from recordmill.schema import require_new_column
from recordmill.transforms.relational import growth
from recordmill.transforms.relational.clock import Clock, Duration
from recordmill.transforms.relational.lookback import Lookback
from recordmill.transforms.relational.timeline import BY_KEY_AND_TIME, Timeline, stamped, unstamped
from recordmill.transforms.relational.window_calls import WindowTooLargeError


class Window(Options):
    """One new column. The window is `t - within <= time < t - delay`."""

    value: Sql
    """A SQL aggregate, such as `list(item)`, `count(*)` or `avg(rating)`."""
    last: Annotated[int, pydantic.Field(ge=1, lt=2**62)] | None = None
    """Take only this many of the latest rows."""
    within: Duration | None = None
    """Go back at most this far."""
    delay: Duration | None = None
    """Leave out rows that are this recent, as when their labels were not yet known."""
    where: Sql | None = None
    """Take only rows for which this holds. It applies before `last`."""


def _as_windows(given: Any) -> Any:
    if not isinstance(given, dict):
        return given
    windows = {}
    for name, own in given.items():
        try:
            own = {"value": own} if isinstance(own, str) else own
            windows[name] = Window(**own) if isinstance(own, dict) else own
        except ConfigError as error:
            error.key = ("columns", name, *error.key)
            raise
    return windows


@step
class History(Step):
    """Adds aggregates of the same key's earlier rows. A row sees neither itself nor its ties."""

    _wire_name = "History"

    key: Names | None = None
    """The columns that say whose history it is. A null key has none. By default, everyone's."""
    time: str
    """The column that orders the rows: a timestamp, date or number, never null."""
    columns: Annotated[
        dict[str, Window],
        pydantic.Field(min_length=1),
        pydantic.BeforeValidator(_as_windows, json_schema_input_type=dict[str, Window | str]),
        SQL,
    ]
    """Name to `value` (a SQL aggregate), `last`, `within`, `delay` and `where`."""

    def signature(self) -> Signature:
        rows = replace(ONE_TO_ONE, depends_on="earlier rows", key=self.key or (), time=self.time)
        return Signature(rows=replace(rows, whole_inputs=(0,)))

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        (schema,) = inputs
        key, clock = Key.parse(self.key, schema, "key"), Clock.parse(self.time, schema)
        for name in self.columns:
            require_new_column(schema.names, name, ("columns", name))
        lookbacks = [Lookback.of(n, clock, schema, **dict(w)) for n, w in self.columns.items()]

        def build(context: BuildContext, builder: PlanBuilder) -> PlanBuilder:
            history = _History(key, clock, lookbacks, builder.schema)
            added = sum(lookback.values_per_row for lookback in lookbacks)
            result = builder.map_partitions(
                history.run, history.schema, needs=HashPartitioning(key)
            )
            return result.sized(builder.size * (1 + added / len(builder.schema)))

        placing, windows = [*key.columns, clock.path.column], self.columns.values()
        return BoundStep(
            schema=_History(key, clock, lookbacks, schema).schema,
            reads=[
                reading([*placing, *(name for lookback in lookbacks for name in lookback.uses)])
            ],
            columns={back.field.name: Column.of([*back.uses, *placing]) for back in lookbacks},
            revision=max(
                revision_of((window.value for window in windows), schema, aggregate=True),
                revision_of((window.where for window in windows if window.where), schema),
            ),
            build=build,
        )


@dataclass(frozen=True)
class _History:
    key: Key
    clock: Clock
    columns: Sequence[Lookback]
    given: pa.Schema

    @functools.cached_property
    def schema(self) -> pa.Schema:
        return pa.schema([*self.given, *(column.field for column in self.columns)])

    def run(self, partition: Partition, context: TaskContext) -> Stream:
        numbers, spill_in = KeyNumbers(), None if partition.fits_memory else context.task

        def stamp(rows: Batch) -> Batch:
            times = self.clock.read(rows.data, self.key, context.label)
            return stamped(rows, numbers.add(self.key, rows.data), times)

        with contextlib.ExitStack() as files:
            stream = partition.sorted(BY_KEY_AND_TIME, stamp)
            present = files.enter_context(Timeline(stream, self.given, spill_in))
            pasts = [
                files.enter_context(column.past(present.blocks(), context, spill_in))
                for column in self.columns
            ]
            for rows in present.blocks():
                try:
                    yield from self._extended(rows, pasts, context)
                except WindowTooLargeError as large:
                    which = self.key.describe(rows.data, large.row)
                    raise DataError(f"step '{context.label}': for {which}, {large}") from None

    def _extended(self, rows: Batch, pasts: Sequence[Timeline], context: TaskContext) -> Stream:
        pairs = zip(self.columns, pasts, strict=True)
        sizes, makers = zip(
            *(own.look_back(rows, past, context) for own, past in pairs), strict=True
        )
        rows = unstamped(rows)
        in_all = np.broadcast_to(sum(sizes, growth.row_sizes(rows.data.columns)), rows.size)
        for run in growth.runs(in_all):
            columns = [*rows.data[run].columns, *(make(run) for make in makers)]
            yield Batch(pa.RecordBatch.from_arrays(columns, schema=self.schema), rows.ids[run])
            context.task.staging_area.heartbeat()
