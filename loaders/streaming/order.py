"""The order of a dataset's rows in one pass. Saved states depend on it: never change it."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Literal

import numpy as np

from recordmill.batches import edges_of
from recordmill.loaders.access.base import Numbers, Spans
from recordmill.randomness import permute, salt, scramble

Shuffle = Literal["blocks", "global", False]


def shuffled(count: int, seed: int) -> Numbers:
    """A permutation of `range(count)`. NumPy's generators may change between its versions."""
    bits = np.uint64(max(count - 1, 1).bit_length())
    numbers = np.arange(count, dtype=np.uint64)
    keys = np.sort((scramble(numbers, seed) >> bits << bits) | numbers)
    return (keys & ((np.uint64(1) << bits) - np.uint64(1))).view(np.int64)


@dataclass(eq=False)
class Passes:
    """Each pass is a sequence of all rows. A position past its end starts it again."""

    edges: Numbers
    shuffle: Shuffle
    seed: int

    def __post_init__(self) -> None:
        self.rows = int(self.edges[-1])
        self._blocks = functools.lru_cache(maxsize=2)(self._permuted_blocks)

    def _permuted_blocks(self, number: int) -> tuple[Numbers, Numbers]:
        blocks = shuffled(len(self.edges) - 1, salt("blocks", self.seed, number))
        return blocks, edges_of(np.diff(self.edges)[blocks])

    def spans(self, number: int, start: int, stop: int) -> list[Spans]:
        """With `blocks`. The pass begins at a random row, so that no row is always last."""
        blocks, edges = self._blocks(number)
        start, left, pieces = start + salt("first row", self.seed, number), stop - start, []
        while left:
            start %= self.rows
            stop = min(start + left, self.rows)
            chosen = slice(
                int(np.searchsorted(edges, start, "right")) - 1, int(np.searchsorted(edges, stop))
            )
            shift = self.edges[blocks[chosen]] - edges[chosen]
            pieces.append(
                Spans(
                    np.maximum(edges[chosen], start) + shift,
                    np.minimum(edges[1:][chosen], stop) + shift,
                )
            )
            start, left = stop, left - (stop - start)
        return pieces

    def at(self, numbers: Numbers, positions: Numbers) -> Numbers:
        """Without `blocks`: the row at each position of each pass."""
        positions = positions % self.rows
        if not self.shuffle:
            return positions
        seeds = scramble(numbers.astype(np.uint64), salt("rows", self.seed))
        return permute(
            positions.astype(np.uint64), np.full(len(positions), self.rows, np.uint64), seeds
        ).view(np.int64)
