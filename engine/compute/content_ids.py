"""Ids for rows that come from no one row: from their values, and their rank among equal rows."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from recordmill import resources
from recordmill.engine.compute.hashing import key_hash
from recordmill.randomness import Hashes, salt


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
        hashes = key_hash(map(_hashable, batch.columns), batch.num_rows, seed)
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


def _hashable(column: pa.Array) -> pa.Array:
    """A type that has no hash is left to the ranks."""
    try:
        key_hash([column[:1]], 1)
    except (pa.ArrowException, ValueError):
        return column.is_null()
    return column
