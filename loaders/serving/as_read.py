"""What writing a dataset and reading it back does to the values."""

from __future__ import annotations

from collections.abc import Collection, Iterator

import pyarrow as pa

from recordmill.batches import no_rows
from recordmill.io_connectors.codecs.flattening import flatten, has_struct
from recordmill.loaders.serving.stored import Stored
from recordmill.schema import item_type
from recordmill.transforms.lists import map_items


class AsRead:
    def __init__(self, stored: Stored, schema: pa.Schema, lacking: Collection[str]) -> None:
        # A folder's name is read after the columns of its files.
        names = [name for name in schema.names if name not in stored.partition_by]
        self._names = [name for name in names + stored.partition_by if name not in lacking]
        kinds = {name: schema.field(name).type for name in self._names}
        self._is_changed = stored.format == "tfrecord" and any(
            has_struct(kind) or item_type(kind) == pa.float64() for kind in kinds.values()
        )
        self._is_all = self._names == schema.names
        self.schema = self(no_rows(schema)).schema.remove_metadata()

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        batch = batch if self._is_all else batch.select(self._names)
        return pa.record_batch(dict(_as_features(batch))) if self._is_changed else batch


def _as_features(batch: pa.RecordBatch) -> Iterator[tuple[str, pa.Array]]:
    for pair in zip(batch.schema.names, batch.columns, strict=True):
        for name, values in flatten(*pair):
            is_wide = item_type(values.type) == pa.float64()
            yield name, map_items(values, _rounded) if is_wide else values


def _rounded(values: pa.Array) -> pa.Array:
    return values.cast(pa.float32()).cast(pa.float64())
