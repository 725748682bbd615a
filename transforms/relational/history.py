"""`History`: aggregates over the same key's strictly earlier rows."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pydantic

from recordmill import resources
from recordmill.engine.compute.batch import Batch, Stream, coalesce
from recordmill.engine.compute.int64_keys import Int64s
from recordmill.engine.compute.keys import Key, KeyNumbers
from recordmill.engine.logical.bound_step import BoundStep, Column, ColumnRef, Match, Span, reading
from recordmill.engine.logical.plan_nodes import LooksBack
from recordmill.engine.logical.step import ONE_TO_ONE, Signature, Step, Wiring, step
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import Task, TaskContext
from recordmill.engine.shuffle.partitioning import HashPartitioning
from recordmill.engine.sql.expressions import revision_of, spelling
from recordmill.errors import ConfigError, DataError
from recordmill.options import SQL, Names, Options, Sql, StepName
from recordmill.schema import require_new_column
from recordmill.transforms.relational import growth
from recordmill.transforms.relational.clock import Clock, Duration
from recordmill.transforms.relational.lookback import Lookback
from recordmill.transforms.relational.narrowing import narrowed
from recordmill.transforms.relational.timeline import BY_KEY_AND_TIME, Timeline, stamped, unstamped
from recordmill.transforms.relational.two_sides import Dates, NamePair, NamePairs, TwoSides, paired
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
    """Leave out rows that are this recent, as when their labels were not yet known. By default,
    as far as the values look ahead."""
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
class History(LooksBack):
    """Adds aggregates of the same key's earlier rows. A row sees neither itself nor its ties.

    In Python, pass other rows to aggregate as a second input: `(rows, orders) | History(...)`.
    """

    _wire_name = "History"
    _later_options = ("from_", "dates")

    key: Names | NamePairs | None = None
    """The columns that say whose history it is. A null key has none. By default, everyone's."""
    time: str | NamePair
    """The column that orders the rows: a timestamp, date or number, never null."""
    columns: Annotated[
        dict[str, Window],
        pydantic.Field(min_length=1),
        pydantic.BeforeValidator(_as_windows, json_schema_input_type=dict[str, Window | str]),
        SQL,
    ]
    """Name to `value` (a SQL aggregate), `last`, `within`, `delay` and `where`."""
    from_: StepName | None = pydantic.Field(default=None, alias="from")
    """The step whose earlier rows are aggregated. By default, the input itself. `key` and `time`
    may then map the input's names to its names."""
    dates: Dates | None = None
    """Where a date is compared with a timestamp: as for `join`."""

    _two_inputs = False

    def wired(self, wiring: Wiring) -> Step:
        wired = copy.copy(self)
        wired._two_inputs = wiring.inputs == 2
        return wired

    def signature(self) -> Signature:
        if self.from_ or self._two_inputs:
            return Signature(rows=replace(ONE_TO_ONE, whole_inputs=(1,)))
        (time,) = [self.time] if isinstance(self.time, str) else self.time
        rows = replace(ONE_TO_ONE, depends_on="earlier rows", key=list(self.key or ()), time=time)
        return Signature(rows=replace(rows, whole_inputs=(0,), sees_all_parts=True))

    def delayed(self, delays: Mapping[str, Span]) -> LooksBack:
        columns = {
            name: Window.model_validate({**dict(window), "delay": str(delays[name])})
            if name in delays
            else window
            for name, window in self.columns.items()
        }
        delayed = copy.copy(self)
        delayed.columns = columns
        return delayed

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        schema, source, number = inputs[0], inputs[-1], len(inputs) - 1
        for option in ("key", "time"):
            if isinstance(getattr(self, option), dict) and not number:
                raise ConfigError("a map of names needs `from`.", key=option)
        sides = TwoSides.with_from(inputs)
        keys, clocks = sides.keys(self.key, "key"), sides.clocks(self.time, self.dates)
        own, others = map(_Placing, keys, clocks)
        for name in self.columns:
            require_new_column(schema.names, name, ("columns", name))
        lookbacks = [Lookback.of(n, own.clock, source, **dict(w)) for n, w in self.columns.items()]
        taken = list(dict.fromkeys([*others.columns, *(n for b in lookbacks for n in b.uses)]))

        def build(context: BuildContext, builder: PlanBuilder, *more: PlanBuilder) -> PlanBuilder:
            history = _History(own, others, lookbacks, builder.schema)
            added = sum(lookback.values_per_row for lookback in lookbacks)
            beside = [narrowed(rows, taken) for rows in more]
            result = builder.map_partitions(
                functools.partial(history.run_beside, beside[0].schema) if more else history.run,
                history.schema,
                beside=beside,
                needs=HashPartitioning(own.key, (others.key,) * number),
            )
            return result.sized(builder.size * (1 + added / len(builder.schema)))

        windows, clock = self.columns.values(), own.clock
        match = Match(
            input=number,
            key=paired(*keys),
            time=(clock.path.column, others.clock.path.column),
            ahead=clock.span(0),
            is_aggregated=bool(number),
            has_dates=bool(self.dates),
        )

        def column(back: Lookback, window: Window) -> Column:
            texts = [spelling(window.value), spelling(window.where or "")]
            refs = [ColumnRef(number, name) for name in (*back.uses, *others.columns)]
            return Column(
                tuple(dict.fromkeys([*refs, *(ColumnRef(0, name) for name in own.columns)])),
                definition=[*texts, back.last, back.within, back.delay],
                match=replace(match, delay=None if back.delay is None else clock.span(back.delay)),
            )

        return BoundStep(
            schema=_History(own, others, lookbacks, schema).schema,
            reads=[reading(own.columns), reading(taken)] if number else [reading(taken)],
            columns=dict(zip(self.columns, map(column, lookbacks, windows), strict=True)),
            revision=max(
                revision_of((window.value for window in windows), source, aggregate=True),
                revision_of((window.where for window in windows if window.where), source),
            ),
            build=build,
        )


@dataclass(frozen=True)
class _Placing:
    """Whose a row is, and when."""

    key: Key
    clock: Clock

    @property
    def columns(self) -> list[str]:
        return [*self.key.columns, self.clock.path.column]

    def in_order(
        self, partition: Partition, number: Callable[[Key, pa.RecordBatch], Int64s], label: str
    ) -> Stream:
        def stamp(rows: Batch) -> Batch:
            times = self.clock.read(rows.data, self.key, label)
            return stamped(rows, number(self.key, rows.data), times)

        return partition.sorted(BY_KEY_AND_TIME, stamp)


@dataclass(frozen=True)
class _History:
    own: _Placing
    others: _Placing
    columns: Sequence[Lookback]
    given: pa.Schema

    @functools.cached_property
    def schema(self) -> pa.Schema:
        return pa.schema([*self.given, *(column.field for column in self.columns)])

    def run(self, partition: Partition, context: TaskContext) -> Stream:
        spill_in = None if partition.fits_memory else context.task
        stream = self.own.in_order(partition, KeyNumbers().add, context.label)
        with Timeline(stream, self.given, spill_in) as present:
            yield from self._looking_back(present.blocks(), present, spill_in, context)

    def run_beside(
        self, taken: pa.Schema, partition: Partition, others: Partition, context: TaskContext
    ) -> Stream:
        numbers, spill_in = KeyNumbers(), None if others.fits_memory else context.task
        stream = self.others.in_order(others, numbers.add, context.label)
        with Timeline(stream, taken, spill_in) as past:
            present = self.own.in_order(partition, numbers.find, context.label)
            blocks = coalesce(present, resources.sizes().timeline_block)
            yield from self._looking_back(blocks, past, spill_in, context)

    def _looking_back(
        self, blocks: Stream, past: Timeline, spill_in: Task | None, context: TaskContext
    ) -> Stream:
        with contextlib.ExitStack() as files:
            pasts = [
                files.enter_context(column.past(past.blocks(), context, spill_in))
                for column in self.columns
            ]
            for rows in blocks:
                try:
                    yield from self._extended(rows, pasts, context)
                except WindowTooLargeError as large:
                    which = self.own.key.describe(rows.data, large.row)
                    raise DataError(
                        f"step '{context.label}': for {which}, {large}. Bound it with `last` or "
                        "`within`. Only count, sum, avg, min, max, first and last have no limit."
                    ) from None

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
