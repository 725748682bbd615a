"""The distribution of a column's values, and the distance between distributions."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recordmill.batches import items
from recordmill.engine.compute.hashing import key_hash
from recordmill.engine.compute.sketches import EMPTY, Sketch, merge_sketches, sketch_of, summed
from recordmill.schema import is_list, is_number, item_type

_COMPARED_CHARACTERS = 60
# Few cells keep the distance between two small samples of the same thing small.
_CELLS = 10
_POINTS = 2048
# Stands for all texts that are too rare to be kept.
_OTHERS = -1.0


def measures_of(column: pa.Array) -> dict[str, pa.Array]:
    """A column's `texts` or `numbers`, with no nulls, and the `lengths` of its lists.

    Times count as seconds, and bytes as their sizes.
    """
    values, kind = items(column).drop_null(), item_type(column.type)
    measures = {"lengths": column.value_lengths().drop_null()} if is_list(column.type) else {}
    if kind == pa.binary():
        measures["numbers"] = pc.binary_length(values)
    elif pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        measures["numbers"] = values.cast(pa.timestamp("s"), safe=False).cast(pa.int64())
    elif is_number(kind):
        measures["numbers"] = values
    measures = {part: measure.cast(pa.float64(), safe=False) for part, measure in measures.items()}
    if kind in (pa.string(), pa.bool_()):
        texts = values.cast(pa.string())
        measures["texts"] = pc.utf8_slice_codeunits(texts, 0, _COMPARED_CHARACTERS)
    return measures


@dataclass
class Distribution:
    rows: int = 0
    nulls: int = 0
    count: int = 0
    """How many finite numbers, or bools, `total` sums."""
    total: float = 0.0
    sketches: dict[str, Sketch] = field(default_factory=dict)
    """By measure. Texts are there as hashes, so that none is stored before it is encoded."""

    @classmethod
    def of(cls, column: pa.Array) -> Distribution:
        measures, values = measures_of(column), items(column)
        distribution = cls.of_measures(len(column), column.null_count, measures)
        if values.type == pa.bool_():
            distribution.count = len(values) - values.null_count
            distribution.total = values.true_count
        return distribution

    @classmethod
    def of_measures(cls, rows: int, nulls: int, measures: Mapping[str, pa.Array]) -> Distribution:
        distribution = cls(rows, nulls)
        for part, values in measures.items():
            if part == "texts":
                numbers = (key_hash([values], len(values)) >> np.uint64(11)).astype(np.float64)
            else:
                numbers = values.filter(pc.is_finite(values)).to_numpy()
            distribution.sketches[part] = sketch_of(numbers)
            if part == "numbers":
                distribution.count, distribution.total = len(numbers), float(numbers.sum())
        return distribution

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Distribution:
        sketches = {
            part: (np.array(values, float), np.array(weights, float))
            for part, (values, weights) in stored["sketches"].items()
        }
        return cls(stored["rows"], stored["nulls"], stored["count"], stored["total"], sketches)

    def to_json(self) -> dict[str, Any]:
        sketches = {
            part: [half.tolist() for half in sketch] for part, sketch in self.sketches.items()
        }
        return vars(self) | {"sketches": sketches}

    def add(self, other: Distribution) -> None:
        self.rows += other.rows
        self.nulls += other.nulls
        self.count += other.count
        self.total += other.total
        for part, sketch in other.sketches.items():
            both = [self.sketches.get(part, EMPTY), sketch]
            merged = _commonest(both) if part == "texts" else merge_sketches(both, _POINTS)
            self.sketches[part] = merged


def _commonest(sketches: Sequence[Sketch]) -> Sketch:
    values, weights = summed(sketches)
    values[np.argsort(-weights, kind="stable")[_POINTS:]] = _OTHERS
    return summed([(values, weights)])


def distance(columns: Sequence[Distribution]) -> float:
    """From 0 to 1: the largest share of rows that two of them place differently."""
    null_rates = np.array([[column.nulls / max(column.rows, 1)] for column in columns])
    distances = [float(np.ptp(null_rates))]
    for part in ("numbers", "texts", "lengths"):
        sketches = [column.sketches.get(part, EMPTY) for column in columns]
        if any(len(values) for values, _ in sketches):
            shares = [(values, weights / (weights.sum() or 1)) for values, weights in sketches]
            cells = _text_cells(shares) if part == "texts" else _number_cells(shares)
            placed = np.hstack([null_rates, cells * (1 - null_rates)])
            distances += [np.abs(a - b).sum() / 2 for a, b in itertools.combinations(placed, 2)]
    return min(float(max(distances)), 1.0)


def _text_cells(shares: Sequence[Sketch]) -> NDArray[Any]:
    values, overall = summed(shares)
    overall[values == _OTHERS] = 0
    chosen = values[np.argsort(-overall, kind="stable")[:_CELLS]]
    top = np.array(
        [[weights[hashes == text].sum() for text in chosen] for hashes, weights in shares]
    )
    return np.hstack([top, 1 - top.sum(axis=1, keepdims=True)])


def _number_cells(shares: Sequence[Sketch]) -> NDArray[Any]:
    marks = np.linspace(0, 1, _CELLS + 1)
    deciles = [
        values[np.minimum(np.searchsorted(np.cumsum(weights), marks), len(values) - 1)]
        for values, weights in shares
        if len(values)
    ]
    edges = np.unique(np.concatenate(deciles))
    cells = (
        np.bincount(np.searchsorted(edges, numbers), w, len(edges) + 1) for numbers, w in shares
    )
    return np.array(list(cells))
