"""Small operations on streams of rows that several steps share."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from recordmill.engine.compute.batch import Batch, Stream
from recordmill.randomness import Hashes

POSITIONS = pa.schema([("place", pa.null())])
"""The schema of batches that carry only ids."""


def as_positions(positions: Hashes) -> Batch:
    return Batch(pa.record_batch([pa.nulls(len(positions))], schema=POSITIONS), positions)


def sorted_ids(stream: Iterable[Batch]) -> Hashes:
    return np.sort(np.concatenate([np.empty(0, np.uint64), *(rows.ids for rows in stream)]))


def in_slices(stream: Iterable[Batch], most: int) -> Stream:
    """The same rows, in batches of at most `most` rows."""
    return (rows.slice(start, most) for rows in stream for start in range(0, rows.size, most))
