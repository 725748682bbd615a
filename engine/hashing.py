"""The key hash and seeded randomness. Users' datasets depend on these values: never change them."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill.batches import list_items, list_offsets, map_entries, value_offsets
from recordmill.engine import _xxh64
from recordmill.schema import is_list, standard_type

Hashes = NDArray[np.uint64]


def digest(*facts: Any) -> str:
    """A SHA-256 of JSON values."""
    return hashlib.sha256(json.dumps(facts, default=str).encode()).hexdigest()


def salt(purpose: str, *numbers: int) -> int:
    """64 bits that are unrelated between purposes, so that a split does not shape the shards."""
    text = ":".join([purpose, *map(str, numbers)])
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "little")


def scramble(values: Hashes, seed: int | Hashes) -> Hashes:
    """Random-looking bits from each value. Different values never give the same bits."""
    bits = (values ^ np.asarray(seed, np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    return bits ^ (bits >> np.uint64(31))


def uniform(bits: Hashes) -> NDArray[np.float64]:
    """Numbers in [0, 1) from the top 53 bits."""
    return (bits >> np.uint64(11)) * 2.0**-53


def permute(ranks: Hashes, sizes: Hashes, seeds: Hashes) -> Hashes:
    """Where each rank lands in a seeded shuffle of `range(size)`, without building the shuffle."""
    half = ((np.frexp(sizes.astype(np.float64))[1] + 1) // 2).astype(np.uint64)
    places = ranks.copy()
    pending = np.arange(len(ranks))
    # A Feistel network permutes a power of four; walking its cycles brings a value back in range.
    while len(pending):
        width = half[pending]
        mask = (np.uint64(1) << width) - np.uint64(1)
        left, right = places[pending] >> width, places[pending] & mask
        for turn in range(6):
            left, right = right, left ^ (scramble(right, seeds[pending] + np.uint64(turn)) & mask)
        places[pending] = (left << width) | right
        pending = pending[places[pending] >= sizes[pending]]
    return places


def key_hash(columns: Iterable[pa.Array], rows: int, seed: int = 0) -> Hashes:
    """The hash of each row of the key columns, as docs/sharding.md defines it."""
    hashes = np.full(rows, seed, np.uint64)
    for column in columns if rows else ():
        data, offsets = _value_bytes(column, seed)
        null = column.is_null().to_numpy(zero_copy_only=False)
        _xxh64.update(hashes, data.view(np.uint8), offsets, null.view(np.uint8))
    return hashes


def _value_bytes(column: pa.Array, seed: int) -> tuple[NDArray[Any], NDArray[np.int64]]:
    kind, types, rows = column.type, pa.types, len(column)
    if isinstance(column, pa.ExtensionArray):
        return _value_bytes(column.storage.cast(standard_type(kind.storage_type)), seed)
    if types.is_map(kind):
        return _value_bytes(map_entries(column), seed)
    if is_list(kind):
        items = list_items(column)
        return key_hash([items], len(items), seed), 8 * list_offsets(column)
    if types.is_decimal(kind):
        column = column.cast(pa.string())
    if types.is_string(column.type) or types.is_binary(column.type):
        data = np.frombuffer(column.buffers()[2] or b"", np.uint8)
        return data, value_offsets(column).astype(np.int64)
    words: NDArray[Any]
    if types.is_struct(kind):
        words = key_hash(column.flatten(), rows, seed)
    elif types.is_floating(kind):
        # Adding zero makes -0.0 equal to 0.0.
        words = column.fill_null(0).to_numpy().astype(np.float64) + 0.0
        words[np.isnan(words)] = np.nan
    else:
        if types.is_temporal(kind):
            column = column.view(pa.int32() if kind.bit_width == 32 else pa.int64())
        words = column.cast(pa.int64(), safe=False).fill_null(0).to_numpy()
    return words, np.arange(0, 8 * rows + 1, 8, dtype=np.int64)
