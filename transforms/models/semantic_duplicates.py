"""`DeduplicateSemantic`: vectors are compared within the clusters of a k-means.

Each vector goes to its few nearest clusters, so that two close ones share at least one. The rows
stay where they are, and only the places of the duplicates come back.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pydantic
from numpy.typing import NDArray

from recordmill.batches import list_offsets, value_offsets
from recordmill.engine.compute.batch import Batch, Stream, coalesce, with_positions
from recordmill.engine.compute.fields import FieldPath, require_field
from recordmill.engine.compute.streams import POSITIONS, as_positions, in_slices
from recordmill.engine.logical.bound_step import BoundStep, reading
from recordmill.engine.logical.step import KEEPS_SOME, RowFacts, step
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.engine.shuffle.by_columns import ByColumns
from recordmill.engine.shuffle.partitioning import HashPartitioning
from recordmill.errors import ConfigError, DataError
from recordmill.options import Location, require_extra
from recordmill.randomness import Hashes, scramble
from recordmill.schema import is_list, type_name
from recordmill.transforms.rows.dropping import DroppingStep

_VECTORS = pa.schema([("vector", pa.binary())])
_MEMBERS = pa.schema([("cluster", pa.int64()), ("place", pa.uint64()), *_VECTORS])
_REASON = "semantic_duplicate"
_ALL_PAIRS_UP_TO = 20_000
_SAMPLE_PER_CLUSTER, _SAMPLE_BYTES, _ROUNDS = 16, 256 << 20, 6
_BLOCK_ROWS = 2048
# A vector's cosine with its copy may fall this short of 1.
_ROUNDING = 2e-6
Floats = NDArray[np.float32]


@step
class DeduplicateSemantic(DroppingStep):
    """Drops each row whose vector is close to that of an earlier row, kept or not."""

    _wire_name = "DeduplicateSemantic"

    column: str = "embedding"
    """Lists of numbers, all of one length. A row whose list is null, zero or not finite stays."""
    similarity: Annotated[float, pydantic.Field(gt=0, le=1)] = 0.95
    """The least cosine of two duplicates."""
    probes: Annotated[int, pydantic.Field(ge=1, le=64)] = 4
    """In how many clusters each row is compared. More miss fewer pairs, and take longer."""
    dropped: Location | None = None
    """A folder for the dropped rows, as Parquet with a column `reason`."""

    def __post_init__(self) -> None:
        require_extra("models", "faiss")

    @property
    def _rows(self) -> RowFacts:
        return replace(KEEPS_SOME, depends_on="all", unshared_inputs=(0,), sees_all_parts=True)

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        path = require_field(inputs[0], self.column, "column")
        kind = path.field(inputs[0]).type
        item = kind.value_type if is_list(kind) else pa.null()
        if not (pa.types.is_floating(item) or pa.types.is_integer(item)):
            reason = (
                f"should be a list of numbers, not {type_name(kind)}. `embed` makes one of a text."
            )
            raise ConfigError(reason, key="column")
        return BoundStep(
            schema=self._schemas(inputs[0]),
            reads=[reading([path.column])],
            drop_reason=_REASON,
            build=functools.partial(self._build, path),
        )

    def _build(
        self, path: FieldPath, _: BuildContext, builder: PlanBuilder
    ) -> dict[str, PlanBuilder]:
        vectors = builder.map_partitions(functools.partial(_unit_vectors, path), _VECTORS)
        centres = vectors.broadcast_value(functools.partial(_centres, path))
        members = vectors.map(functools.partial(_members, self.probes), _MEMBERS, using=centres)
        duplicates = members.sized(builder.size * self.probes / 2).map_partitions(
            functools.partial(_duplicates, self.similarity),
            POSITIONS,
            needs=HashPartitioning(),
            order=ByColumns.parse(["cluster", "place"], _MEMBERS, "column"),
        )
        return self._dropping_positions(_REASON, builder, duplicates.sized(builder.size / 100))


def _unit_vectors(path: FieldPath, partition: Partition, context: TaskContext) -> Stream:
    """As `float16`, since each is spilled several times. Their ids are their places."""
    for rows, positions in with_positions(partition, partition.first_position):
        lists = path.values(rows.data)
        lengths = np.diff(list_offsets(lists))
        if not (width := _one_width(path, lengths[lengths > 0], context)):
            continue
        values = lists.flatten().cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False)
        matrix = values.reshape(-1, width)
        norms = np.linalg.norm(matrix, axis=1)
        if (usable := np.isfinite(norms) & (norms > 0)).any():
            halves = pa.array((matrix[usable] / norms[usable, None]).ravel()).cast(pa.float16())
            offsets = pa.py_buffer(np.arange(usable.sum() + 1, dtype=np.int32) * (2 * width))
            column = pa.Array.from_buffers(
                pa.binary(), usable.sum(), [None, offsets, halves.buffers()[1]]
            )
            yield Batch(pa.record_batch([column], _VECTORS), positions[lengths > 0][usable])


def _one_width(path: FieldPath, widths: Any, context: TaskContext) -> int:
    if len(widths) and np.min(widths) != np.max(widths):
        reason = (
            f"step '{context.label}' met lists of {np.min(widths)} and of {np.max(widths)} numbers."
        )
        raise DataError(f"{reason} Embed all rows with one model.", column=str(path))
    return int(widths[0]) if len(widths) else 0


def _matrix(column: pa.Array) -> Floats:
    data, offsets = column.buffers()[2], value_offsets(column)
    halves = np.frombuffer(data, np.float16)[offsets[0] // 2 : offsets[-1] // 2]
    matrix: Floats = halves.astype(np.float32).reshape(len(column), -1)
    return matrix / np.sqrt(np.einsum("rd,rd->r", matrix, matrix))[:, None]


def _faiss() -> Any:
    import faiss

    # The job's workers already fill the cores.
    faiss.omp_set_num_threads(1)
    return faiss


def _centres(path: FieldPath, vectors: Partition, context: TaskContext) -> Floats | None:
    """None if there are so few rows that all pairs are compared."""
    count, widths, sample, clusters = vectors.spilled_rows or 0, [0], [], 0
    for rows, numbers in with_positions(vectors, 0):
        width = len(rows.data["vector"][0].as_py()) // 2
        widths = [_one_width(path, [widths[0] or width, width], context)]
        clusters = min(2 * math.isqrt(count), _SAMPLE_BYTES // (4 * width * _SAMPLE_PER_CLUSTER))
        drawn = scramble(numbers, 0) % np.uint64(count) < clusters * _SAMPLE_PER_CLUSTER
        if count > _ALL_PAIRS_UP_TO and drawn.any():
            sample.append(_matrix(rows.data["vector"].filter(drawn)))
    if not sample:
        return None
    means = _faiss().Kmeans(
        widths[0], clusters, niter=_ROUNDS, spherical=True, min_points_per_centroid=1
    )
    means.train(np.concatenate(sample))
    return np.asarray(means.centroids)


def _members(probes: int, stream: Stream, _: TaskContext, side: Floats | None) -> Stream:
    for rows in in_slices(stream, _BLOCK_ROWS):
        nearest = np.zeros((rows.size, 1), np.int64)
        if side is not None:
            faiss, matrix = _faiss(), _matrix(rows.data["vector"])
            nearest = faiss.knn(matrix, side, min(probes, len(side)), faiss.METRIC_INNER_PRODUCT)[1]
        for clusters in np.ascontiguousarray(nearest.T):
            columns = [clusters, rows.ids, rows.data["vector"]]
            yield Batch(pa.record_batch(columns, _MEMBERS), scramble(clusters.view(np.uint64), 0))


def _blocks(members: Partition) -> Iterator[tuple[int, Hashes, Floats]]:
    """Runs of one cluster's rows."""
    for rows in in_slices(coalesce(members, 4 << 20), _BLOCK_ROWS):
        clusters, places = (rows.data[name].to_numpy() for name in ("cluster", "place"))
        edges = np.flatnonzero(np.diff(clusters)) + 1
        own = np.split(places, edges), np.split(_matrix(rows.data["vector"]), edges)
        yield from zip(clusters[[0, *edges]].tolist(), *own, strict=True)


def _duplicates(similarity: float, members: Partition, context: TaskContext) -> Stream:
    current, earlier = -1, list[Floats]()
    for cluster, places, block in _blocks(members):
        if cluster != current:
            current, earlier = cluster, []
        highest = np.tril(block @ block.T, -1).max(axis=1)
        for other in earlier:
            open_rows = np.flatnonzero(highest < similarity - _ROUNDING)
            highest[open_rows] = (block[open_rows] @ other.T).max(axis=1)
        # A copy adds nothing, and a page may have millions.
        if (is_new := highest < 1 - _ROUNDING).any():
            earlier.append(block[is_new])
        context.task.staging_area.heartbeat()
        yield as_positions(places[highest >= similarity - _ROUNDING])
