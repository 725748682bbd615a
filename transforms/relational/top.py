"""`Top`: the rows with the highest values. Only those values and the rows' places are sorted."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic

from recordmill.engine.compute.batch import Batch, Stream, with_positions
from recordmill.engine.compute.fields import FieldPath, columns_of, match_fields, require_field
from recordmill.engine.compute.int64_keys import Int64s, fits_int64_key, to_int64_keys
from recordmill.engine.compute.keys import Key
from recordmill.engine.compute.streams import POSITIONS, as_positions
from recordmill.engine.logical.bound_step import BoundStep, reading
from recordmill.engine.logical.step import KEEPS_SOME, RowFacts, step
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.engine.shuffle.by_columns import ByColumns, split_direction
from recordmill.engine.shuffle.partitioning import HashPartitioning, SinglePartition
from recordmill.errors import ConfigError
from recordmill.options import Location, Names
from recordmill.randomness import Hashes
from recordmill.schema import type_name
from recordmill.transforms.relational.repeats import hashes_of
from recordmill.transforms.rows.dropping import DroppingStep

_REASON = "not_in_top"


@step
class Top(DroppingStep):
    """Keeps the rows with the highest values, in their order. Of equal ones, the earlier stay."""

    _wire_name = "Top"

    by: str
    """A number or time. With ` asc`, the lowest stay. A null or NaN comes last either way."""
    fraction: Annotated[float, pydantic.Field(gt=0, le=1)] | None = None
    """The share to keep, rounded to the nearest row."""
    count: pydantic.PositiveInt | None = None
    """Instead: how many to keep."""
    key: Names | None = None
    """Keep so many of each group of rows that agree in these columns."""
    dropped: Location | None = None
    """A folder for the dropped rows, as Parquet with a column `reason`."""

    def __post_init__(self) -> None:
        if (self.fraction is None) == (self.count is None):
            raise ConfigError("give either `fraction` or `count`.")

    @property
    def _rows(self) -> RowFacts:
        facts = replace(KEEPS_SOME, depends_on="all", unshared_inputs=(0,))
        return replace(facts, depends_on="key", key=self.key) if self.key else facts

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        (schema,) = inputs
        name, direction = split_direction(self.by, schema)
        by = require_field(schema, name, "by")
        kind = by.field(schema).type
        if not (fits_int64_key(kind) or pa.types.is_decimal(kind)):
            reason = f"should be a number or time, not {type_name(kind)}. Cast it first."
            raise ConfigError(reason, key="by")
        key = match_fields(schema, self.key, "key") if self.key else []
        is_number = len(key) == 1 and pa.types.is_integer(key[0].field(schema).type)
        ranking = _Ranking(by, kind, direction == "asc", key, is_number, self.fraction, self.count)

        def build(context: BuildContext, builder: PlanBuilder) -> dict[str, PlanBuilder]:
            own = ranking.schema
            needs = HashPartitioning(Key.parse(["low"], own, "key")) if key else SinglePartition()
            values = builder.map_partitions(ranking.values, own, reads=columns_of([by, *key]))
            # Where there are few other columns, the hashes take as much room as they did.
            values = values.sized(builder.size * max(1 / 4, min(1, len(own) / len(schema))))
            rest = values.map_partitions(ranking.rest, POSITIONS, needs=needs)
            return self._dropping_positions(_REASON, builder, rest)

        return BoundStep(
            schema=self._schemas(schema),
            reads=[reading(columns_of([by, *key]))],
            drop_reason=_REASON,
            build=build,
        )


@dataclass(frozen=True)
class _Ranking:
    by: FieldPath
    kind: pa.DataType
    rises: bool
    key: list[FieldPath]
    key_is_number: bool
    """It then stands for its hash, and is quicker to sort."""
    fraction: float | None
    count: int | None

    @property
    def _hashes(self) -> list[str]:
        return ["high", "low"] if self.key else []

    @property
    def schema(self) -> pa.Schema:
        kinds = [pa.int8(), pa.int64()] if self.key_is_number else [pa.uint64(), pa.uint64()]
        return pa.schema([*zip(self._hashes, kinds, strict=False), ("value", self.kind)])

    def _groups(self, rows: Batch) -> list[pa.Array]:
        if not self.key_is_number:
            return hashes_of(self.key, rows).columns if self.key else []
        numbers = self.key[0].values(rows.data)
        return [numbers.is_null().cast(pa.int8()), pa.array(to_int64_keys(numbers))]

    def values(self, partition: Partition, _: TaskContext) -> Stream:
        """Their ids are the rows' places."""
        for rows, positions in with_positions(partition, partition.first_position):
            values = self.by.values(rows.data)
            if pa.types.is_floating(values.type):
                values = pc.if_else(pc.is_nan(values), None, values)
            yield Batch(pa.record_batch([*self._groups(rows), values], self.schema), positions)

    def rest(self, values: Partition, _: TaskContext) -> Stream:
        order = ByColumns.parse(
            [*self._hashes, "value" if self.rises else "value desc"], self.schema, "by"
        )
        wanted = None
        if self.fraction:
            wanted = np.floor(self._sizes(values, order) * self.fraction + 0.5)
        for places, groups, ranks in self._ranked(values, order):
            yield as_positions(
                places[ranks >= (self.count or 0 if wanted is None else wanted[groups])]
            )

    def _sizes(self, values: Partition, order: ByColumns) -> Int64s:
        """Of the groups, in their sorted order."""
        if not self.key:
            return np.array([values.spilled_rows or 0])
        parts = [
            np.unique(groups, return_counts=True) for _, groups, _ in self._ranked(values, order)
        ]
        groups, counts = np.concatenate([np.empty((2, 0), np.int64), *parts], axis=1)
        return np.bincount(groups, counts).astype(np.int64)

    def _ranked(
        self, values: Partition, order: ByColumns
    ) -> Iterator[tuple[Hashes, Int64s, Int64s]]:
        """Each row's place, its group's number, and its rank there."""
        last, group, rank = None, -1, -1
        for rows in values.sorted(order):
            hashes = np.array([rows.data[n].to_numpy() for n in self._hashes]).reshape(
                -1, rows.size
            )
            starts = np.ones(rows.size, bool)
            starts[1:] = (hashes[:, 1:] != hashes[:, :-1]).any(axis=0)
            starts[0] = last != hashes[:, 0].tolist()
            numbers = np.arange(rows.size)
            ranks = numbers - np.maximum.accumulate(np.where(starts, numbers, -1 - rank))
            groups = group + np.cumsum(starts)
            last, group, rank = hashes[:, -1].tolist(), groups[-1], ranks[-1]
            yield rows.ids, groups, ranks
