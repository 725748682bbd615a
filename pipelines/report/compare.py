"""Putting the datasets' samples of one column on a common scale."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.compute as pc

from recordmill.pipelines.report.profile import Sample

_BINS = 30
_TOP_VALUES = 8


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
    counts = [np.histogram(np.clip(numbers, low, high), edges)[0] for numbers in values]
    return Histogram(edges, [histogram / max(histogram.sum(), 1) for histogram in counts], clipped)


def top_values(samples: Sequence[Sample]) -> list[tuple[str, list[float]]]:
    """The commonest values, each with its share in each dataset."""
    shares = []
    for sample in samples:
        values = sample.values
        counted = pc.value_counts(values).flatten()
        pairs = zip(counted[0].to_pylist(), counted[1].to_pylist(), strict=True)
        shares.append(Counter({value: count / len(values) for value, count in pairs}))
    overall = sum(shares, Counter[str]())
    return [
        (value, [by_value[value] for by_value in shares])
        for value, _ in overall.most_common(_TOP_VALUES)
    ]
