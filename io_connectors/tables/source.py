"""What the table sources share: their options, and cutting the rows into slices."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import pyarrow as pa
import pydantic

from recordmill.contracts import Sink, Source, SourcePlan, Split
from recordmill.errors import ConfigError
from recordmill.io_connectors.datasets.file_source import usual_split_size
from recordmill.io_connectors.tables.partitions import Partitions
from recordmill.options import Names
from recordmill.schema import match_columns
from recordmill.source_protocols import MayReadOutputs


@dataclass(frozen=True, kw_only=True)
class RowRange(Split):
    """`rows` rows of a stored piece, after its first `skip`. Deleted rows do not count."""

    rows: int
    skip: int = 0

    def part(self, start: int, stop: int) -> Self:
        size = max(1, self.size * (stop - start) // self.rows)
        return dataclasses.replace(self, skip=self.skip + start, rows=stop - start, size=size)


class TableSource(Source, MayReadOutputs):
    columns: Names | None = None
    """The columns to read, in this order: names, ranges (`a..b`) or patterns. By default, all."""
    partition: Partitions | None = None
    """The partitions to read: `ds=1/hour=2`, `{ds: 1}` or a list. A missing one is an error."""
    slice_id: pydantic.NonNegativeInt = 0
    """Which slice of the rows to read, from 0."""
    slice_count: pydantic.PositiveInt = 1
    """How many slices the rows are cut into. Their sizes differ by at most one row."""
    split_bytes: pydantic.PositiveInt | None = None
    """About how much one task reads. By default 32 MiB, or more above 1.2 TiB of input."""

    _rewritten: bool = False

    @pydantic.model_validator(mode="after")
    def _slice_exists(self) -> Self:
        if self.slice_id >= self.slice_count:
            reason = f"should be less than slice_count ({self.slice_count})."
            raise ConfigError(reason, key="slice_id")
        return self

    @abc.abstractmethod
    def plan_table(self) -> SourcePlan:
        """The plan for all slices together. Its splits are `RowRange`s."""

    def plan(self) -> SourcePlan:
        plan = self.plan_table()
        ranges = [split for split in plan.splits if isinstance(split, RowRange)]
        return dataclasses.replace(plan, splits=list(self._own_slice(ranges)))

    def share(self, index: int, count: int) -> Self:
        # The edges of a slice are also edges of the finer slices, so a slice can be shared too.
        finer = {"slice_id": self.slice_id * count + index, "slice_count": self.slice_count * count}
        return self.model_copy(update=finer)

    def apart_from(self, paths: Sequence[str], sinks: Sequence[Sink]) -> Self:
        apart = self.model_copy()
        for sink in sinks if not self.partition else ():
            if _table_of(sink) == _table_of(self):
                mode = getattr(sink, "mode", None)
                if mode == "append":
                    raise ConfigError(
                        "this job appends to the table that it reads, so each run would read what "
                        "the last one wrote. Read one `partition`, or write elsewhere.",
                        key="table",
                    )
                apart._rewritten = mode == "overwrite"
        return apart

    def written_by(self, sink: Sink, inputs: Iterable[str]) -> list[str]:
        return list(inputs) if _table_of(sink) == _table_of(self) else []

    @property
    def names_partitions(self) -> bool:
        return bool(self.partition)

    def is_rewritten(self, input: str) -> bool:
        return self._rewritten

    def chosen_columns(self, names: Sequence[str]) -> list[str]:
        if not self.columns:
            return list(names)
        return match_columns(pa.schema(dict.fromkeys(names, pa.null())), self.columns, "columns")

    def split_size(self, total: int) -> int:
        return self.split_bytes or usual_split_size(total)

    def _own_slice(self, ranges: Sequence[RowRange]) -> Iterator[RowRange]:
        total = sum(piece.rows for piece in ranges)
        start, stop = (total * n // self.slice_count for n in (self.slice_id, self.slice_id + 1))
        for piece in ranges:
            if max(start, 0) < min(stop, piece.rows):
                yield piece.part(max(start, 0), min(stop, piece.rows))
            start, stop = start - piece.rows, stop - piece.rows


def _table_of(connector: Source | Sink) -> list[object]:
    return [getattr(connector, key, None) for key in ("table", "catalog", "endpoint")]
