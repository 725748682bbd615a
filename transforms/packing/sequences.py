"""Rows whose columns are lists of one length, as flat values and the edges between rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill.batches import distinct, edges_of, list_offsets

Numbers = NDArray[np.int64]


class Sequences(NamedTuple):
    values: list[pa.Array]
    edges: Numbers
    """From 0 to the number of tokens."""

    @classmethod
    def of(cls, columns: Sequence[pa.Array]) -> Sequences:
        return cls([column.flatten() for column in columns], list_offsets(columns[0]))

    @classmethod
    def joined(cls, parts: Sequence[Sequences]) -> Sequences:
        if len(parts) == 1:
            return parts[0]
        values = map(pa.concat_arrays, zip(*(part.values for part in parts), strict=True))
        return cls(list(values), edges_of(np.concatenate([part.lengths for part in parts])))

    @property
    def tokens(self) -> int:
        return int(self.edges[-1])

    @property
    def lengths(self) -> Numbers:
        return np.diff(self.edges)

    def lists(self) -> list[pa.Array]:
        return [as_lists(self.edges, values) for values in self.values]

    def between(self, start: int, end: int) -> Sequences:
        """Those tokens, with the rows at both ends cut."""
        inner = self.edges[(self.edges > start) & (self.edges < end)] - start
        edges = np.concatenate([[0], inner, [end - start] if end > start else []]).astype(np.int64)
        return Sequences([values[start:end] for values in self.values], edges)

    def where(self, kept: NDArray[np.bool_]) -> Sequences:
        """The same rows with only some of their tokens."""
        if kept.all():
            return self
        return Sequences(
            [values.filter(kept) for values in self.values], edges_of(kept)[self.edges]
        )

    def cut_at(self, places: Numbers) -> Sequences:
        return Sequences(self.values, distinct(self.edges, places))

    def take(self, rows: NDArray[np.intp]) -> Sequences:
        return Sequences.of([lists.take(rows) for lists in self.lists()])

    def in_pieces(self, most: int) -> tuple[Sequences, Numbers]:
        """Each row cut into pieces of at most so many tokens, and each piece's number in its
        row."""
        counts = -(-self.lengths // most)
        numbers = positions(edges_of(counts))
        starts = self.edges[:-1].repeat(counts) + most * numbers
        return Sequences(self.values, np.append(starts, self.tokens)), numbers


def positions(edges: Numbers) -> Numbers:
    """Each value's number within its row."""
    return np.arange(edges[-1]) - edges[:-1].repeat(np.diff(edges))


def as_lists(edges: Numbers, values: pa.Array) -> pa.Array:
    return pa.ListArray.from_arrays(edges.astype(np.int32), values)
