"""A bounded sample of rows."""

from __future__ import annotations

import numpy as np

from recordmill import resources
from recordmill.randomness import Hashes


class RowSample:
    """The rows with the lowest priorities, one for each priority. A row is some 64-bit words."""

    def __init__(self, width: int) -> None:
        sizes = resources.sizes()
        self._limit = max(min(sizes.profiled_values, sizes.partition // (8 * width)), 1)
        self._parts = [(np.empty(0, np.uint64), np.empty((width, 0), np.uint64))]
        self._added = 0
        self._threshold = np.uint64(np.iinfo(np.uint64).max)

    def add(self, priorities: Hashes, words: Hashes) -> None:
        if (low := priorities < self._threshold).any():
            self._parts.append((priorities[low], words[:, low]))
            self._added += int(low.sum())
        if self._added > self._limit // 4:
            self._thin()

    def _thin(self) -> None:
        priorities, words = (np.hstack(arrays) for arrays in zip(*self._parts, strict=True))
        self._parts.clear()
        lowest = np.unique(priorities, return_index=True)[1][: self._limit]
        self._parts, self._added = [(priorities[lowest], words[:, lowest])], 0
        if len(lowest) == self._limit:
            self._threshold = priorities[lowest[-1]]

    def words(self) -> Hashes:
        """By column, and then by priority."""
        self._thin()
        return self._parts[0][1]
