"""Telling rows that two honest datasets could share by chance from rows that must be copies."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recordmill.batches import list_items
from recordmill.engine.compute.hashing import key_hash
from recordmill.pipelines.audit.comparable import NULL_HASH
from recordmill.randomness import Hashes
from recordmill.schema import is_list

_MOST_COLUMNS = 64
_FEW_VALUES = 32
_LONG_TEXT_BYTES, _LONG_LIST_ITEMS = 32, 16
_FALSE_ALARM = 1e-3
# These fill gaps, often in many columns at once. Zero and empty hash alike in every type.
_BLANKS = np.array([NULL_HASH, *(key_hash([pa.array([v])], 1)[0] for v in (0, ""))])


@dataclass(frozen=True)
class _Frequencies:
    """Of one column's values among the sampled rows."""

    column: int
    values: Hashes
    counts: NDArray[np.int64]
    rare: float
    """The chance of a value that the sample has once or never."""
    is_mostly_unique: bool

    @classmethod
    def of(cls, column: int, hashes: Hashes) -> _Frequencies:
        values, counts = np.unique(hashes, return_counts=True)
        once, twice = int((counts == 1).sum()), int((counts == 2).sum())
        # Good and Turing's estimate.
        rare = min(2 * (twice + 1) / max(once, 1), 1) / len(hashes)
        return cls(column, values, counts, rare, 2 * once > len(hashes))

    def counts_of(self, hashes: Hashes) -> NDArray[np.int64]:
        at = np.minimum(np.searchsorted(self.values, hashes), len(self.values) - 1)
        return np.where(self.values[at] == hashes, self.counts[at], 0)


class Rarity:
    """How unlikely a row is, going by a sample of the training set's distinct rows.

    Columns count as independent. Where they are not, that would make common rows look rare. So a
    column that follows from another is left out, and all those of few values together count for
    no more than one row of the sample.
    """

    def __init__(self, sample: Hashes) -> None:
        self._rows = sample.shape[1]
        columns = [_Frequencies.of(*entry) for entry in enumerate(sample)]
        columns.sort(key=lambda frequencies: -len(frequencies.values))
        self._columns: list[_Frequencies] = []
        candidates = columns[:_MOST_COLUMNS]
        while candidates:
            kept, *candidates = candidates
            self._columns.append(kept)
            if self._rows - len(kept.values) >= max(3, self._rows // 20):
                order = np.argsort(sample[kept.column])
                repeats = np.flatnonzero(np.diff(sample[kept.column][order]) == 0)
                earlier, later = order[repeats], order[repeats + 1]
                candidates = [
                    c
                    for c in candidates
                    if (sample[c.column, earlier] != sample[c.column, later]).any()
                ]

    def surprise(self, columns: Sequence[pa.Array], hashes: Hashes) -> NDArray[np.float64]:
        """For each row, minus the logarithm of the chance that a training row equals it."""
        of_few, of_many = np.zeros((2, hashes.shape[1]))
        for frequencies in self._columns:
            counts = frequencies.counts_of(hashes[frequencies.column])
            surprise = -np.log(np.where(counts > 1, counts / self._rows, frequencies.rare))
            surprise[(counts <= 1) & np.isin(hashes[frequencies.column], _BLANKS)] = 0
            if frequencies.is_mostly_unique:
                surprise[(counts <= 1) & _is_long(columns[frequencies.column])] = np.inf
            if frequencies.is_mostly_unique or len(frequencies.values) > _FEW_VALUES:
                of_many += surprise
            else:
                of_few += surprise
        return np.asarray(of_many + np.minimum(of_few, math.log(self._rows)))


def _is_long(values: pa.Array) -> NDArray[np.bool_]:
    if isinstance(values, pa.ExtensionArray):
        return _is_long(values.storage)
    if pa.types.is_struct(values.type):
        return np.asarray(np.any([_is_long(field) for field in values.flatten()], axis=0))
    if values.type in (pa.string(), pa.binary()):
        return np.asarray(pc.binary_length(values).fill_null(0)) >= _LONG_TEXT_BYTES
    if not is_list(values.type):
        return np.zeros(len(values), np.bool_)
    long = np.asarray(values.value_lengths().fill_null(0)) >= _LONG_LIST_ITEMS
    owners = np.repeat(np.arange(len(values)), np.asarray(values.value_lengths().fill_null(0)))
    long[owners[_is_long(list_items(values))]] = True
    return long


def least_surprise(train_rows: int, other_rows: int) -> float:
    """From which `surprise` on no row would be shared by chance."""
    return math.log(train_rows * other_rows / _FALSE_ALARM)


def exceeds_chance(twins: int, parted: int, train_rows: int, other_rows: int) -> bool:
    """Whether more pairs of equal rows lie across the datasets than a random split would part."""
    rows = train_rows + other_rows
    expected, seen = 2 * train_rows * other_rows / (rows * (rows - 1)), parted / max(twins, 1)
    # Among millions of pairs, the slightest unevenness would be significant.
    expected *= 1.25
    if seen <= expected:
        return False
    divergence = seen * math.log(seen / expected)
    if seen < 1:
        divergence += (1 - seen) * math.log((1 - seen) / (1 - expected))
    # Chernoff's bound on the binomial's tail.
    return math.exp(-twins * divergence) < _FALSE_ALARM
