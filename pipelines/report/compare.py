"""Putting the datasets' samples of one column on a common scale."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.compute as pc

from recordmill.engine.compute import distributions
from recordmill.pipelines.report.profile import ColumnProfile, Sample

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


def distance(columns: Sequence[ColumnProfile | None], rows: Sequence[int]) -> float:
    """From 0 to 1: the largest share of rows that two of the datasets place differently."""
    present = [(column, count) for column, count in zip(columns, rows, strict=True) if column]
    if len(present) < len(columns) or len({column.kind for column, _ in present}) > 1:
        return 1.0
    return distributions.distance([_distribution(*pair) for pair in present])


def _distribution(column: ColumnProfile, rows: int) -> distributions.Distribution:
    samples = {part: getattr(column, part) for part in ("numbers", "texts", "lengths")}
    measures = {part: sample.values for part, sample in samples.items() if sample.seen}
    return distributions.Distribution.of_measures(rows, column.nulls, measures)
