"""`Scale` and `Bucketize`: fitted steps on numbers."""

from __future__ import annotations

import functools
import itertools
import json
import math
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
import pydantic
from numpy.typing import NDArray

from recordmill.batches import items
from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors import storage
from recordmill.schema import is_number
from recordmill.transforms.engine.chunk import Chunk, Rows, coalesce, numbered
from recordmill.transforms.engine.flow import Collection, Flow, barrier, gather, stage
from recordmill.transforms.engine.spill import Pieces, Spilled, write_pieces
from recordmill.transforms.engine.task import Task
from recordmill.transforms.fitted.base import FittedStep, file_header, read_header
from recordmill.transforms.lists import Mappers, null_like, replace_items
from recordmill.transforms.step import each, step

Floats = NDArray[np.float64]
# Quantiles are exact up to this many distinct values in a column, and near it beyond.
SKETCH_POINTS = 1 << 16
_BLOCK_BYTES = 32 << 20
_SKETCH = pa.schema([("value", pa.float64()), ("weight", pa.float64())])


def _floats(values: pa.Array) -> Floats:
    """Null becomes NaN."""
    return np.asarray(values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def _known(rows: Rows, name: str, label: str) -> Floats:
    values = _floats(items(rows.batch.column(name)))
    if np.isinf(values).any():
        reason = f"step '{label}' cannot fit on an infinite value. Filter or clip it first."
        raise DataError(reason, column=name)
    return values[~np.isnan(values)]


def _nothing_to_fit(label: str, name: str) -> DataError:
    return DataError(f"step '{label}' found no value to fit on. Check `fit_on`.", column=name)


def _save(target: str, header: dict[str, Any]) -> list[tuple[int, None]]:
    storage.write_bytes(target, (json.dumps(header, indent=1, ensure_ascii=False) + "\n").encode())
    return [(0, None)]


@step
class _NumberStep(FittedStep):
    @staticmethod
    def _can_take(kind: pa.DataType) -> bool:
        return is_number(kind)


@step
class Scale(_NumberStep):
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
            if len(values := _known(rows, name, task.label)):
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
            raise _nothing_to_fit(label, name)
        deviation = math.sqrt(squares / count)
        subtract, divide = (mean, deviation) if method == "z_score" else (low, high - low)
        facts = {"count": count, "mean": mean, "std": deviation, "min": low, "max": high}
        columns[name] = facts | {"subtract": subtract, "divide": divide if low < high else 1.0}
    return _save(target, file_header("scale", columns, method=method))


def _scale(subtract: float, divide: float, values: pa.Array) -> pa.Array:
    return null_like(((_floats(values) - subtract) / divide).astype(np.float32), values)


@step
class Bucketize(_NumberStep):
    """Replaces a number with the count of edges that it reaches. Null and NaN become null."""

    _kind = "bucketize"

    num_buckets: Annotated[int, pydantic.Field(ge=2, le=10_000)] | None = None
    """Fit edges that make this many equally full buckets, or fewer where values repeat."""
    edges: Annotated[list[pydantic.FiniteFloat], pydantic.Field(min_length=1)] | None = None
    """Use these rising edges, and fit nothing."""

    def __post_init__(self) -> None:
        if self.edges and (self.num_buckets or self.fit_on or self.path):
            raise ConfigError("given edges need no num_buckets, fit_on or path.", key="edges")
        if any(low >= high for low, high in itertools.pairwise(self.edges or ())):
            raise ConfigError("should rise.", key="edges")

    def _saved(self) -> dict[str, Any] | None:
        return None if self.edges else super()._saved()

    def _schema(self, *inputs: pa.Schema) -> pa.Schema:
        if len(inputs) > 1 and not self.num_buckets:
            raise ConfigError("give `num_buckets` to fit edges, or give `edges`.")
        return super()._schema(*inputs)

    def _build(self, label: str, *flows: Flow) -> Flow:
        if not self.edges:
            return super()._build(label, *flows)
        names, schema = self._uses(flows[0].schema), self._schema(flows[0].schema)
        mappers = dict.fromkeys(names, functools.partial(_bucket, self.edges))
        return flows[0].then(
            label, each(functools.partial(replace_items, mappers, schema)), schema=schema
        )

    def _fit(self, flow: Flow, label: str, names: Sequence[str], target: str) -> Collection:
        sketches = stage(flow.chunks, label, functools.partial(_chunk_sketches, names=names))
        save = functools.partial(
            _save_edges, names=names, buckets=self.num_buckets or 0, target=target
        )
        return stage(barrier([sketches], label, _one_task), label, save)

    @staticmethod
    def _load(path: str) -> Mappers:
        columns = read_header(path, "bucketize")["columns"]
        return {name: functools.partial(_bucket, own["edges"]) for name, own in columns.items()}


Sketch = tuple[NDArray[Any], NDArray[Any]]
"""Rising values, and how many rows each stands for."""
_EMPTY: Sketch = (np.empty(0), np.empty(0))


def _merge_sketches(sketches: Iterable[Sketch], points: int) -> Sketch:
    values, weights = (np.concatenate(halves) for halves in zip(*sketches, strict=True))
    values, places = np.unique(values, return_inverse=True)
    weights = np.bincount(places, weights, len(values))
    if len(values) <= points:
        return values, weights
    # Each kept value also takes the weight of the dropped ones just below it.
    ranks = np.cumsum(weights)
    kept = np.unique(np.searchsorted(ranks, np.linspace(0, ranks[-1], points)))
    return values[kept], np.diff(ranks[kept], prepend=0)


def _chunk_sketches(chunk: Chunk, task: Task, names: Sequence[str]) -> Pieces:
    sketches = dict.fromkeys(names, _EMPTY)
    for rows in coalesce(chunk.read(task), _BLOCK_BYTES):
        for name in names:
            values, counts = np.unique(_known(rows, name, task.label), return_counts=True)
            sketches[name] = _merge_sketches(
                [sketches[name], (values, counts * 1.0)], SKETCH_POINTS
            )
    batches = (pa.RecordBatch.from_arrays(list(own), schema=_SKETCH) for own in sketches.values())
    return write_pieces(task, enumerate(Rows(batch, numbered(0, len(batch))) for batch in batches))


def _one_task(spills: Sequence[Pieces]) -> list[Chunk]:
    pieces = np.concatenate(spills)
    columns = range(len(spills[0]))
    return [Chunk(0, tuple(Spilled.whole(_SKETCH, pieces[pieces["bucket"] == n]) for n in columns))]


def _save_edges(chunk: Chunk, task: Task, names: Sequence[str], buckets: int, target: str) -> None:
    columns = {}
    for name, origin in zip(names, chunk.origins, strict=True):
        sketch = _EMPTY
        for rows in coalesce(origin.read(task), _BLOCK_BYTES):
            own = rows.batch.column(0).to_numpy(), rows.batch.column(1).to_numpy()
            sketch = _merge_sketches([sketch, own], 16 * SKETCH_POINTS)
        values, weights = sketch
        if not len(values):
            raise _nothing_to_fit(task.label, name)
        ranks = np.cumsum(weights)
        places = np.searchsorted(ranks, np.arange(1, buckets) * ranks[-1] // buckets, "right")
        columns[name] = {
            "count": int(ranks[-1]),
            "edges": values[np.unique(places[places > 0])].tolist(),
        }
    _save(target, file_header("bucketize", columns))


def _bucket(edges: Sequence[float], values: pa.Array) -> pa.Array:
    numbers = _floats(values)
    return pa.array(np.searchsorted(edges, numbers, "right"), pa.int64(), mask=np.isnan(numbers))
