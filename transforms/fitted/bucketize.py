"""`Bucketize`: numbers to the buckets between given or fitted edges."""

from __future__ import annotations

import functools
import heapq
import itertools
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pydantic

from recordmill import resources
from recordmill.engine.compute.batch import (
    Batch,
    Stream,
    anonymous,
    coalesce,
)
from recordmill.engine.compute.lists import Mappers, replace_items
from recordmill.engine.compute.sketches import EMPTY, Sketch, merge_sketches, sketch_of
from recordmill.engine.logical.step import step
from recordmill.engine.physical.build_context import BroadcastRef, BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.engine.shuffle.ordering import ByIds
from recordmill.engine.shuffle.partitioning import HashPartitioning
from recordmill.errors import ConfigError
from recordmill.randomness import scramble
from recordmill.transforms.fitted.base import FittedColumns
from recordmill.transforms.fitted.header import file_header, read_header, reporting_damage
from recordmill.transforms.fitted.numbers import (
    Floats,
    NumberStep,
    as_floats,
    known_values,
    nothing_to_fit,
    save_fit,
)

_BLOCK_BYTES = 32 << 20
# The id of such a row is a hash of its column's number.
_SKETCH = pa.schema([("column", pa.int64()), ("value", pa.float64()), ("weight", pa.float64())])
_EDGES = pa.schema(
    [("column", pa.int64()), ("count", pa.int64()), ("edges", pa.list_(pa.float64()))]
)


@step
class Bucketize(NumberStep):
    """Replaces a number with the count of edges that it reaches. Null and NaN become null."""

    _wire_name = "Bucketize"
    _kind = "bucketize"

    num_buckets: Annotated[int, pydantic.Field(ge=2, le=10_000)] | None = None
    """Fit edges that make this many buckets, as equally full as repeated values allow."""
    edges: Annotated[list[pydantic.FiniteFloat], pydantic.Field(min_length=1)] | None = None
    """Use these rising edges, and fit nothing."""

    def __post_init__(self) -> None:
        if self.edges and (self.num_buckets or self.fit_on or self.path):
            raise ConfigError("given edges need no num_buckets, fit_on or path.", key="edges")
        if any(low >= high for low, high in itertools.pairwise(self.edges or ())):
            raise ConfigError("should rise.", key="edges")

    @functools.cached_property
    def _saved(self) -> dict[str, Any] | None:
        return None if self.edges else super()._saved

    @property
    def _encoding(self) -> Any:
        return self.edges or super()._encoding

    def _stored_options(self, names: Sequence[str]) -> dict[str, Any]:
        return super()._stored_options(names) | {"edges": self.edges}

    def _check(self, columns: FittedColumns, *fitted_on: pa.Schema) -> None:
        if fitted_on and not self.num_buckets:
            raise ConfigError("give `num_buckets` to fit edges, or give `edges`.")
        super()._check(columns, *fitted_on)

    def _revision(self, columns: FittedColumns, *fitted_on: pa.Schema) -> int:
        is_revised = self._fits or pa.float32() in self._item_types(columns, *fitted_on)
        return 2 if is_revised else super()._revision(columns, *fitted_on)

    def _mappers(self, names: Sequence[str]) -> Mappers:
        if self.edges:
            return dict.fromkeys(names, functools.partial(_bucket, self.edges))
        return super()._mappers(names)

    def _build(
        self, columns: FittedColumns, context: BuildContext, *inputs: PlanBuilder
    ) -> PlanBuilder:
        if not self.edges:
            return super()._build(columns, context, *inputs)
        apply = functools.partial(replace_items, self._mappers(columns.names), context.schema)
        builder = self._without_misfits(inputs[0], columns.names)
        return builder.map_batches(apply, context.schema, columns=len(columns.names))

    def _fit(self, builder: PlanBuilder, columns: FittedColumns) -> BroadcastRef:
        names = columns.names
        sketches = builder.map_partitions(functools.partial(_sketches, names), _SKETCH)
        find = functools.partial(_edges, self.num_buckets or 0)
        edges = sketches.map_partitions(find, _EDGES, needs=HashPartitioning(), order=ByIds())
        return edges.broadcast(functools.partial(_save_edges, names), self._load)

    @staticmethod
    def _load(path: str) -> Mappers:
        columns = read_header(path, "bucketize")["columns"]
        with reporting_damage("list of edges"):
            return {
                name: functools.partial(_bucket, [float(edge) for edge in own["edges"]])
                for name, own in columns.items()
            }


def _sketches(names: Sequence[str], partition: Partition, context: TaskContext) -> Stream:
    sketches = dict.fromkeys(names, EMPTY)
    for rows in coalesce(partition, _BLOCK_BYTES):
        for name in names:
            own = sketch_of(known_values(rows, name, context.label))
            sketches[name] = merge_sketches([sketches[name], own], resources.sizes().sketch_points)
    for number, (values, weights) in enumerate(sketches.values()):
        numbers = np.full(len(values), number)
        batch = pa.RecordBatch.from_arrays([numbers, values, weights], schema=_SKETCH)
        yield Batch(batch, scramble(numbers.astype(np.uint64), 0))


def _column_by_column(sketches: Partition) -> Iterator[tuple[int, Sketch]]:
    for rows in coalesce(sketches, _BLOCK_BYTES):
        numbers, values, weights = (column.to_numpy() for column in rows.data.columns)
        starts = np.flatnonzero(np.diff(numbers, prepend=-1)).tolist()
        for start, stop in itertools.pairwise([*starts, rows.size]):
            yield int(numbers[start]), (values[start:stop], weights[start:stop])


def _edges(buckets: int, sketches: Partition, context: TaskContext) -> Stream:
    for number, parts in itertools.groupby(_column_by_column(sketches), lambda part: part[0]):
        sketch = EMPTY
        for _, part in parts:
            sketch = merge_sketches([sketch, part], 16 * resources.sizes().sketch_points)
        values, weights = sketch
        row = [number], [int(weights.sum())], [values[_first_places(weights, buckets)]]
        yield anonymous(pa.RecordBatch.from_arrays(list(row), schema=_EDGES))


def _first_places(weights: Floats, buckets: int) -> list[int]:
    """With which of the rising values each bucket but the first begins."""
    before = np.append(0, np.cumsum(weights))
    quantiles = np.searchsorted(before[1:], np.arange(1, buckets) * before[-1] // buckets, "right")
    places = sorted({*quantiles.tolist()} - {0})
    # A common value takes several quantiles. The buckets that are left over halve the fullest.
    divisible: list[tuple[float, int, int]] = []
    new = list(itertools.pairwise([0, *places, len(weights)]))
    while len(places) + 1 < min(buckets, len(weights)):
        for start, stop in new:
            if stop - start > 1:
                heapq.heappush(divisible, (before[start] - before[stop], start, stop))
        _, start, stop = heapq.heappop(divisible)
        middle = (before[start] + before[stop]) / 2
        places.append(start + 1 + int(np.abs(before[start + 1 : stop] - middle).argmin()))
        new = [(start, places[-1]), (places[-1], stop)]
    return sorted(places)


def _save_edges(names: Sequence[str], edges: Partition, context: TaskContext, target: str) -> None:
    found = {names[own.pop("column")]: own for rows in edges for own in rows.data.to_pylist()}
    if missing := [name for name in names if name not in found]:
        raise nothing_to_fit(context.label, missing[0])
    save_fit(target, file_header("bucketize", {name: found[name] for name in names}))


def _bucket(edges: Sequence[float], values: pa.Array) -> pa.Array:
    numbers = as_floats(values)
    buckets = np.searchsorted(_as_written_in(values.type, np.asarray(edges)), numbers, "right")
    return pa.array(buckets, pa.int64(), mask=np.isnan(numbers))


def _as_written_in(kind: pa.DataType, edges: Floats) -> Floats:
    """A value that is written like an edge reaches it, though its type rounds it otherwise."""
    with np.errstate(over="ignore", invalid="ignore"):
        if kind == pa.float32():
            return edges.astype(np.float32).astype(np.float64)
        if pa.types.is_decimal(kind):
            # Fitted files up to release 0.3.0 have edges that are off in their last bits.
            rounded = edges.round(kind.scale)
            is_near = np.abs(rounded - edges) <= 4 * np.spacing(np.abs(edges))
            return np.where(is_near & (np.abs(edges) < 10.0 ** (14 - kind.scale)), rounded, edges)
    return edges
