"""Mergeable quantile sketches of bounded size."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Sketch = tuple[NDArray[Any], NDArray[Any]]
"""Rising values, and how many rows each stands for."""
EMPTY: Sketch = (np.empty(0), np.empty(0))


def sketch_of(values: NDArray[Any]) -> Sketch:
    distinct, counts = np.unique(values, return_counts=True)
    return distinct, counts * 1.0


def summed(sketches: Iterable[Sketch]) -> Sketch:
    values, weights = (np.concatenate(halves) for halves in zip(*sketches, strict=True))
    values, inverse = np.unique(values, return_inverse=True)
    return values, np.bincount(inverse, weights, len(values))


def merge_sketches(sketches: Iterable[Sketch], points: int) -> Sketch:
    values, weights = summed(sketches)
    if len(values) <= points:
        return values, weights
    # Each kept value also takes the weight of the dropped ones just below it.
    ranks = np.cumsum(weights)
    kept = np.unique(np.searchsorted(ranks, np.linspace(0, ranks[-1], points)))
    return values[kept], np.diff(ranks[kept], prepend=0)
