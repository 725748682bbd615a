"""Rows at rest in spill files, as the origin of a chunk."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from recordmill.engine.exchange import spill
from recordmill.engine.exchange.ordering import Order, Unsorted, in_order
from recordmill.engine.exchange.spill import PieceList, Pieces
from recordmill.engine.rows import Stream
from recordmill.engine.tasks.chunk import Chunk, InputPart
from recordmill.engine.tasks.task import Task


@dataclass(frozen=True)
class Spilled:
    """A window on some pieces: in their own order, or sorted as they are read."""

    schema: pa.Schema
    pieces: PieceList
    held_rows: int
    held_bytes: int
    skip: int
    rows: int
    order: Order | None = None
    input: InputPart | None = None

    at_rest = True

    @classmethod
    def whole(cls, schema: pa.Schema, listed: PieceList, pieces: Pieces, **more: Any) -> Spilled:
        rows = spill.rows_in(pieces)
        return cls(schema, listed, rows, spill.size_of(pieces), 0, rows, **more)

    @property
    def size(self) -> int:
        return self.held_bytes * self.rows // max(self.held_rows, 1)

    def window(self, skip: int, rows: int) -> Spilled:
        return dataclasses.replace(self, skip=self.skip + skip, rows=rows)

    def read(self, task: Task) -> Stream:
        if not self.rows:
            return
        pieces = self.pieces.load(task)
        if spill.rows_in(pieces) != self.held_rows:
            raise spill.damaged(task.workspace.file(self.pieces.file))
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


def spilled_in(chunks: Iterable[Chunk]) -> list[Spilled]:
    """The origins of chunks that are at rest."""
    origins: list[Any] = [origin for chunk in chunks for origin in chunk.origins]
    assert all(isinstance(origin, Spilled) for origin in origins)
    return origins


def cut(origins: Sequence[Spilled], ends: Iterable[int]) -> list[list[Spilled]]:
    """The origins' rows in groups, each ending at the given row count from the very start."""
    groups = []
    position = used = current = 0
    for end in ends:
        group = []
        while position < end:
            origin = origins[current]
            taken = min(origin.rows - used, end - position)
            if taken:
                group.append(origin.window(used, taken))
            position, used = position + taken, used + taken
            if used == origin.rows:
                current, used = current + 1, 0
        groups.append(group)
    return groups
