"""`write_parquet`."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any, ClassVar, Literal

import pyarrow as pa
import pyarrow.parquet as pq
import pydantic

from recordmill.batches import coalesce, groups
from recordmill.contracts import Context
from recordmill.errors import ConfigError
from recordmill.io_connectors.codecs.json_values.casting import cast_batch
from recordmill.io_connectors.datasets.features import stored_in, with_features
from recordmill.io_connectors.datasets.file_sink import FileSink
from recordmill.io_connectors.datasets.staged import ChecksummedStream
from recordmill.io_connectors.formats.parquet.encodings import dictionary_columns
from recordmill.io_connectors.formats.parquet.stored_types import stored_field
from recordmill.io_connectors.formats.parquet.writer import can_write, write_groups
from recordmill.schema import type_name
from recordmill.sink_protocols import KeepsJson


class ParquetSink(FileSink, KeepsJson):
    """Writes Parquet shards, with a checksum on every page."""

    _wire_name = "ParquetSink"
    format: ClassVar[str] = "parquet"
    suffix: ClassVar[str] = ".parquet"

    compression: Literal["none", "snappy", "gzip", "zstd", "lz4", "brotli"] = "snappy"  # type: ignore[assignment]
    """How pages are compressed: `none`, `snappy`, `gzip`, `zstd`, `lz4` or `brotli`."""
    row_group_bytes: pydantic.PositiveInt = 32 << 20
    """About how much goes into a row group, before compression. A worker holds one in memory."""

    def check(self, schema: pa.Schema) -> None:
        for field in schema:
            try:
                pq.ParquetWriter(pa.BufferOutputStream(), pa.schema([stored_field(field)])).close()
            except pa.ArrowException:
                raise ConfigError(
                    f"column '{field.name}' has type {type_name(field.type)}, which Parquet "
                    "cannot hold. Leave it out with `select`."
                ) from None

    def keeps_json(self, column: pa.Field) -> bool:
        return True

    def write_file(
        self,
        stream: ChecksummedStream,
        schema: pa.Schema,
        batches: Iterable[pa.RecordBatch],
        context: Context,
    ) -> int:
        schema = with_features(pa.schema(map(stored_field, schema)), stored_in(schema))
        if not (schema.names and all(map(can_write, schema))):
            return self._write_by_arrow(stream, schema, batches)
        filled = (cast_batch(batch, schema) for batch in batches if batch.num_rows)
        row_groups = groups(filled, operator.attrgetter("nbytes"), self.row_group_bytes)
        return write_groups(stream, schema, row_groups, self.compression)

    def _write_by_arrow(
        self, stream: ChecksummedStream, schema: pa.Schema, batches: Iterable[pa.RecordBatch]
    ) -> int:
        options = {"compression": self.compression, "write_page_checksum": True}
        joined = (cast_batch(group, schema) for group in coalesce(batches, self.row_group_bytes))
        rows, group = 0, next(joined, None)
        worth_it = group is None or dictionary_columns(group)
        with pq.ParquetWriter(stream, schema, use_dictionary=worth_it, **options) as writer:
            while group is not None:
                writer.write_batch(group, row_group_size=len(group))
                rows += len(group)
                del group
                group = next(joined, None)
        return rows


class DroppedSink(ParquetSink):
    """The rows that a step has dropped. The manifest tells a report to show them by reason."""

    text: str | None = None

    def manifest_options(self) -> dict[str, Any]:
        return {"dropped": {"text": self.text}}
