"""`write_tfrecord`."""

from __future__ import annotations

from typing import Any, ClassVar

import pyarrow as pa

from recordmill.contracts import Context
from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors.codecs.flattening import flat_schema
from recordmill.io_connectors.codecs.json_values.encoding import require_json_form
from recordmill.io_connectors.datasets.manifest import read_manifest
from recordmill.io_connectors.datasets.row_index import OFFSETS
from recordmill.io_connectors.datasets.row_sink import RowSink
from recordmill.io_connectors.formats.tfrecord.encoder import encode_examples
from recordmill.io_connectors.formats.tfrecord.features import RecordType, feature_spec
from recordmill.io_connectors.formats.tfrecord.framing import frame
from recordmill.io_connectors.formats.tfrecord.nesting import as_json, storable_schema
from recordmill.schema import JSON, first_repeat, item_type, standard_type, type_name, with_floats
from recordmill.sink_protocols import KeepsJson


class TFRecordSink(RowSink, KeepsJson):
    """Writes TFRecord shards, one record per row."""

    _wire_name = "TFRecordSink"
    format: ClassVar[str] = "tfrecord"
    suffix: ClassVar[str] = ".tfrecord"
    indexed: ClassVar[bool] = True
    stores_types: ClassVar[bool] = False
    # Its records have checksums of their own.
    _index_magic: ClassVar[bytes] = OFFSETS

    record: RecordType | None = None
    """`example`, `sequence_example`, or `raw` for the bytes of the only column. By default
    `example`, or `sequence_example` if a column is a list of lists."""

    def check(self, schema: pa.Schema) -> None:
        if self.record == "raw":
            if list(map(standard_type, schema.types)) not in ([pa.binary()], [pa.string()], [JSON]):
                raise ConfigError(
                    "`raw` writes one column, of bytes or strings. Choose it with `select`.",
                    key="record",
                )
            return
        for field in schema:
            require_json_form(field)
        schema = _features_of(schema)
        specs = [feature_spec(field) for field in schema]
        lists = [name for name, spec in zip(schema.names, specs, strict=True) if spec.depth == 2]
        if lists and self.record == "example":
            raise ConfigError(
                f"column '{lists[0]}' is a list of lists, which a tf.Example cannot hold. "
                "Write `sequence_example`, or leave it out with `select`.",
                key="record",
            )
        list_keys = (spec.key.decode() for spec in specs if spec.depth == 2)
        if repeated := first_repeat(schema.names) or first_repeat(list_keys):
            raise ConfigError(f"two columns would be the feature '{repeated}'. Rename one.")

    def encode(self, batch: pa.RecordBatch, context: Context) -> pa.Array:
        if self.record != "raw":
            return encode_examples(batch)
        payloads = batch.column(0).cast(pa.binary())
        if payloads.null_count:
            reason = "a raw record cannot be null. Use `filter` or `fill_null` first."
            raise DataError(reason, column=batch.schema.names[0])
        return frame(payloads)

    def manifest_options(self) -> dict[str, Any]:
        return {"record": self.record} if self.record else {}

    def _stored_schema(self, schema: pa.Schema) -> pa.Schema:
        flat = _features_of(schema)
        # Up to release 0.3.0 a manifest said float64. A dataset that grows keeps its types.
        earlier = read_manifest(self.path) if _has_float64(flat) else None
        grows = (
            earlier and earlier.format == self.format and (earlier.recipe or earlier.partition_by)
        )
        kept = earlier.schema if earlier and grows else {}
        return pa.schema(
            field
            if kept.get(field.name) == type_name(field.type)
            else field.with_type(with_floats(standard_type(field.type), pa.float32()))
            for field in flat
        )

    def _revision(self, *schemas: pa.Schema) -> int:
        return 2 if _has_float64(_features_of(schemas[0])) else 1

    def keeps_json(self, column: pa.Field) -> bool:
        return as_json(column)


def _features_of(schema: pa.Schema) -> pa.Schema:
    return flat_schema(storable_schema(schema))


def _has_float64(schema: pa.Schema) -> bool:
    return any(item_type(standard_type(kind)) == pa.float64() for kind in schema.types)
