"""What steps share that say why they drop a row, and can keep it in a dataset of its own."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill.engine.compute.batch import Batch, Stream, with_columns, with_positions
from recordmill.engine.compute.streams import sorted_ids
from recordmill.engine.logical.step import KEEPS_SOME, Fingerprint, RowFacts, Signature, Step
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.metrics import FILTERED, Metrics
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.engine.shuffle.partitioning import PositionPartitioning
from recordmill.errors import ConfigError

DROPPED, REASON = "dropped", "reason"
_COUNTED = "dropped for "


class DroppingStep(Step):
    """A subclass has the option `dropped`."""

    if TYPE_CHECKING:
        dropped: str | None

    _explanations: ClassVar[tuple[str, ...]] = (REASON,)
    """The text columns that a dropped row gains."""

    def signature(self) -> Signature:
        if not self.dropped:
            return Signature(rows=self._rows)
        from recordmill.io_connectors.formats.parquet.sink import DroppedSink

        sink = DroppedSink(path=self.dropped, allow_empty=True, text=getattr(self, "text", None))
        return Signature(rows=self._rows, outputs=["", DROPPED], sinks={DROPPED: sink})

    def fingerprint(self) -> Fingerprint:
        # Where dropped rows go changes no row, and so no file that is fitted below.
        name, options = super().fingerprint().options
        return Fingerprint([name, {key: options[key] for key in options if key != DROPPED}])

    @property
    def _rows(self) -> RowFacts:
        return KEEPS_SOME

    def _schemas(self, schema: pa.Schema) -> dict[str, pa.Schema]:
        """By part, for an input of `schema`."""
        if not self.dropped:
            return {"": schema}
        explained = schema
        for name in self._explanations:
            if name in schema.names:
                reason = f"dropped rows gain a column '{name}'. Rename yours with select."
                raise ConfigError(reason, key=DROPPED)
            explained = explained.append(pa.field(name, pa.string()))
        return {"": schema, DROPPED: explained}

    def _dropping(
        self,
        reasons: Sequence[str],
        judge: Callable[[Verdicts], PlanBuilder],
        builder: PlanBuilder,
        schema: pa.Schema | None = None,
    ) -> dict[str, PlanBuilder]:
        """`judge` gives what the verdicts make of each batch, which has `schema` if it adds any."""
        schema = builder.schema if schema is None else schema
        builder.context.check(_Reasons(builder.context.label))
        if not self.dropped:
            return {"": judge(Verdicts(reasons, schema, keeps_dropped=False))}
        explained = self._schemas(schema)[DROPPED]
        kept, dropped = judge(Verdicts(reasons, explained, keeps_dropped=True)).divide(2)
        kept = kept.map_batches(functools.partial(_plain, schema), schema)
        return {"": kept, DROPPED: dropped.sized(dropped.size / 4)}

    def _dropping_positions(
        self, reason: str, builder: PlanBuilder, positions: PlanBuilder
    ) -> dict[str, PlanBuilder]:
        """Drops each row whose position is among the ids of `positions`."""

        def judge(verdicts: Verdicts) -> PlanBuilder:
            without, needs = functools.partial(_without, verdicts), PositionPartitioning()
            return builder.map_partitions(without, verdicts.schema, beside=[positions], needs=needs)

        return self._dropping([reason], judge, builder)


@dataclass(frozen=True)
class Verdicts:
    reasons: Sequence[str]
    schema: pa.Schema
    keeps_dropped: bool

    def apply(
        self, rows: Batch, codes: NDArray[Any], context: TaskContext, **more: pa.Array
    ) -> Batch:
        """A row's code is 0 if it stays, and else its reason's number, counted from 1."""
        counts = np.bincount(codes, minlength=len(self.reasons) + 1).tolist()
        for reason, count in zip(self.reasons, counts[1:], strict=True):
            context.count(_COUNTED + reason, count)
        context.count(FILTERED, rows.size - counts[0])
        if not self.keeps_dropped:
            return rows.keep(codes == 0)
        reasons = pa.array([None, *self.reasons], pa.string()).take(codes)
        return with_columns(rows, self.schema, {REASON: reasons, **more}).tagged(codes.clip(max=1))


def _plain(schema: pa.Schema, rows: Batch, _: TaskContext) -> Batch:
    return with_columns(rows, schema, {})


def _without(
    verdicts: Verdicts, partition: Partition, positions: Partition, context: TaskContext
) -> Stream:
    dropped = sorted_ids(positions)
    for rows, own in with_positions(partition, partition.first_position):
        first, last = np.searchsorted(dropped, own[0]), np.searchsorted(dropped, own[-1], "right")
        codes = np.zeros(rows.size, np.uint8)
        codes[dropped[first:last] - own[0]] = 1
        yield verdicts.apply(rows, codes, context)


@dataclass(frozen=True)
class _Reasons:
    """Gathers the counts for the summary, the commonest reason first."""

    label: str

    def __call__(self, metrics: Metrics) -> None:
        keys = [
            key for key in metrics.counts if key[0] == self.label and key[1].startswith(_COUNTED)
        ]
        counts = sorted((-metrics.counts.pop(key), key[1].removeprefix(_COUNTED)) for key in keys)
        metrics.facts[self.label, "reasons"] = {reason: -count for count, reason in counts}
