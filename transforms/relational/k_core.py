"""`KCore`: drops the rows of rare values until none is rare.

One task numbers the values and keeps each row's numbers in a scratch file, so that a round is one
pass over those. Only the places of the dropped rows come back, and the rows keep their order.
"""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import IO, Annotated, Any

import numpy as np
import pyarrow as pa
import pydantic
from numpy.typing import NDArray

from recordmill import resources
from recordmill.engine.compute.batch import Batch, Stream, coalesce, with_positions
from recordmill.engine.compute.keys import Key, KeyNumbers
from recordmill.engine.compute.streams import POSITIONS, as_positions
from recordmill.engine.logical.bound_step import BoundStep, reading
from recordmill.engine.logical.step import KEEPS_SOME, RowFacts, step
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.engine.shuffle.partitioning import SinglePartition
from recordmill.options import Location
from recordmill.transforms.rows.dropping import DroppingStep

_KEPT, _GOING, _GONE = range(3)


@step
class KCore(DroppingStep):
    """Drops rows until each value that is left has enough. A row with a null there is dropped."""

    _wire_name = "KCore"

    min_rows: Annotated[dict[str, pydantic.PositiveInt], pydantic.Field(min_length=1)]
    """Column to the fewest rows that each of its values must have, as in `{user: 5, item: 5}`."""
    dropped: Location | None = None
    """A folder for the dropped rows, as Parquet with a column `reason`."""

    @property
    def _rows(self) -> RowFacts:
        return replace(KEEPS_SOME, depends_on="all", whole_inputs=(0,), sees_all_parts=True)

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        (schema,) = inputs
        keys = [Key.parse([name], schema, "min_rows") for name in self.min_rows]
        names = list(dict.fromkeys(name for key in keys for name in key.columns))

        def build(context: BuildContext, builder: PlanBuilder) -> dict[str, PlanBuilder]:
            narrow = pa.schema([builder.schema.field(name) for name in names])
            placed = builder.map_partitions(functools.partial(_placed, names), narrow)
            peel = functools.partial(_outside_the_core, keys, list(self.min_rows.values()))
            dropped = placed.map_partitions(peel, POSITIONS, needs=SinglePartition())
            return self._dropping_positions(
                "too few rows", builder, dropped.sized(builder.size / 8)
            )

        return BoundStep(schema=self._schemas(schema), reads=[reading(names)], build=build)


def _placed(names: Sequence[str], partition: Partition, _: TaskContext) -> Stream:
    for rows, positions in with_positions(partition, partition.first_position):
        yield Batch(rows.data.select(names), positions)


def _outside_the_core(
    keys: Sequence[Key], least: Sequence[int], partition: Partition, context: TaskContext
) -> Stream:
    tables = [KeyNumbers() for _ in keys]
    counts = [np.zeros(1, np.int64) for _ in keys]
    with tempfile.TemporaryFile() as numbers, tempfile.TemporaryFile() as places:
        blocks = 0
        for rows in coalesce(partition, resources.sizes().batch):
            block = np.empty((len(keys), rows.size), np.uint32)
            for column, (key, table) in enumerate(zip(keys, tables, strict=True)):
                block[column] = found = table.add(key, rows.data)
                if len(counts[column]) <= len(table):
                    counts[column] = np.pad(counts[column], (0, len(table) + 1))
                np.add.at(counts[column], found, 1)
            np.save(numbers, block)
            np.save(places, rows.ids)
            blocks += 1
        states = [np.zeros(len(own), np.uint8) for own in counts]
        while _mark_rare(states, counts, least):
            context.count("rounds", 1)
            for block in _saved(numbers, blocks):
                going = block[:, np.flatnonzero(_state_of_rows(states, block) == _GOING)]
                for own, found in zip(counts, going, strict=True):
                    np.subtract.at(own, found, 1)
                context.task.staging_area.heartbeat()
        for block, ids in zip(_saved(numbers, blocks), _saved(places, blocks), strict=True):
            yield as_positions(ids[_state_of_rows(states, block) != _KEPT])


def _mark_rare(
    states: Sequence[NDArray[np.uint8]], counts: Sequence[NDArray[np.int64]], least: Sequence[int]
) -> bool:
    """Whether any value that still has rows has too few. Number 0 is null."""
    found = False
    for state, own, fewest in zip(states, counts, least, strict=True):
        state[state == _GOING] = _GONE
        rare = (own > 0) & (own < fewest)
        rare[0] = own[0] > 0
        state[rare] = _GOING
        found |= bool(rare.any())
    return found


def _state_of_rows(states: Sequence[NDArray[np.uint8]], block: NDArray[Any]) -> NDArray[np.uint8]:
    return functools.reduce(np.maximum, map(np.take, states, block))


def _saved(file: IO[bytes], count: int) -> Iterator[NDArray[Any]]:
    file.seek(0)
    return (np.load(file) for _ in range(count))
