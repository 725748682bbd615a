"""A limit on the rows that a step adds, so that a slip does not fill the disk."""

from __future__ import annotations

import contextlib
import functools
from dataclasses import dataclass

import pyarrow as pa

from recordmill.engine.compute.batch import Stream, anonymous
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.errors import ConfigError, DataError

MOST_ADDED_ROWS = 100_000_000
_COUNTS = pa.schema([("side", pa.int64()), ("rows", pa.int64())])


@dataclass(frozen=True)
class RowLimit:
    most: int
    label: str
    file: str | None
    line: int | None
    """Where the step stands in its config."""

    @classmethod
    def of(cls, context: BuildContext, most: int) -> RowLimit:
        place = ConfigError("")
        with contextlib.suppress(ConfigError), context.node.locating():
            raise place
        return cls(most, context.node.label, place.file, place.line)

    def require(self, added: float, advice: str, at_least: bool = False) -> None:
        if added > self.most:
            raise DataError(
                f"step '{self.label}' would add {'at least ' * at_least}{added:,.0f} rows, more "
                f"than max_added_rows ({self.most:,}). {advice}, or else raise that.",
                file=self.file,
                line=self.line,
            )


def checked_product(left: PlanBuilder, right: PlanBuilder, limit: RowLimit) -> PlanBuilder:
    """The left's rows, once it is known that their pairs with the right's are within the limit."""
    one, other = (
        rows.map_partitions(functools.partial(_counted, side), _COUNTS).sized(1 << 10)
        for side, rows in enumerate((left, right))
    )
    checked = one.followed_by([other]).broadcast_value(functools.partial(_require_few, limit))
    return left.map(_unchanged, using=checked)


def _counted(side: int, partition: Partition, _: TaskContext) -> Stream:
    count = partition.spilled_rows or sum(rows.size for rows in partition)
    yield anonymous(pa.record_batch([[side], [count]], schema=_COUNTS))


def _require_few(limit: RowLimit, counts: Partition, _: TaskContext) -> None:
    found = [row for rows in counts for row in rows.data.to_pylist()]
    left, right = (sum(row["rows"] for row in found if row["side"] == side) for side in (0, 1))
    advice = f"It pairs {left:,} rows with {right:,}. Join by a `key`, or filter one input"
    limit.require(left * (right - 1), advice)


def _unchanged(stream: Stream, context: TaskContext, side: None) -> Stream:
    return stream
