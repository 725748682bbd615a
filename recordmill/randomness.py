"""Seeded randomness. Users' datasets and saved states depend on these values: never change them."""

from __future__ import annotations

import hashlib

import numpy as np
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]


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
