"""`KCore`: drops the rows of rare values until none is rare.

One task numbers the values and keeps each row's numbers in a scratch file, so that a round is one
pass over those. Only a bit for each row comes back, and the rows keep their order.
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
from recordmill.engine.compute.batch import Stream, coalesce
from recordmill.engine.compute.keys import Key, KeyNumbers
from recordmill.engine.logical.bound_step import BoundStep, reading
from recordmill.engine.logical.step import KEEPS_SOME, RowFacts, step
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.engine.shuffle.partitioning import RowNumbering
from recordmill.options import Location
from recordmill.transforms.relational.narrowing import narrowed
from recordmill.transforms.rows.dropping import DroppingStep, Verdicts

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
            # Narrow rows are spilled anyway, and a second spill would cost more than it saves.
            is_wide = len(builder.schema) > 2 * len(names)
            peel = functools.partial(_outside_the_core, keys, list(self.min_rows.values()))
            outside = (narrowed(builder, names) if is_wide else builder).broadcast_value(peel)

            def judge(verdicts: Verdicts) -> PlanBuilder:
                keep = functools.partial(_in_the_core, verdicts)
                needs = RowNumbering()
                return builder.map_partitions(keep, verdicts.schema, needs=needs, using=outside)

            return self._dropping(["too few rows"], judge, builder)

        return BoundStep(schema=self._schemas(schema), reads=[reading(names)], build=build)


def _in_the_core(
    verdicts: Verdicts, partition: Partition, context: TaskContext, side: NDArray[np.uint8]
) -> Stream:
    first = partition.first_row or 0
    for rows in partition:
        bits = np.unpackbits(side[first // 8 : (first + rows.size) // 8 + 1], bitorder="little")
        yield verdicts.apply(rows, bits[first % 8 :][: rows.size], context)
        first += rows.size


def _outside_the_core(
    keys: Sequence[Key], least: Sequence[int], partition: Partition, context: TaskContext
) -> NDArray[np.uint8]:
    """A bit for each row."""
    tables = [KeyNumbers() for _ in keys]
    counts = [np.zeros(1, np.int64) for _ in keys]
    with tempfile.TemporaryFile() as numbers:
        blocks = total = 0
        for rows in coalesce(partition, resources.sizes().batch):
            block = np.empty((len(keys), rows.size), np.uint32)
            for column, (key, table) in enumerate(zip(keys, tables, strict=True)):
                block[column] = found = table.add(key, rows.data)
                if len(counts[column]) <= len(table):
                    counts[column] = np.pad(counts[column], (0, len(table) + 1))
                np.add.at(counts[column], found, 1)
            np.save(numbers, block)
            blocks, total = blocks + 1, total + rows.size
        states = [np.zeros(len(own), np.uint8) for own in counts]
        while _mark_rare(states, counts, least):
            context.count("rounds", 1)
            for block in _saved(numbers, blocks):
                going = block[:, np.flatnonzero(_state_of_rows(states, block) == _GOING)]
                for own, found in zip(counts, going, strict=True):
                    np.subtract.at(own, found, 1)
                context.task.staging_area.heartbeat()
        bits, first = np.zeros(total // 8 + 1, np.uint8), 0
        for block in _saved(numbers, blocks):
            gone = first + np.flatnonzero(_state_of_rows(states, block) != _KEPT)
            np.bitwise_or.at(bits, gone >> 3, (1 << (gone & 7)).astype(np.uint8))
            first += block.shape[1]
        return bits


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
