"""How far a column differs between datasets, and whether sampling noise explains that."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recordmill.engine.compute.distributions import Distribution, distance
from recordmill.pipelines.report.profile import ColumnProfile
from recordmill.schema import is_number

_AMBER, _RED = 0.05, 0.25
_MEASURES = ("numbers", "texts", "lengths")
_PERMUTATIONS = 50
_DEVIATIONS = 4
# With this many rows the noise is already below amber, and more would only take longer.
_PERMUTED_ROWS = 10_000
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Drift:
    distance: float
    """From 0 to 1: the largest share of rows that two of the datasets place differently."""
    is_noise: bool = False
    """Whether it would be amber or red, but a random split of the same rows could differ so."""

    @property
    def level(self) -> str:
        if self.is_noise or self.distance < _AMBER:
            return "little"
        return "much" if self.distance >= _RED else "some"


@dataclass(frozen=True)
class _Side:
    rows: int
    nulls: int
    measures: dict[str, pa.Array]

    @classmethod
    def of(cls, column: ColumnProfile, rows: int) -> _Side:
        samples = {name: getattr(column, name) for name in _MEASURES}
        return cls(rows, column.nulls, {name: s.values for name, s in samples.items() if s.seen})

    def thinned(self, random: np.random.Generator) -> _Side:
        """With at most one value for each row, since the items of a list are not independent."""
        rows = min(self.rows, _PERMUTED_ROWS)
        nulls = round(self.nulls * rows / self.rows)
        measures = {
            name: values.take(random.permutation(len(values))[: rows - nulls])
            for name, values in self.measures.items()
        }
        return _Side(rows, nulls, measures)


def drift_of(columns: Sequence[ColumnProfile | None], rows: Sequence[int]) -> Drift:
    filled = [(column, count) for column, count in zip(columns, rows, strict=True) if count]
    present = [(column, count) for column, count in filled if column]
    # Types that were inferred from a few values may be narrower, or unknown.
    kinds = {column.kind for column, count in present if column.nulls < count}
    if len(present) < len(filled) or (len(kinds) > 1 and not all(map(is_number, kinds))):
        return Drift(1.0)
    sides = [_Side.of(*pair) for pair in present]
    pairs = [(side, other) for at, side in enumerate(sides) for other in sides[:at]]
    # Each pair by itself, so that a tiny dataset's noise hides no drift between large ones.
    drifts = sorted(((_distance(pair), pair) for pair in pairs), key=lambda entry: -entry[0])
    for measured, pair in (entry for entry in drifts if entry[0] >= _AMBER):
        if measured > _noise(pair) + _ROUNDING:
            return Drift(measured)
    largest = drifts[0][0] if drifts else 0.0
    return Drift(largest, is_noise=largest >= _AMBER)


def _distance(sides: Sequence[_Side]) -> float:
    return distance([Distribution.of_measures(s.rows, s.nulls, s.measures) for s in sides])


def _noise(pair: Sequence[_Side]) -> float:
    """A distance that hardly any random split of the two datasets' rows exceeds."""
    random = np.random.default_rng(0)
    sides = [side.thinned(random) for side in pair]
    rows = np.array([side.rows for side in sides])
    pools = {
        name: pa.concat_arrays(parts)
        for name in _MEASURES
        if (parts := [side.measures[name] for side in sides if name in side.measures])
    }
    distances = []
    for _ in range(_PERMUTATIONS):
        nulls = random.multivariate_hypergeometric(rows, sum(side.nulls for side in sides))
        share = (rows - nulls)[0] / max((rows - nulls).sum(), 1)
        dealt = [_Side(int(count), int(null), {}) for count, null in zip(rows, nulls, strict=True)]
        for name, pool in pools.items():
            shuffled, cut = pool.take(random.permutation(len(pool))), round(share * len(pool))
            dealt[0].measures[name], dealt[1].measures[name] = shuffled[:cut], shuffled[cut:]
        distances.append(_distance(dealt))
    return max(*distances, float(np.mean(distances) + _DEVIATIONS * np.std(distances)))
