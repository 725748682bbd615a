"""`Scale`: numbers to a common range."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
import pyarrow as pa

from recordmill.engine.chunk import Chunk
from recordmill.engine.flow import Collection, Flow, gather, stage
from recordmill.engine.task import Task
from recordmill.transforms.fitted.base import file_header, read_header
from recordmill.transforms.fitted.numbers import (
    NumberStep,
    as_floats,
    known_values,
    nothing_to_fit,
    save_fit,
)
from recordmill.transforms.lists import Mappers, null_like
from recordmill.transforms.step import step


@step
class Scale(NumberStep):
    """Rescales numbers, as float32. Null and NaN are not fitted on, and stay as they are."""

    _kind = "scale"
    _result_type = pa.float32()

    method: Literal["z_score", "min_max"] = "z_score"
    """To mean 0 and (population) deviation 1, or to the range from 0 to 1."""

    def _fit(self, flow: Flow, label: str, names: Sequence[str], target: str) -> Collection:
        moments = stage(flow.chunks, label, functools.partial(_chunk_moments, names=names))
        return gather(
            [moments], label, functools.partial(_save_scales, label, names, self.method, target)
        )

    @staticmethod
    def _load(path: str) -> Mappers:
        columns = read_header(path, "scale")["columns"]
        return {
            n: functools.partial(_scale, c["subtract"], c["divide"]) for n, c in columns.items()
        }


Moments = tuple[int, float, float, float, float]
"""Count, mean, sum of squared deviations, minimum and maximum."""
_NO_MOMENTS: Moments = (0, 0.0, 0.0, math.inf, -math.inf)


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


def _chunk_moments(chunk: Chunk, task: Task, names: Sequence[str]) -> dict[str, Moments]:
    moments = dict.fromkeys(names, _NO_MOMENTS)
    for rows in chunk.read(task):
        for name in names:
            if len(values := known_values(rows, name, task.label)):
                mean = float(values.mean())
                squares = float(np.square(values - mean).sum())
                own = len(values), mean, squares, float(values.min()), float(values.max())
                moments[name] = _merge_moments(moments[name], own)
    return moments


def _save_scales(
    label: str, names: Sequence[str], method: str, target: str, chunks: Sequence[dict[str, Moments]]
) -> list[tuple[int, None]]:
    columns = {}
    for name in names:
        count, mean, squares, low, high = functools.reduce(
            _merge_moments, (c[name] for c in chunks)
        )
        if not count:
            raise nothing_to_fit(label, name)
        deviation = math.sqrt(squares / count)
        subtract, divide = (mean, deviation) if method == "z_score" else (low, high - low)
        facts = {"count": count, "mean": mean, "std": deviation, "min": low, "max": high}
        columns[name] = facts | {"subtract": subtract, "divide": divide if low < high else 1.0}
    return save_fit(target, file_header("scale", columns, method=method))


def _scale(subtract: float, divide: float, values: pa.Array) -> pa.Array:
    return null_like(((as_floats(values) - subtract) / divide).astype(np.float32), values)
