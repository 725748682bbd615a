"""`Sequences`: sliding windows over each key's rows, as lists."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
import pyarrow as pa
import pydantic

from recordmill.engine.compute.batch import (
    PART,
    SOURCE_ID,
    Batch,
    Stream,
    has_source_ids,
    with_columns,
    with_fields,
)
from recordmill.engine.compute.int64_keys import Int64s
from recordmill.engine.logical.bound_step import BoundStep, Column, reading
from recordmill.engine.logical.step import RowFacts, Signature, Step, step
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.metrics import FILTERED
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.errors import ConfigError
from recordmill.options import Names
from recordmill.schema import match_columns, require_new_column
from recordmill.transforms.relational import growth
from recordmill.transforms.relational.timeline import Timeline, stamped, stamps, unstamped
from recordmill.transforms.windows.key_order import KeyOrder

_Count = Annotated[int, pydantic.Field(ge=1, le=1_000_000)]


@step
class Sequences(Step):
    """Makes a row of each window. `C` lists the values before a point, and `C_next` those from it.

    The other columns are those of the row at that point.
    """

    _wire_name = "Sequences"

    key: Names | None = None
    """The columns that say whose sequence it is. A null key has none. By default, everyone's."""
    order_by: Names | None = None
    """The order of a key's rows, as for `sort`, but never null. Then input order counts."""
    columns: Names
    """The columns to list."""
    length: _Count
    """How many values come before the point, at most."""
    horizon: _Count = 1
    """How many come from the point on. A point with fewer in its own part gives no row."""
    stride: _Count = 1
    """How many rows lie from one point to the next."""
    min_length: Annotated[int, pydantic.Field(ge=0)] | None = None
    """A point with fewer values before it gives no row. By default, `length`."""

    def __post_init__(self) -> None:
        if (self.min_length or 0) > self.length:
            raise ConfigError(f"should be at most `length` ({self.length}).", key="min_length")

    def signature(self) -> Signature:
        rows = RowFacts(ids="derived", count="fewer", depends_on="key", key=self.key or ())
        return Signature(rows=replace(rows, whole_inputs=(0,), sees_all_parts=True))

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        (schema,) = inputs
        keyed = KeyOrder.parse(self.key, self.order_by, schema)
        names = match_columns(schema, self.columns, "columns")
        lists = [pa.field(name, pa.list_(schema.field(name).type)) for name in names]
        for name in names:
            require_new_column(schema.names, _next(name), "columns")
        made = [*lists, *(field.with_name(_next(field.name)) for field in lists)]
        least = self.length if self.min_length is None else self.min_length

        def build(context: BuildContext, builder: PlanBuilder) -> PlanBuilder:
            shape = self.length, self.horizon, self.stride, least
            result = with_fields(builder.schema, made)
            windows = _Windows(keyed.within(builder), names, *shape, builder.schema, result)
            growing = 1 + len(names) * (self.length + self.horizon) / len(builder.schema)
            rows = keyed.exchanged(builder, windows.run, result)
            return rows.sized(builder.size * growing / self.stride)

        # In a falling order, the rows before a point are the later ones.
        ahead = (self.length, 0) if keyed.falls else (0, self.horizon - 1)
        before, after = (
            keyed.match(schema, math.inf if rows else 0, rows, in_own_part=is_next)
            for rows, is_next in zip(ahead, (False, True), strict=True)
        )
        columns = {}
        for name in names:
            sources, order = [name, *keyed.columns], str(keyed.order)
            columns[name] = Column.of(sources, definition=[-self.length, order], match=before)
            columns[_next(name)] = Column.of(
                sources,
                definition=[self.horizon, order],
                match=after if self.horizon > 1 else None,
            )
        return BoundStep(
            schema=with_fields(schema, made),
            reads=[reading([*keyed.columns, *names])],
            columns=columns,
            overlaps=True,
            drop_reason="its key has too few rows before or after it",
            build=build,
        )


def _next(name: str) -> str:
    return f"{name}_next"


@dataclass(frozen=True)
class _Windows:
    keyed: KeyOrder
    names: list[str]
    length: int
    horizon: int
    stride: int
    min_length: int
    given: pa.Schema
    schema: pa.Schema

    def run(self, partition: Partition, context: TaskContext) -> Stream:
        spill_in = None if partition.fits_memory else context.task
        with Timeline(self._in_runs(partition, context), self.given, spill_in) as timeline:
            for rows, places in timeline.slices():
                chosen, firsts = self._points(timeline, *stamps(rows), places)
                context.count(FILTERED, rows.size - len(chosen))
                points = chosen + int(places[0])
                starts = np.maximum(firsts, points - self.length)
                for run in growth.runs(timeline.bytes_between(starts, points + self.horizon)):
                    at_points = unstamped(rows).take(chosen[run])
                    yield self._with_lists(at_points, timeline, starts[run], points[run])
                    context.task.staging_area.heartbeat()

    def _in_runs(self, partition: Partition, context: TaskContext) -> Stream:
        """The rows, stamped with a number that rises wherever the part changes."""
        run = last_part = 0
        for rows, keys in self.keyed.rows(partition, context):
            runs = keys
            if self.keyed.has_parts:
                parts = rows.data[PART.name].to_numpy()
                runs = run + np.cumsum(np.diff(parts, prepend=last_part) != 0)
                run, last_part = runs[-1], parts[-1]
            yield stamped(rows, keys, runs)

    def _points(
        self, timeline: Timeline, keys: Int64s, runs: Int64s, places: Int64s
    ) -> tuple[Int64s, Int64s]:
        """Which rows are points, and where their keys start."""
        firsts, ends = timeline.span(keys)
        earliest = firsts + self.min_length
        if self.keyed.has_parts and self.stride > 1:
            # Each part counts anew, or a stride could pass over the one row that is held out.
            earliest = np.maximum(earliest, timeline.search(firsts, ends, runs))
        if self.keyed.has_parts and self.horizon > 1:
            ends = timeline.search(firsts, ends, runs, past_equal=True)
        is_point = (keys > 0) & (places >= earliest) & (places + self.horizon <= ends)
        if self.stride > 1:
            is_point &= (places - earliest) % self.stride == 0
        chosen = np.flatnonzero(is_point)
        return chosen, firsts[chosen]

    def _with_lists(self, rows: Batch, timeline: Timeline, starts: Int64s, points: Int64s) -> Batch:
        before = timeline.lists(starts, points, self.names)
        after = timeline.lists(points, points + self.horizon, self.names)
        columns = dict(zip([*self.names, *map(_next, self.names)], [*before, *after], strict=True))
        if has_source_ids(self.given) and self.keyed.key.paths:
            # Each row is in several windows, so only a whole key can be kept together.
            columns[SOURCE_ID.name] = pa.array(self.keyed.key.hashes(rows))
        ids = growth.child_ids(rows.ids, np.zeros(rows.size, np.int64))
        return with_columns(Batch(rows.data, ids), self.schema, columns)
