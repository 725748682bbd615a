"""`Resample`: aggregates by period, with a row for the empty periods too."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic

from recordmill.engine.compute.batch import Batch, Stream, anonymous, concat_batches
from recordmill.engine.compute.fields import FieldPath
from recordmill.engine.compute.hashing import key_hash
from recordmill.engine.compute.int64_keys import HIGHEST, LOWEST, Int64s
from recordmill.engine.compute.keys import Key, KeyNumbers
from recordmill.engine.logical.bound_step import BoundStep, Column, Match, reading
from recordmill.engine.logical.step import RowFacts, Signature, Step, step
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.metrics import ADDED
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.engine.shuffle.by_columns import ByColumns
from recordmill.engine.shuffle.partitioning import HashPartitioning
from recordmill.errors import ConfigError, suggestion
from recordmill.options import Names, Sql
from recordmill.randomness import salt
from recordmill.schema import is_number, type_name
from recordmill.transforms.relational import growth
from recordmill.transforms.relational.aggregates import heeds_order
from recordmill.transforms.relational.clock import Clock
from recordmill.transforms.relational.group_by import GroupBy, counted
from recordmill.transforms.relational.row_limit import MOST_ADDED_ROWS, RowLimit
from recordmill.transforms.windows.key_order import KeyOrder
from recordmill.transforms.windows.periods import Period, Periods

_PERIOD = pa.field("recordmill period", pa.int64())
_GAPS = pa.schema([("periods", pa.float64()), ("most", pa.float64()), ("key", pa.string())])
_SEED = salt("resample")


def _null_as_word(given: Any) -> Any:
    if isinstance(given, dict):
        return {name: fill or "null" for name, fill in given.items()}
    return given or "null"


_Fill = Literal["null", "zero", "previous"]


@step
class Resample(Step):
    """One row for each period from a key's first to its last: the key, the start and aggregates."""

    _wire_name = "Resample"

    key: Names | None = None
    """The columns that say which series a row is in. Null is a key too. By default there is one."""
    time: str
    """A timestamp, date or number, never null. It becomes the period's start."""
    every: Period
    """A period's length, as in `1h`, `1d`, `1w`, `3mo` or `1y`. Days are those of UTC, and weeks
    start on Monday."""
    columns: Annotated[dict[str, Sql], pydantic.Field(min_length=1)]
    """Name to SQL aggregate, such as `sum(sales)`. `first` and `last` go by time."""
    fill: Annotated[
        _Fill | dict[str, _Fill],
        pydantic.BeforeValidator(
            _null_as_word, json_schema_input_type=_Fill | dict[str, _Fill | None] | None
        ),
    ] = "null"
    """What a period with no rows gets: for all columns, or by column."""
    max_added_rows: pydantic.NonNegativeInt = MOST_ADDED_ROWS
    """Fail if more periods than this are empty."""

    def signature(self) -> Signature:
        rows = RowFacts(
            ids="by key", depends_on="key", key=self.key or (), time=self.time, whole_inputs=(0,)
        )
        return Signature(rows=rows)

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        (schema,) = inputs
        key, clock = Key.parse(self.key, schema, "key"), Clock.parse(self.time, schema)
        names, periods = list(map(str, key.paths)), Periods.of(self.every, clock, schema)
        if self.time in (*names, *self.columns):
            reason = "cannot also be a key, or the name of an aggregate."
            raise ConfigError(reason, key="time")
        # First as the user wrote it, so that no message names the period's number.
        plain = GroupBy(key=names or None, columns=self.columns).bind(schema)
        is_ordered = any(map(heeds_order, self.columns.values()))
        aggregation = GroupBy(
            key=[*names, _PERIOD.name],
            columns=self.columns,
            order_by=[self.time] if is_ordered else None,
        ).aggregation(schema.append(_PERIOD))
        grouped = aggregation.query.schema
        result = grouped.set(len(names), pa.field(self.time, periods.kind))
        keyed = KeyOrder(
            Key(tuple(FieldPath((name,)) for name in names), key.types),
            ByColumns(((FieldPath((_PERIOD.name,)), False),)),
            nulls_match=True,
        )
        fills = self._fills(result)

        def build(context: BuildContext, builder: PlanBuilder) -> PlanBuilder:
            number = functools.partial(_with_periods, key, periods)
            rows = builder.map_batches(number, builder.schema.append(_PERIOD))
            groups = aggregation.build(rows).map_batches(functools.partial(counted, "groups"))
            groups = groups.repartition(HashPartitioning(keyed.key))
            limit = RowLimit.of(context, self.max_added_rows)
            gaps = groups.map_partitions(functools.partial(_gaps, keyed.key), _GAPS)
            checked = gaps.broadcast_value(functools.partial(_require_few, limit))
            filling = _Filling(keyed, periods, fills, result)
            return groups.map_partitions(filling.run, result, using=checked)

        time = clock.path.column
        earlier = Match(key=[(name, name) for name in key.columns], time=(time, time))
        columns = {self.time: Column.of([time], definition=self.every, is_period=True)}
        for name, column in plain.columns.items():
            columns[name] = column
            if name in fills:
                columns[name] = Column.of(
                    [*(ref.name for ref in column.sources), time],
                    definition=[column.definition, self.every, fills[name]],
                    match=earlier if fills[name] == "previous" else None,
                )
        return BoundStep(
            schema=result,
            reads=[reading([*plain.reads_of(0), time])],
            columns=columns,
            spacing=periods.longest,
            build=build,
        )

    def _fills(self, schema: pa.Schema) -> dict[str, str]:
        given = self.fill if isinstance(self.fill, dict) else dict.fromkeys(self.columns, self.fill)
        for name, fill in given.items():
            if name not in self.columns:
                reason = f"'{name}' is not one of `columns`. {suggestion(name, self.columns)}"
                raise ConfigError(reason, key=("fill", name))
            if fill == "zero" and not is_number(kind := schema.field(name).type):
                reason = (
                    f"'{name}' is {type_name(kind)}, which has no zero. Give each column its own, "
                    f"as in `fill: {{{name}: previous}}`."
                )
                raise ConfigError(reason, key="fill")
        return {name: given.get(name, "null") for name in self.columns}


def _with_periods(key: Key, periods: Periods, rows: Batch, context: TaskContext) -> Batch:
    numbers = periods.numbers(periods.clock.read(rows.data, key, context.label))
    return counted(
        "rows_grouped",
        Batch(rows.data.append_column(_PERIOD, pa.array(numbers)), rows.ids),
        context,
    )


def _gaps(key: Key, groups: Partition, _: TaskContext) -> Stream:
    """How many of a partition's periods are empty, and the key with the longest series."""
    numbers, filled = KeyNumbers(nulls_match=True), 0
    firsts, lasts = np.empty((2, 0), np.int64)
    longest, which = 0.0, ""
    for rows in (rows for rows in groups if rows.size):
        keys, periods = numbers.add(key, rows.data), rows.data[_PERIOD.name].to_numpy()
        more = len(numbers) + 1 - len(firsts)
        firsts, lasts = (
            np.append(firsts, np.full(more, HIGHEST)),
            np.append(lasts, np.full(more, LOWEST)),
        )
        np.minimum.at(firsts, keys, periods)
        np.maximum.at(lasts, keys, periods)
        lengths, filled = 1.0 + lasts[keys] - firsts[keys], filled + rows.size
        if lengths.max() > longest:
            longest, which = lengths.max(), key.describe(rows.data, int(lengths.argmax()))
    empty = (1.0 + lasts - firsts).clip(min=0).sum() - filled
    yield anonymous(pa.record_batch([[empty], [longest], [which]], schema=_GAPS))


def _require_few(limit: RowLimit, gaps: Partition, _: TaskContext) -> None:
    found = [row for rows in gaps for row in rows.data.to_pylist()]
    worst = max(found, key=lambda row: row["most"], default={"most": 0, "key": ""})
    limit.require(
        sum(row["periods"] for row in found),
        f"The longest series, with {worst['key']}, has {worst['most']:,.0f} periods. Lengthen "
        "`every`, or filter out stray times",
    )


@dataclass(frozen=True)
class _Filling:
    keyed: KeyOrder
    periods: Periods
    fills: Mapping[str, str]
    schema: pa.Schema

    def run(self, groups: Partition, context: TaskContext, side: None) -> Stream:
        # A row's gap ends at the next row, so the last one waits for the next batch.
        waiting: list[Batch] = []
        last_key = np.empty(0, np.int64)
        for batch, batch_keys in self.keyed.rows(groups, context):
            rows, keys = concat_batches([*waiting, batch]), np.append(last_key, batch_keys)
            steps = np.diff(rows.data[_PERIOD.name].to_numpy())
            counts = np.where(keys[1:] == keys[:-1], steps, 1)
            yield from self._filled(rows.slice(0, len(counts)), counts, context)
            waiting, last_key = [rows.slice(len(counts), 1)], keys[-1:]
        for rows in waiting:
            yield from self._filled(rows, np.ones(1, np.int64), context)

    def _filled(self, rows: Batch, counts: Int64s, context: TaskContext) -> Stream:
        context.count(ADDED, int(counts.sum()) - rows.size)
        for parents, ranks in growth.children(counts, counts * growth.row_sizes(rows.data.columns)):
            batch, is_empty = rows.take(parents).data, pa.array(ranks > 0)
            key, numbers = self.keyed.key.values(batch), batch[_PERIOD.name].to_numpy() + ranks
            columns = [*key, self.periods.starts(numbers)]
            for name, fill in self.fills.items():
                values = batch[name]
                if fill == "zero":
                    values = pc.if_else(is_empty, pa.scalar(0, values.type), values)
                elif fill == "null":
                    values = rows.data[name].take(pa.array(parents, mask=ranks > 0))
                columns.append(values)
            ids = key_hash([*key, pa.array(numbers)], len(numbers), _SEED)
            yield Batch(pa.RecordBatch.from_arrays(columns, schema=self.schema), ids)
            context.task.staging_area.heartbeat()
