"""Putting the datasets' samples of one column on a common scale."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.compute as pc

from recordmill.pipelines.report.profile import ColumnProfile, Sample

_BINS = 30
_TOP_VALUES = 8
# Few cells keep the distance between two small samples of the same thing small.
_COMPARED_CELLS = 10


@dataclass(frozen=True)
class Histogram:
    edges: Any
    shares: list[Any]
    """For each dataset, the share of its values in each bin."""
    clipped: bool


def histogram(samples: Sequence[Sample]) -> Histogram | None:
    values = [sample.values.to_numpy() if sample.seen else np.empty(0) for sample in samples]
    together = np.concatenate(values)
    if not len(together):
        return None
    low, high = np.quantile(together, [0.005, 0.995], method="nearest")
    least, most = together.min(), together.max()
    # A long tail would squeeze everything else into one bin.
    clipped = bool(low < high and most - least > 1.5 * (high - low))
    low, high = (low, high) if clipped else (least, most)
    if (together == np.round(together)).all() and high - low < 2 * _BINS:
        edges = low - 0.5 + np.arange(high - low + 2)
    else:
        edges = np.linspace(low, high if high > low else low + max(1, abs(low)), _BINS + 1)
    counts = [np.histogram(np.clip(own, low, high), edges)[0] for own in values]
    return Histogram(edges, [own / max(own.sum(), 1) for own in counts], clipped)


def top_values(samples: Sequence[Sample], most: int = _TOP_VALUES) -> list[tuple[str, list[float]]]:
    """The commonest values, each with its share in each dataset."""
    shares = []
    for sample in samples:
        values = sample.values
        counted = pc.value_counts(values).flatten()
        pairs = zip(counted[0].to_pylist(), counted[1].to_pylist(), strict=True)
        shares.append(Counter({value: count / len(values) for value, count in pairs}))
    overall = sum(shares, Counter[str]())
    return [(value, [own[value] for own in shares]) for value, _ in overall.most_common(most)]


def distance(columns: Sequence[ColumnProfile | None], rows: Sequence[int]) -> float:
    """From 0 to 1: the largest share of rows that two of the datasets place differently."""
    present = [(column, count) for column, count in zip(columns, rows, strict=True) if column]
    if len(present) < len(columns) or len({column.kind for column, _ in present}) > 1:
        return 1.0
    null_rates = np.array([[column.nulls / max(count, 1)] for column, count in present])
    found = [0.0]
    for part in ("numbers", "texts", "lengths"):
        samples = [getattr(column, part) for column, _ in present]
        if any(sample.seen for sample in samples):
            cells = _text_cells(samples) if part == "texts" else _number_cells(samples)
            shares = np.hstack([null_rates, cells * (1 - null_rates)])
            found += [np.abs(a - b).sum() / 2 for a, b in itertools.combinations(shares, 2)]
    return float(max(found))


def _text_cells(samples: Sequence[Sample]) -> Any:
    top = np.array([shares for _, shares in top_values(samples, _COMPARED_CELLS)]).T
    return np.hstack([top, 1 - top.sum(axis=1, keepdims=True)])


def _number_cells(samples: Sequence[Sample]) -> Any:
    values = [sample.values.to_numpy() for sample in samples]
    marks = np.linspace(0, 1, _COMPARED_CELLS + 1)
    edges = np.unique(
        [q for own in values if len(own) for q in np.quantile(own, marks, method="nearest")]
    )
    counts = [np.bincount(np.searchsorted(edges, own), minlength=len(edges) + 1) for own in values]
    return np.array([own / max(own.sum(), 1) for own in counts])
