"""`Bucketize`: numbers to the buckets between given or fitted edges."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pydantic
from numpy.typing import NDArray

from recordmill.engine.chunk import Chunk, Rows, coalesce, numbered
from recordmill.engine.flow import Collection, Flow, barrier, stage
from recordmill.engine.spill import Pieces, Spilled, write_pieces
from recordmill.engine.task import Task
from recordmill.errors import ConfigError
from recordmill.transforms.fitted.base import file_header, read_header
from recordmill.transforms.fitted.numbers import (
    NumberStep,
    as_floats,
    known_values,
    nothing_to_fit,
    save_fit,
)
from recordmill.transforms.lists import Mappers, replace_items
from recordmill.transforms.step import each, step

# Quantiles are exact up to this many distinct values in a column, and near it beyond.
SKETCH_POINTS = 1 << 16
_BLOCK_BYTES = 32 << 20
_SKETCH = pa.schema([("value", pa.float64()), ("weight", pa.float64())])


@step
class Bucketize(NumberStep):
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
        operation = each(functools.partial(replace_items, mappers, schema), len(names))
        return flows[0].then(label, operation, schema=schema)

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
            values, counts = np.unique(known_values(rows, name, task.label), return_counts=True)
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
            raise nothing_to_fit(task.label, name)
        ranks = np.cumsum(weights)
        places = np.searchsorted(ranks, np.arange(1, buckets) * ranks[-1] // buckets, "right")
        columns[name] = {
            "count": int(ranks[-1]),
            "edges": values[np.unique(places[places > 0])].tolist(),
        }
    save_fit(target, file_header("bucketize", columns))


def _bucket(edges: Sequence[float], values: pa.Array) -> pa.Array:
    numbers = as_floats(values)
    return pa.array(np.searchsorted(edges, numbers, "right"), pa.int64(), mask=np.isnan(numbers))
