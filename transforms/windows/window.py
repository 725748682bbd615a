"""`Window`: SQL's window functions over each key's rows."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from recordmill.batches import RowCursor
from recordmill.engine.compute.batch import Batch, Stream, with_columns
from recordmill.engine.compute.int64_keys import Int64s
from recordmill.engine.logical.bound_step import BoundStep, Column, reading
from recordmill.engine.logical.step import ONE_TO_ONE, RowFacts, step
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.engine.sql.expressions import spelling
from recordmill.errors import ConfigError, DataError
from recordmill.options import Location, Names, Sql
from recordmill.randomness import Hashes
from recordmill.schema import require_new_column
from recordmill.transforms.relational import growth
from recordmill.transforms.relational.timeline import Timeline, stamped, stamps, unstamped
from recordmill.transforms.relational.window_calls import WindowTooLargeError
from recordmill.transforms.rows.dropping import DroppingStep, Verdicts
from recordmill.transforms.windows.formulas import Calls, Formula
from recordmill.transforms.windows.frames import InDuckDb, Ranged
from recordmill.transforms.windows.key_order import KeyOrder


@step
class Window(DroppingStep):
    """Adds columns of DuckDB's window functions. By default a frame is the rows up to this one."""

    _wire_name = "Window"

    key: Names | None = None
    """The columns that say which rows belong together. Null is a key too. By default, all do."""
    order_by: Names | None = None
    """Their order, as for `sort`, but never null. Then input order counts."""
    columns: dict[str, Sql] | None = None
    """Name to SQL, such as `lag(sales, 7)`, `sum(sales)` or `avg(x) over (rows 6 preceding)`.
    `over ()` takes all of the key's rows."""
    qualify: Sql | None = None
    """Keep only rows for which this is true, as in `row_number() <= 3`. It may use `columns`."""
    dropped: Location | None = None
    """With `qualify`: a folder for the dropped rows, as Parquet with a column `reason`."""

    def __post_init__(self) -> None:
        if not (self.columns or self.qualify):
            raise ConfigError("give `columns`, `qualify` or both.")
        if self.dropped and not self.qualify:
            raise ConfigError("needs `qualify`.", key="dropped")

    @property
    def _rows(self) -> RowFacts:
        return replace(
            ONE_TO_ONE,
            count="fewer" if self.qualify else "same",
            depends_on="key",
            key=self.key or (),
            whole_inputs=(0,),
            sees_all_parts=True,
        )

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        (schema,) = inputs
        keyed = KeyOrder.parse(self.key, self.order_by, schema, nulls_match=True)
        calls, texts = Calls(keyed, schema), self.columns or {}
        made: list[Formula] = []
        for name, text in texts.items():
            require_new_column(schema.names, name, ("columns", name))
            made.append(calls.formula(name, text, ("columns", name), made))
        condition = calls.formula("", self.qualify, ("qualify",), made) if self.qualify else None
        if condition and condition.field.type != pa.bool_():
            reason = "should be true or false for each row, as in `row_number() <= 3`."
            raise ConfigError(reason, key="qualify")
        whole = _Windows(keyed, calls.ranged, calls.in_duckdb, made, condition, schema)

        def build(context: BuildContext, builder: PlanBuilder) -> dict[str, PlanBuilder]:
            windows = replace(whole, keyed=keyed.within(builder), given=builder.schema)
            size = builder.size * len(windows.schema) / len(builder.schema)

            def judged(verdicts: Verdicts | None) -> PlanBuilder:
                run = functools.partial(windows.run, verdicts)
                return keyed.exchanged(builder, run, (verdicts or windows).schema).sized(size)

            if not condition:
                return {"": judged(None)}
            return self._dropping(["qualify"], judged, builder, windows.schema)

        formulas = [*made, *filter(None, [condition])]
        return BoundStep(
            schema=self._schemas(whole.schema),
            reads=[reading([*keyed.columns, *(name for one in formulas for name in one.uses)])],
            columns={
                name: Column.of(
                    [*one.uses, *keyed.columns],
                    definition=[spelling(text), str(keyed.order)],
                    match=one.match,
                )
                for (name, text), one in zip(texts.items(), made, strict=True)
            },
            rows_match=condition.match if condition else None,
            build=build,
        )


@dataclass(frozen=True)
class _Windows:
    keyed: KeyOrder
    ranged: Sequence[Ranged]
    in_duckdb: InDuckDb | None
    columns: Sequence[Formula]
    condition: Formula | None
    given: pa.Schema

    @functools.cached_property
    def schema(self) -> pa.Schema:
        return pa.schema([*self.given, *(column.field for column in self.columns)])

    def run(self, verdicts: Verdicts | None, partition: Partition, context: TaskContext) -> Stream:
        computed = [one.call for one in self.ranged if not one.call.is_column and one.call.inputs]
        held = pa.schema([*self.given, *(call.inputs[0] for call in computed)])

        def with_arguments(rows: Batch, numbers: Int64s) -> Batch:
            arguments = (call.read(rows.data, context)[0] for call in computed)
            batch = pa.RecordBatch.from_arrays([*rows.data.columns, *arguments], schema=held)
            return stamped(Batch(batch, rows.ids), numbers, numbers)

        stream = (with_arguments(*pair) for pair in self.keyed.rows(partition, context))
        with contextlib.ExitStack() as files:
            spill_in = None if partition.fits_memory else context.task
            timeline = files.enter_context(Timeline(stream, held, spill_in))
            others = None
            if self.in_duckdb:
                results = self.in_duckdb.results(timeline, held, context)
                others = RowCursor(files.enter_context(results))
            for rows, places in timeline.slices():
                try:
                    for batch, ids in self._with_results(rows, places, timeline, others, context):
                        yield self._finished(batch, ids, verdicts, context)
                        context.task.staging_area.heartbeat()
                except WindowTooLargeError as large:
                    which = self.keyed.key.describe(rows.data, large.row)
                    raise DataError(
                        f"step '{context.label}': for {which}, {large}. Bound it, as in "
                        "`over (rows 99 preceding)`."
                    ) from None

    def _with_results(
        self,
        rows: Batch,
        places: Int64s,
        timeline: Timeline,
        others: RowCursor | None,
        context: TaskContext,
    ) -> Stream:
        """The rows a batch at a time, with a column for each call."""
        span = timeline.span(stamps(rows)[0])
        values = [one.over(timeline, places, span, context) for one in self.ranged]
        rows = unstamped(rows)
        sizes = sum((size for size, _ in values), growth.row_sizes(rows.data.columns))
        for run in growth.runs(np.broadcast_to(sizes, rows.size)):
            batch = rows.data[run].select(range(len(self.given)))
            for one, (_, make) in zip(self.ranged, values, strict=True):
                batch = batch.append_column(one.call.field.name, make(run))
            if not others:
                yield Batch(batch, rows.ids[run])
                continue
            first = run.start
            for more in others.take(batch.num_rows):
                piece = batch.slice(first - run.start, more.num_rows)
                names = [*piece.schema.names, *more.schema.names]
                both = pa.record_batch([*piece.columns, *more.columns], names)
                yield Batch(both, rows.ids[first : first + more.num_rows])
                first += more.num_rows

    def _finished(
        self, batch: pa.RecordBatch, ids: Hashes, verdicts: Verdicts | None, context: TaskContext
    ) -> Batch:
        for column in self.columns:
            batch = batch.append_column(column.field, column.evaluate(batch, context.label))
        rows = with_columns(Batch(batch, ids), self.schema, {})
        if not (verdicts and self.condition):
            return rows
        holds = self.condition.evaluate(batch, context.label).fill_null(False)
        return verdicts.apply(rows, (~holds.to_numpy(zero_copy_only=False)).view(np.uint8), context)
