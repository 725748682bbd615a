"""Predicting a label from one column, for rows that the predictor has not seen."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recordmill.pipelines.audit.comparable import NULL_HASH

Array = NDArray[Any]


def predictions(known: Array, labels: Array, asked: Array) -> Iterator[Array]:
    """Each simple predictor's labels for the values `asked`, having learnt those of `known`.

    Values are hashes, or floats with NaN for null. Labels are class numbers, or floats to average.
    """
    if known.dtype == np.uint64:
        yield _by_value(known, labels, asked)
        return
    if len(values := np.sort(known[~np.isnan(known)])):
        distinct = np.unique(values)
        nearest = distinct[:-1] / 2 + distinct[1:] / 2
        # Bins outvote a few wrong labels, where the nearest value finds a threshold more exactly.
        bins = np.unique(values[:: math.isqrt(len(values))])
        for edges in nearest, bins:
            cells = (np.where(np.isnan(x), 0, 1 + edges.searchsorted(x)) for x in (known, asked))
            yield _by_value(next(cells), labels, next(cells))


def _by_value(known: Array, labels: Array, asked: Array) -> Array:
    """The usual label of each value. An unseen one gets that of all values but null."""
    values, cells = np.unique(known, return_inverse=True)
    filled = labels[known != NULL_HASH]
    pool = filled if len(filled) else labels
    at = np.minimum(values.searchsorted(asked), len(values) - 1)
    otherwise = _usual(np.zeros(len(pool), np.int64), pool)[0]
    return np.where(values[at] == asked, _usual(cells, labels)[at], otherwise)


def _usual(cells: Array, labels: Array) -> Array:
    """For each cell from 0 on, the mean label or the commonest class."""
    if labels.dtype == np.float64:
        return np.bincount(cells, labels) / np.bincount(cells)
    classes = int(labels.max()) + 1
    pairs, counts = np.unique(cells * classes + labels, return_counts=True)
    pairs = pairs[np.lexsort((-counts, pairs // classes))]
    return pairs[np.unique(pairs // classes, return_index=True)[1]] % classes
