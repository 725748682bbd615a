"""`write_arrow`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import ClassVar, Literal

import pyarrow as pa

from recordmill import resources
from recordmill.batches import coalesce
from recordmill.contracts import Context, Ticket
from recordmill.io_connectors.codecs.json_values.casting import cast_batch
from recordmill.io_connectors.datasets.assembly import DATA, INDEX, FileReceipt
from recordmill.io_connectors.datasets.features import stored_in, with_features
from recordmill.io_connectors.datasets.file_sink import FileSink
from recordmill.io_connectors.datasets.row_index import BLOCKS, block_entry
from recordmill.io_connectors.datasets.staged import ChecksummedStream, Nowhere
from recordmill.schema import standard_schema
from recordmill.sink_protocols import KeepsJson


class ArrowSink(FileSink, KeepsJson):
    """Writes Arrow IPC shards, which hold every column type."""

    _wire_name = "ArrowSink"
    format: ClassVar[str] = "arrow"
    suffix: ClassVar[str] = ".arrow"

    compression: Literal["none", "lz4", "zstd"] = "none"  # type: ignore[assignment]
    """How buffers are compressed: `none`, `lz4` or `zstd`. Only `none` can be memory-mapped."""
    layout: Literal["file", "stream"] = "file"
    """`file`, which is Feather and can be split; or `stream`, for `datasets.Dataset.from_file`."""

    def keeps_json(self, column: pa.Field) -> bool:
        return True

    def write_file(
        self,
        stream: ChecksummedStream,
        schema: pa.Schema,
        batches: Iterable[pa.RecordBatch],
        context: Context,
    ) -> int:
        return self._write_batches(stream, ChecksummedStream(Nowhere()), schema, batches)

    def _write_shard(
        self, ticket: Ticket, shard: int, batches: Iterable[pa.RecordBatch], context: Context
    ) -> FileReceipt:
        with self.stage(ticket) as stream, self.stage(ticket) as index:
            rows = self._write_batches(stream, index, ticket.schema, batches)
        return FileReceipt(shard=shard, rows=rows, files={DATA: stream.staged, INDEX: index.staged})

    def _write_batches(
        self,
        stream: ChecksummedStream,
        index: ChecksummedStream,
        schema: pa.Schema,
        batches: Iterable[pa.RecordBatch],
    ) -> int:
        """Each batch is a block. The schema is written with the first, so the header is empty."""
        codec = None if self.compression == "none" else self.compression
        options = pa.ipc.IpcWriteOptions(compression=codec, use_threads=False)
        new_writer = pa.ipc.new_file if self.layout == "file" else pa.ipc.new_stream
        schema = with_features(standard_schema(schema), stored_in(schema))
        rows, block = 0, ChecksummedStream(stream)
        index.write(BLOCKS + block_entry(0, 0, 0, 0))
        with new_writer(block, schema, options=options) as writer:
            for batch in coalesce(batches, resources.sizes().arrow_file_batch):
                writer.write_batch(cast_batch(batch, schema))
                rows += batch.num_rows
                index.write(block_entry(rows, block.size, block.checksum, batch.nbytes))
                block.checksum = 0
        return rows
