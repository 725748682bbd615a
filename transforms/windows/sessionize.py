"""`Sessionize`: numbers each key's bursts of activity."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from recordmill.engine.compute.batch import Batch, Stream
from recordmill.engine.compute.keys import Key
from recordmill.engine.logical.bound_step import BoundStep, Column, reading
from recordmill.engine.logical.step import ONE_TO_ONE, Signature, Step, step
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.engine.shuffle.by_columns import ByColumns
from recordmill.options import Names
from recordmill.schema import require_new_column
from recordmill.transforms.relational.clock import Clock, Duration
from recordmill.transforms.windows.key_order import KeyOrder


@step
class Sessionize(Step):
    """Numbers each key's sessions from 0. A pause longer than `gap` starts one."""

    _wire_name = "Sessionize"

    key: Names | None = None
    """The columns that say whose sessions they are. A null key has none. By default, everyone's."""
    time: str
    """The column that orders the rows: a timestamp, date or number, never null."""
    gap: Duration
    """The longest pause within a session, as in `30m`."""
    into: str = "session"
    """The new column's name."""

    def signature(self) -> Signature:
        rows = replace(ONE_TO_ONE, depends_on="earlier rows", key=self.key or (), time=self.time)
        return Signature(rows=replace(rows, whole_inputs=(0,), sees_all_parts=True))

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        (schema,) = inputs
        clock = Clock.parse(self.time, schema)
        keyed = KeyOrder(Key.parse(self.key, schema, "key"), ByColumns(((clock.path, False),)))
        gap, field = clock.length(self.gap, ("gap",)) or 0, pa.field(self.into, pa.int64())
        require_new_column(schema.names, self.into, "into")

        def build(context: BuildContext, builder: PlanBuilder) -> PlanBuilder:
            sessions = _Sessions(keyed, clock, gap, builder.schema.append(field))
            return keyed.exchanged(builder, sessions.run, sessions.schema)

        match = keyed.match(schema, ties="none", names_groups=True)
        return BoundStep(
            schema=schema.append(field),
            reads=[reading(keyed.columns)],
            columns={self.into: Column.of(keyed.columns, definition=gap, match=match)},
            build=build,
        )


@dataclass(frozen=True)
class _Sessions:
    keyed: KeyOrder
    clock: Clock
    gap: float
    schema: pa.Schema

    def run(self, partition: Partition, context: TaskContext) -> Stream:
        last_key = last_time = last_session = -1
        for rows, keys in self.keyed.rows(partition, context):
            times = self.clock.read(rows.data, self.keyed.key, context.label)
            pauses = times > self.clock.moved(np.append(last_time, times[:-1]), self.gap)
            sessions = last_session + np.cumsum(pauses)
            firsts = np.flatnonzero(np.diff(keys, prepend=last_key))
            lengths = np.diff(firsts, prepend=0, append=rows.size)
            sessions -= np.repeat(np.append(0, sessions[firsts]), lengths)
            last_key, last_time, last_session = keys[-1], times[-1], sessions[-1]
            column = pa.array(sessions, mask=None if keys[0] else keys == 0)
            batch = pa.RecordBatch.from_arrays([*rows.data.columns, column], schema=self.schema)
            yield Batch(batch, rows.ids)
