"""`Scale`: numbers to a common range."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from recordmill.engine.compute.batch import (
    Stream,
    anonymous,
)
from recordmill.engine.compute.lists import Mappers, null_like
from recordmill.engine.logical.step import step
from recordmill.engine.physical.build_context import BroadcastRef
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.transforms.fitted.base import FittedColumns
from recordmill.transforms.fitted.header import file_header, read_header, reporting_damage
from recordmill.transforms.fitted.numbers import (
    NumberStep,
    as_floats,
    known_values,
    nothing_to_fit,
    save_fit,
)


@step
class Scale(NumberStep):
    """Rescales numbers, as float32. Null and NaN are not fitted on, and stay as they are."""

    _wire_name = "Scale"
    _kind = "scale"
    _result_type = pa.float32()

    method: Literal["z_score", "min_max"] = "z_score"
    """To mean 0 and (population) deviation 1, or to the range from 0 to 1."""

    def _fit(self, builder: PlanBuilder, columns: FittedColumns) -> BroadcastRef:
        names = columns.names
        moments = builder.map_partitions(functools.partial(_moments, names), _MOMENTS)
        return moments.broadcast(functools.partial(_save_scales, names, self.method), self._load)

    @staticmethod
    def _load(path: str) -> Mappers:
        columns = read_header(path, "scale")["columns"]
        with reporting_damage("scale"):
            return {
                name: functools.partial(_scale, float(own["subtract"]), float(own["divide"]))
                for name, own in columns.items()
            }


Moments = tuple[int, float, float, float, float]
"""Count, mean, sum of squared deviations, minimum and maximum."""
_NO_MOMENTS: Moments = (0, 0.0, 0.0, math.inf, -math.inf)
# Each partition gives one such row for each column, in order.
_MOMENTS = pa.schema(
    [("count", pa.int64()), *((name, pa.float64()) for name in ("mean", "squares", "min", "max"))]
)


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


def _save_scales(
    names: Sequence[str], method: str, moments: Partition, context: TaskContext, target: str
) -> None:
    found: list[Any] = [tuple(one.values()) for rows in moments for one in rows.data.to_pylist()]
    columns = {}
    for number, name in enumerate(names):
        count, mean, squares, low, high = functools.reduce(
            _merge_moments, found[number :: len(names)]
        )
        if not count:
            raise nothing_to_fit(context.label, name)
        deviation = math.sqrt(squares / count)
        subtract, divide = (mean, deviation) if method == "z_score" else (low, high - low)
        facts = {"count": count, "mean": mean, "std": deviation, "min": low, "max": high}
        columns[name] = facts | {"subtract": subtract, "divide": divide if low < high else 1.0}
    save_fit(target, file_header("scale", columns, method=method))


def _scale(subtract: float, divide: float, values: pa.Array) -> pa.Array:
    return null_like(((as_floats(values) - subtract) / divide).astype(np.float32), values)
