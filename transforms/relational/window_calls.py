"""One aggregate function over ranges of a timeline.

Counts, sums, means and extremes take the same memory for a window of any length. Lists are copied
out a batch at a time. DuckDB computes the rest, and must be given a window's rows whole.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill import resources
from recordmill.batches import concat, no_rows, with_nulls
from recordmill.casts import cast
from recordmill.engine.compute.int64_keys import (
    HIGHEST,
    Int64s,
    fits_int64_key,
    from_int64_keys,
    to_int64_keys,
)
from recordmill.engine.runtime.task import TaskContext
from recordmill.engine.sql import duck
from recordmill.engine.sql.expressions import Expressions, Key
from recordmill.errors import ConfigError
from recordmill.transforms.relational import _windows
from recordmill.transforms.relational.aggregates import Call
from recordmill.transforms.relational.timeline import Timeline

_OUR_OWN = {"list", "first", "last", "count", "sum", "avg", "min", "max"}
_PLACE, _FROM, _TO = "recordmill place", "recordmill from", "recordmill to"
_WHEN_EMPTY = {"list": "[]", "sum": "0", "count_if": "0"}
_JOIN_TEXTS = {"string_agg", "group_concat", "listagg"}
Values = tuple[Int64s | int, Callable[[slice], pa.Array]]


class WindowTooLargeError(Exception):
    def __init__(self, call: Call, row: int) -> None:
        most = resources.sizes().largest_window >> 20
        super().__init__(f"a window of {call.text} holds more than {most} MiB")
        self.row = row


@dataclass(frozen=True, eq=False)
class WindowCall:
    call: Call
    field: pa.Field
    argument: Expressions | None = None
    is_column: bool = False
    """Whether the argument is just a column, which then need not pass through DuckDB."""
    is_null_if_empty: bool = False
    """Whether a sum or a list of nothing is null, as in SQL."""

    @property
    def inputs(self) -> list[pa.Field]:
        """The columns that it needs in the timeline."""
        return list(self.argument.schema) if self.argument else []

    def read(self, batch: pa.RecordBatch, context: TaskContext) -> list[pa.Array]:
        if self.argument and self.is_column:
            return [batch.column(self.argument.uses[0])]
        return self.argument.evaluate([batch], context.label) if self.argument else []

    def over(self, past: Timeline, starts: Int64s, stops: Int64s, context: TaskContext) -> Values:
        """The size of each range's value, and what makes the values for a run of the ranges."""
        raise NotImplementedError

    def _sizes(self, past: Timeline, starts: Int64s, stops: Int64s) -> Int64s:
        sizes = past.bytes_between(starts, stops)
        if sizes.max() > resources.sizes().largest_window:
            raise WindowTooLargeError(self.call, int(sizes.argmax()))
        return sizes


def plain_call(call: Call, name: str, schema: pa.Schema, option: Key) -> WindowCall | None:
    """None if it takes DuckDB."""
    function = call.function
    if not call.is_plain or call.condition or function not in _OUR_OWN:
        return None
    field = Expressions.aggregates({name: (call.text, option)}, schema).schema.field(0)
    texts = {f"recordmill {name}": (text, option) for text in call.arguments}
    argument = Expressions.check(texts, schema) if texts else None
    kind = argument.schema.types[0] if argument else pa.int64()
    is_column = call.column in schema.names and schema.field(call.column).type == kind
    if argument and is_column:
        argument = dataclasses.replace(argument, schema=pa.schema([schema.field(call.column)]))
    if function in ("list", "first", "last"):
        return _Copied(call, field, argument, is_column)
    adds_up = fits_int64_key(kind) and kind != pa.uint64() and not pa.types.is_temporal(kind)
    if function == "count" or (fits_int64_key(kind) if function in ("min", "max") else adds_up):
        return _Folded(call, field, argument, is_column)
    return None


def window_call(call: Call, name: str, schema: pa.Schema, option: Key) -> WindowCall:
    if plain := plain_call(call, name, schema, option):
        return plain
    whole = Expressions.aggregates({name: (call.text, option)}, schema)
    uses = pa.schema([schema.field(own) for own in whole.uses])
    in_duckdb = _InDuckDb(call, whole.schema.field(0), uses=uses)
    try:
        in_duckdb.query(no_rows(uses), *np.zeros((2, 1), np.int64))
    except duckdb.Error as failure:
        reason = f"{call.text} cannot be computed over windows: {duck.first_line(failure)}"
        raise ConfigError(reason, key=option) from None
    return in_duckdb


class _Copied(WindowCall):
    def over(self, past: Timeline, starts: Int64s, stops: Int64s, context: TaskContext) -> Values:
        def taken(positions: Int64s) -> pa.Array:
            return past.take(positions, [self.inputs[0].name]).column(0)

        def lists(run: slice) -> pa.Array:
            (values,) = past.lists(starts[run], stops[run], [self.inputs[0].name])
            filled = starts[run] < stops[run]
            if self.is_null_if_empty and not filled.all():
                return with_nulls(values.filter(filled), filled)
            return values

        if self.call.function == "list":
            return self._sizes(past, starts, stops), lists
        filled = starts < stops
        chosen = starts if self.call.function == "first" else stops - filled
        positions = np.where(filled, chosen, -1)
        return past.bytes_between(chosen, chosen + filled), lambda run: taken(positions[run])


class _Folded(WindowCall):
    def over(self, past: Timeline, starts: Int64s, stops: Int64s, context: TaskContext) -> Values:
        try:
            return 8, self._values(past, starts, stops).__getitem__
        except OverflowError as failure:
            raise duck.cannot_aggregate(context.label, self.call.text, failure) from None

    def _values(self, past: Timeline, starts: Int64s, stops: Int64s) -> pa.Array:
        function = self.call.function
        if function == "sum" and not self.is_null_if_empty:
            return pa.array(past.fold(self._numbers, starts, stops))
        has_nulls = self.argument and self.inputs[0].name in past.with_nulls
        counts = past.fold(self._validity, starts, stops) if has_nulls else stops - starts
        if function == "count":
            return pa.array(counts)
        folded = past.fold(self._numbers, starts, stops, least=function in ("min", "max"))
        empty = None if counts.all() else counts == 0
        if function in ("sum", "avg"):
            values = folded / np.maximum(counts, 1) if function == "avg" else folded
            return pa.array(values, mask=empty)
        return from_int64_keys(~folded if function == "max" else folded, self.inputs[0].type, empty)

    def _validity(self, batch: pa.RecordBatch) -> Int64s:
        return to_int64_keys(batch.column(self.inputs[0].name).is_valid())

    def _numbers(self, batch: pa.RecordBatch) -> NDArray[Any]:
        """With what changes nothing in place of a null."""
        values, function = batch.column(self.inputs[0].name), self.call.function
        if function in ("min", "max"):
            words = ~to_int64_keys(values) if function == "max" else to_int64_keys(values)
            return np.where(self._validity(batch), words, HIGHEST)
        if function == "avg" or pa.types.is_floating(values.type):
            return np.asarray(cast(values, pa.float64()).fill_null(0))
        return to_int64_keys(values)


@dataclass(frozen=True, eq=False)
class _InDuckDb(WindowCall):
    uses: pa.Schema = dataclasses.field(kw_only=True)

    @property
    def inputs(self) -> list[pa.Field]:
        return list(self.uses)

    def read(self, batch: pa.RecordBatch, context: TaskContext) -> list[pa.Array]:
        return list(batch.select(self.uses.names).columns)

    def over(self, past: Timeline, starts: Int64s, stops: Int64s, context: TaskContext) -> Values:
        sizes = self._sizes(past, starts, stops)

        def values(run: slice) -> pa.Array:
            low, high = _packed(starts[run], stops[run])
            wanted = _windows.positions(np.maximum(starts[run], _reached(stops[run])), stops[run])
            try:
                return self.query(past.take(wanted, self.uses.names), low, high)
            except (duckdb.Error, pa.ArrowInvalid) as failure:
                raise duck.cannot_aggregate(context.label, self.call.text, failure) from failure

        # Only a result of no fixed size can be as large as its window.
        if pa.types.is_nested(self.field.type) or self.call.function in _JOIN_TEXTS:
            return sizes, values
        return 8, values(slice(None)).__getitem__

    def query(self, rows: pa.RecordBatch, starts: Int64s, stops: Int64s) -> pa.Array:
        """A row for each range is put after `rows`, and its frame reaches back to the range."""
        held, asked = rows.num_rows, len(starts)
        places = held + np.arange(asked)
        columns = {
            field.name: pa.concat_arrays([rows.column(field.name), pa.nulls(asked, field.type)])
            for field in self.uses
        }
        # The rows themselves get frames that end before they begin.
        columns[_FROM] = pa.array(np.append(np.zeros(held, np.int64), places - starts))
        columns[_TO] = pa.array(np.append(np.ones(held, np.int64), places - stops + 1))
        columns[_PLACE] = pa.array(np.arange(held + asked))
        frame = f'ORDER BY "{_PLACE}" ROWS BETWEEN "{_FROM}" PRECEDING AND "{_TO}" PRECEDING'
        value = f"{self.call.text} OVER ({frame})"
        if self.call.function in _WHEN_EMPTY:
            value = f"coalesce({value}, {_WHEN_EMPTY[self.call.function]})"
        given = duck.relation(duck.with_intervals(pa.record_batch(columns)))
        framed = given.project(f'{value} AS value, "{_PLACE}"')
        result = framed.filter(f'"{_PLACE}" >= {held}').order(f'"{_PLACE}"').to_arrow_table()
        return cast(concat(result.to_batches()).column(0), self.field.type)


def _reached(stops: Int64s) -> Int64s:
    """How far the ranges before each one go. Ranges only move up."""
    return np.minimum(np.append(0, np.maximum.accumulate(stops)[:-1]), stops)


def _packed(starts: Int64s, stops: Int64s) -> tuple[Int64s, Int64s]:
    """The ranges, once the rows that none of them holds are left out."""
    ends = np.cumsum(stops - np.maximum(starts, _reached(stops)))
    return ends - (stops - starts), ends
