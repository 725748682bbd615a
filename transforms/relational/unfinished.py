"""Rows with no match whose window reaches past the data, so that a match may yet come."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from recordmill.engine.compute.batch import Batch, Stream, anonymous
from recordmill.engine.compute.int64_keys import LOWEST
from recordmill.engine.compute.keys import Key
from recordmill.engine.physical.build_context import BroadcastRef
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.errors import DataError
from recordmill.transforms.relational.clock import Clock

_LATEST = pa.schema([("time", pa.int64())])


@dataclass(frozen=True)
class Unfinished:
    policy: str
    until: int | None
    """Up to when the data is complete. None for its latest time."""

    def refusal(self, which: str, clock: Clock, end: int, until: int, label: str) -> DataError:
        end_text, until_text = map(clock.shown, (end, until))
        known = "the latest time in the data" if self.until is None else "`complete_until`"
        return DataError(
            f"step '{label}': the row with {which} has no match, but its window ends at "
            f"{end_text}, after {known} ({until_text}), so a match may yet come. Set `unfinished: "
            "drop` to leave out such rows, or `unfinished: null` to leave their label open. If "
            "the right input is complete for longer, give that time as `complete_until`."
        )


def latest_time(sides: Sequence[tuple[PlanBuilder, Clock, Key]]) -> BroadcastRef:
    first, *others = (
        builder.map_batches(functools.partial(_latest, clock, key), _LATEST).sized(1 << 10)
        for builder, clock, key in sides
    )
    return first.followed_by(others).map_partitions(_greatest).broadcast_value(_as_value)


def _latest(clock: Clock, key: Key, rows: Batch, context: TaskContext) -> Batch:
    return _as_row(clock.read(rows.data, key, context.label).max(initial=LOWEST))


def _greatest(times: Partition, context: TaskContext) -> Stream:
    yield _as_row(_as_value(times, context))


def _as_value(times: Partition, _: TaskContext) -> int:
    return max((int(rows.data.column(0).to_numpy().max()) for rows in times), default=LOWEST)


def _as_row(time: int) -> Batch:
    return anonymous(pa.record_batch([pa.array([time], pa.int64())], schema=_LATEST))
