"""What writing a dataset and reading it back does to the values."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

import pyarrow as pa

from recordmill.batches import no_rows
from recordmill.engine.compute.lists import map_items
from recordmill.io_connectors.codecs.flattening import flatten, has_struct
from recordmill.io_connectors.formats.tfrecord.nesting import storable
from recordmill.schema import item_type
from recordmill.serving.stored import Stored


class AsRead:
    def __init__(self, stored: Stored, schema: pa.Schema, lacking: Collection[str]) -> None:
        # A folder's name is read after the columns of its files.
        names = [name for name in schema.names if name not in stored.partition_by]
        self._names = [name for name in names + stored.partition_by if name not in lacking]
        self._fields = list(map(schema.field, self._names))
        self.changes_values = stored.format in ("tfrecord", "array_record") and any(
            storable(pa.nulls(0, field.type), field).type != field.type
            or has_struct(field.type)
            or item_type(field.type) == pa.float64()
            for field in self._fields
        )
        self._read_as_float64 = stored.float64_columns
        self._is_all = self._names == schema.names
        self.schema = self(no_rows(schema)).schema.remove_metadata()

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        batch = batch if self._is_all else batch.select(self._names)
        if not self.changes_values:
            return batch
        return pa.record_batch(dict(_as_features(batch, self._fields, self._read_as_float64)))


def _as_features(
    batch: pa.RecordBatch, fields: Sequence[pa.Field], read_as_float64: Collection[str]
) -> Iterator[tuple[str, pa.Array]]:
    for field, column in zip(fields, batch.columns, strict=True):
        for name, values in flatten(field.name, storable(column, field)):
            if item_type(values.type) == pa.float64():
                values = map_items(values, _widened if name in read_as_float64 else _rounded)
            yield name, values


def _rounded(values: pa.Array) -> pa.Array:
    return values.cast(pa.float32())


def _widened(values: pa.Array) -> pa.Array:
    return _rounded(values).cast(pa.float64())
