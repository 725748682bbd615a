"""The count, mean, spread and extremes of columns, gathered from all partitions."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from recordmill.engine.compute.batch import Stream, anonymous
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.transforms.fitted.numbers import known_values, nothing_to_fit

Moments = tuple[int, float, float, float, float]
"""Count, mean, sum of squared deviations, minimum and maximum."""
_NO_MOMENTS: Moments = (0, 0.0, 0.0, math.inf, -math.inf)
# Each partition gives one such row for each column, in order.
_MOMENTS = pa.schema(
    [("count", pa.int64()), *((name, pa.float64()) for name in ("mean", "squares", "min", "max"))]
)


def moments_of(builder: PlanBuilder, names: Sequence[str]) -> PlanBuilder:
    """Rows for `merged_moments`."""
    return builder.map_partitions(functools.partial(_moments, names), _MOMENTS)


def merged_moments(names: Sequence[str], moments: Partition, label: str) -> dict[str, Moments]:
    found: list[Any] = [tuple(one.values()) for rows in moments for one in rows.data.to_pylist()]
    merged = {}
    for number, name in enumerate(names):
        merged[name] = functools.reduce(_merge_moments, found[number :: len(names)])
        if not merged[name][0]:
            raise nothing_to_fit(label, name)
    return merged


def _merge_moments(one: Moments, other: Moments) -> Moments:
    if not one[0] or not other[0]:
        return one if one[0] else other
    count, gap = one[0] + other[0], other[1] - one[1]
    squares = one[2] + other[2] + gap * gap * one[0] * other[0] / count
    return (
        count,
        one[1] + gap * other[0] / count,
        squares,
        min(one[3], other[3]),
        max(one[4], other[4]),
    )


def _moments(names: Sequence[str], partition: Partition, context: TaskContext) -> Stream:
    moments = dict.fromkeys(names, _NO_MOMENTS)
    for rows in partition:
        for name in names:
            if len(values := known_values(rows, name, context.label)):
                mean = float(values.mean())
                squares = float(np.square(values - mean).sum())
                own = len(values), mean, squares, float(values.min()), float(values.max())
                moments[name] = _merge_moments(moments[name], own)
    columns = [list(column) for column in zip(*moments.values(), strict=True)]
    yield anonymous(pa.RecordBatch.from_arrays(columns, schema=_MOMENTS))
