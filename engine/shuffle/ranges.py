"""Cutting sort keys into ranges that are about equally full, from a sample."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordmill.batches import value_offsets
from recordmill.engine.compute.batch import Batch, with_positions
from recordmill.engine.shuffle import _ranges
from recordmill.io_connectors.codecs.value_text import TEXT, joined
from recordmill.randomness import Hashes, salt, scramble

KEYS = pa.large_binary()
_KEYS_PER_RANGE = 64
_SEED = salt("sample of sort keys")


@dataclass(frozen=True)
class KeySample:
    keys: pa.Array
    size: int
    """How many bytes of rows it stands for."""


def as_keys(columns: Sequence[Hashes]) -> pa.Array:
    """Bytes that compare as the columns of numbers do."""
    words = np.empty((len(columns[0]), len(columns)), ">u8")
    for number, column in enumerate(columns):
        words[:, number] = column
    offsets = np.arange(0, words.nbytes + 1, 8 * len(columns), dtype=np.int64)
    return pa.Array.from_buffers(KEYS, len(words), [None, *map(pa.py_buffer, (offsets, words))])


def joined_keys(parts: Sequence[pa.Array | bytes]) -> pa.Array:
    """A null counts as no bytes."""
    if len(parts) == 1:
        return parts[0]
    texts = (part if isinstance(part, bytes) else part.view(TEXT) for part in parts)
    return joined(*texts, null="").view(KEYS)


def sampled(
    stream: Iterable[Batch], first_position: int, rows: int, ranges: int
) -> Iterable[tuple[Batch, Hashes]]:
    """Enough of `rows` rows, with their positions, to cut them into `ranges`."""
    every = max(1, rows // (_KEYS_PER_RANGE * ranges))
    for batch, positions in with_positions(stream, first_position):
        # At random, since every nth row could keep step with a pattern in the data.
        picked = np.flatnonzero(scramble(positions, _SEED) % np.uint64(every) == 0)
        if len(picked):
            yield batch.take(picked), positions[picked]


def edges_of(samples: Sequence[KeySample], ranges: int) -> pa.Array:
    """Where each range but the first begins. None is the lowest key, so no range gets all."""
    filled = [sample for sample in samples if len(sample.keys)]
    if not filled:
        return pa.array([], KEYS)
    keys = pa.concat_arrays([sample.keys for sample in filled])
    weights = np.concatenate([np.full(len(s.keys), s.size / len(s.keys)) for s in filled])
    order = pc.sort_indices(keys).to_numpy()
    below = np.cumsum(weights[order]) - weights[order]
    positions = np.searchsorted(below, np.arange(1, ranges) * weights.sum() / ranges)
    positions = np.unique(np.minimum(positions, len(keys) - 1))
    return pc.unique(keys.take(order[positions[positions > 0]]))


def range_of(keys: pa.Array, edges: pa.Array) -> Hashes:
    numbers = np.zeros(len(keys), np.uint64)
    if len(keys) and len(edges):
        key_bytes, edge_bytes = (
            np.frombuffer(array.buffers()[2], np.uint8) for array in (keys, edges)
        )
        _ranges.find(key_bytes, value_offsets(keys), edge_bytes, value_offsets(edges), numbers)
    return numbers
