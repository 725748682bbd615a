"""How many bytes rows will take on disk, found by having the sink write them to nowhere."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recordmill.engine.compute.batch import Batch, coalesce
from recordmill.schema import is_list
from recordmill.sink_protocols import EncodesRows, MeasuresShards

_TRIAL_BYTES = 32 << 20
_TRIALS_PER_SHARD = 24
_POINTS_PER_SHARD = 64


@dataclass(frozen=True)
class SizeEstimator:
    sink: MeasuresShards
    schema: pa.Schema
    target: int
    encoded: bool

    def weigh(self, stream: Iterable[Batch]) -> NDArray[np.float64]:
        """Pairs of a number of consecutive rows and their bytes on disk."""
        spans = [np.empty((0, 2))]
        for weights in self._row_weights(stream):
            ends = np.cumsum(weights)
            marks = ends // (self.target / _POINTS_PER_SHARD)
            # A span ends on both sides of each mark, so that a large row stands alone.
            crossing = np.flatnonzero(np.diff(marks, prepend=0))
            starts = np.unique(np.concatenate([[0], crossing, crossing + 1]))
            starts = starts[starts < len(weights)]
            counts = np.diff(starts, append=len(weights))
            spans.append(np.column_stack([counts, np.add.reduceat(weights, starts)]))
        return np.concatenate(spans)

    def _row_weights(self, stream: Iterable[Batch]) -> Iterator[NDArray[np.float64]]:
        if self.encoded and isinstance(self.sink, EncodesRows) and self.sink.stores_rows_as_encoded:
            yield from (_bytes_in_memory(rows.data.column(0)) for rows in stream)
            return
        # Small trials show where the bytes lie. Compression and overhead depend on a file's size,
        # so trials about as large as a shard set the scale.
        scale = 1.0
        for block in coalesce(stream, _TRIAL_BYTES):
            weights = self._local_weights(block.data)
            ends, start = np.cumsum(weights), 0
            while start < block.size:
                stop = _stop(ends, start, self.target / scale)
                scale = self._trial(block.data[start:stop]) / weights[start:stop].sum()
                yield weights[start:stop] * scale
                start = stop

    def _local_weights(self, batch: pa.RecordBatch) -> NDArray[np.float64]:
        weights = np.sum([_bytes_in_memory(column) for column in batch.columns], axis=0)
        ends, empty = np.cumsum(weights), self._trial(batch[:0])
        wanted, ratio, start = max(self.target / _TRIALS_PER_SHARD, 2 * empty), 1.0, 0
        while start < batch.num_rows:
            stop = _stop(ends, start, wanted / ratio)
            size = max(self._trial(batch[start:stop]) - empty, 1)
            ratio = size / weights[start:stop].sum()
            if size < 2 * wanted or stop == start + 1:
                weights[start:stop] *= ratio
                start = stop
        return np.asarray(weights)

    def _trial(self, batch: pa.RecordBatch) -> int:
        return max(self.sink.measure(self.schema, batch, self.encoded), 1)


def _stop(ends: NDArray[np.float64], start: int, weight: float) -> int:
    """Where the rows from `start` reach `weight`, given their running sum. At least one."""
    before = ends[start - 1] if start else 0
    return max(int(np.searchsorted(ends, before + weight, "right")), start + 1)


def _bytes_in_memory(column: pa.Array) -> Any:
    if column.type in (pa.string(), pa.binary(), pa.large_binary()):
        lengths = pc.binary_length(column).fill_null(0).to_numpy()
        return lengths + (0.0 if column.type == pa.large_binary() else 4.0) + 1e-3
    if is_list(column.type):
        lengths = column.value_lengths().fill_null(0).to_numpy()
        return 4.0 + lengths * (column.nbytes / max(lengths.sum(), 1))
    return np.full(len(column), 1 + column.nbytes / len(column))


def ends_by_weight(weighed: Sequence[NDArray[np.float64]], target: int) -> list[int]:
    """The row counts at which shards of about `target` bytes end."""
    spans = np.concatenate([np.zeros((1, 2)), *weighed])
    rows, sizes = np.cumsum(spans, axis=0).T
    ends, filled = [0], 0.0
    while ends[-1] < rows[-1]:
        ends.append(max(round(np.interp(filled + target, sizes, rows)), ends[-1] + 1))
        filled = np.interp(ends[-1], rows, sizes)
    return ends[1:] or [0]
