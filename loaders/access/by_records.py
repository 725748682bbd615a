"""Plain TFRecord files on an object store that have no index, and are too large to keep."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordmill import resources
from recordmill.batches import edges_of
from recordmill.contracts import Context, Source, SourcePlan
from recordmill.io_connectors import storage
from recordmill.loaders.access.base import Numbers, Visit
from recordmill.loaders.access.by_splits import BySplits
from recordmill.loaders.access.fetching import Fetcher

# One request takes about as long as this many more bytes do.
_REQUEST_BYTES = 256 << 10


def suits(source: Source, plan: SourcePlan) -> bool:
    splits: Any = plan.splits
    return (
        getattr(source, "format", None) == "tfrecord"
        and not (source.reject_budget or getattr(source, "origin", False))
        and sum(split.size for split in splits) > resources.sizes().recent_batches
        and all(split.codec == "none" and storage.is_in_store(split.input.path) for split in splits)
    )


class ByRecords(BySplits):
    """A split is read once to find its records, and after that a row costs its own bytes."""

    @functools.cached_property
    def _offsets(self) -> dict[int, Numbers]:
        return {}

    def _picked(self, block: int, rows: Numbers, visit: Visit) -> list[pa.RecordBatch] | None:
        split: Any = self._splits[block]
        if visit.whole_blocks or len(rows) > max(split.size // _REQUEST_BYTES, 1):
            return super()._picked(block, rows, visit)
        if block not in self._offsets:
            self._offsets[block] = self._walk(block)
        offsets = self._offsets[block]

        def record(row: int) -> pa.RecordBatch:
            record_split = _part(split, int(offsets[row]), int(offsets[row + 1]))
            record_split = dataclasses.replace(
                record_split, rows=1, first_record=split.first_record + row
            )
            (batch,) = self._source.read(record_split, self._schema, Context())
            return batch

        return storage.in_parallel(record, rows.tolist(), self._path)

    def _walk(self, block: int) -> Numbers:
        split: Any = self._splits[block]
        whole = _part(split, split.start, split.end or split.input.size)
        frames = self._source.frames(whole, Context())  # type: ignore[attr-defined]
        sizes = pa.chunked_array([pc.binary_length(framed.array) for framed in frames], pa.int32())
        if len(sizes) != self.edges[block + 1] - self.edges[block]:
            raise self._changed(block)
        return edges_of(sizes.to_numpy().astype(np.int64)) + whole.start


def _part(split: Any, start: int, end: int) -> Any:
    """A split of this byte range. Its file seems to stop at `end`, so nothing is read ahead."""
    fetch = functools.partial(Fetcher().data, split.input)
    file = dataclasses.replace(split.input, fetch=fetch, size=end)
    return dataclasses.replace(split, input=file, start=start, end=end, size=end - start)
