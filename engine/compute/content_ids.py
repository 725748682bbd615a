"""Ids for rows that come from no one row: from their values, and their rank among equal rows."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from recordmill import resources
from recordmill.engine.compute.hashing import key_hash
from recordmill.engine.compute.int64_keys import fits_int64_key, to_int64_keys
from recordmill.randomness import Hashes, salt, scramble

_NULL = np.uint64(salt("null"))


class ContentIds:
    """For one stream. A row keeps its id when other rows come and go.

    It remembers `remembered_ids` rows. Then it starts again, with another seed.
    """

    def __init__(self, stream: int) -> None:
        self._stream, self._round = stream, 0
        self._runs: list[Hashes] = []
        """The hashes so far, in sorted runs of falling length."""

    def of(self, batch: pa.RecordBatch) -> Hashes:
        if sum(map(len, self._runs)) >= resources.sizes().remembered_ids:
            self._round, self._runs = self._round + 1, []
        seed = salt("content", self._stream, self._round)
        hashes = scramble(_summed(batch), seed)
        run = np.sort(hashes)
        ranks = np.arange(len(run))
        ranks -= np.maximum.accumulate(ranks * np.append(False, run[1:] != run[:-1]))
        for earlier in self._runs:
            firsts = np.searchsorted(earlier, run)
            met = np.flatnonzero(earlier.take(firsts, mode="clip") == run)
            ranks[met] += np.searchsorted(earlier, run[met], "right") - firsts[met]
        if ranks.any():
            hashes[np.argsort(hashes, kind="stable")] += ranks.view(np.uint64)
        while self._runs and len(self._runs[-1]) <= len(run):
            run = np.concatenate([self._runs.pop(), run])
            run.sort()
        self._runs.append(run)
        return hashes


def _summed(batch: pa.RecordBatch) -> Hashes:
    """Far cheaper than a hash of each value. Rows that collide only share their ranks."""
    total, term = np.zeros((2, batch.num_rows), np.uint64)
    for number, column in enumerate(batch.columns):
        total += np.multiply(_words(column), np.uint64(salt("column", number) | 1), out=term)
    return np.asarray(total)


def _words(column: pa.Array) -> Hashes:
    # A float has its changes in its high bits, most of which a product would lose.
    if fits_int64_key(column.type) and not pa.types.is_floating(column.type):
        words = to_int64_keys(column).view(np.uint64)
        return np.where(column.is_null(), _NULL, words) if column.null_count else words
    try:
        return key_hash([column], len(column))
    except (pa.ArrowException, ValueError):
        return np.zeros(len(column), np.uint64)
