"""Rows materialized in spill files, as the input of a partition."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from recordmill.engine.compute.batch import Stream
from recordmill.engine.runtime.partition_spec import PartitionSpec, SourceFile
from recordmill.engine.runtime.task import Task
from recordmill.engine.shuffle import spill
from recordmill.engine.shuffle.ordering import Order, Unsorted, in_order
from recordmill.engine.shuffle.spill import PieceList, Pieces


@dataclass(frozen=True)
class SpillRange:
    """A range of rows in a list of spilled pieces: the input of a task after a spill or exchange.

    The pieces hold `held_rows`, of which it reads `rows` after the first `skip`. With an `order`,
    all are sorted first, so the range is one of the sorted rows.
    """

    schema: pa.Schema
    pieces: PieceList
    held_rows: int
    held_bytes: int
    skip: int
    rows: int
    order: Order | None = None
    source_file: SourceFile | None = None

    materialized = True

    @classmethod
    def whole(cls, schema: pa.Schema, listed: PieceList, pieces: Pieces, **more: Any) -> SpillRange:
        rows = spill.rows_in(pieces)
        return cls(schema, listed, rows, spill.size_of(pieces), 0, rows, **more)

    @property
    def size(self) -> int:
        return self.held_bytes * self.rows // max(self.held_rows, 1)

    def window(self, skip: int, rows: int) -> SpillRange:
        return dataclasses.replace(self, skip=self.skip + skip, rows=rows)

    def read(self, task: Task) -> Stream:
        if not self.rows:
            return
        pieces = self.pieces.load(task)
        if spill.rows_in(pieces) != self.held_rows:
            raise spill.damaged(task.staging_area.file(self.pieces.file))
        skip, end = self.skip, self.skip + self.rows
        if self.order:
            unsorted = Unsorted.of(task, pieces, self.schema)
            yield from in_order(task, unsorted, self.order, skip, end, name=self.pieces)
            return
        ends = np.cumsum(pieces["rows"])
        first, last = np.searchsorted(ends, [skip, end - 1], "right")
        start = int(ends[first - 1]) if first else 0
        for rows in spill.read_pieces(task, pieces[first : last + 1], self.schema):
            yield rows.slice(max(skip - start, 0), end - max(skip, start))
            start += rows.size


def spilled_in(specs: Iterable[PartitionSpec]) -> list[SpillRange]:
    """The inputs of partitions that are materialized."""
    inputs: list[Any] = [input for spec in specs for input in spec.inputs]
    assert all(isinstance(input, SpillRange) for input in inputs)
    return inputs


def cut(inputs: Sequence[SpillRange], ends: Iterable[int]) -> list[list[SpillRange]]:
    """The inputs' rows in groups, each ending at the given row count from the very start."""
    groups = []
    position = used = current = 0
    for end in ends:
        group = []
        while position < end:
            input = inputs[current]
            taken = min(input.rows - used, end - position)
            if taken:
                group.append(input.window(used, taken))
            position, used = position + taken, used + taken
            if used == input.rows:
                current, used = current + 1, 0
        groups.append(group)
    return groups
