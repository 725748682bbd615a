"""File formats whose rows are encoded one by one."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import ClassVar, Self

import pyarrow as pa
import pydantic

from recordmill.contracts import Context, Ticket
from recordmill.errors import ConfigError
from recordmill.io_connectors.datasets.assembly import DATA, INDEX, FileReceipt
from recordmill.io_connectors.datasets.file_sink import FileSink
from recordmill.io_connectors.datasets.row_index import SUMMED_OFFSETS
from recordmill.io_connectors.datasets.row_writer import BlockWriter, PlainWriter
from recordmill.io_connectors.datasets.staged import ChecksummedStream, Nowhere
from recordmill.io_connectors.storage.compression import LEVELS, SUFFIXES
from recordmill.sink_protocols import EncodesRows, ValidatesRows


class RowSink(FileSink, EncodesRows):
    """A format in which each row is encoded by itself, and the whole stream is compressed.

    The exchange moves such rows already encoded, which costs less than moving their columns.
    """

    indexed: ClassVar[bool] = False
    """Whether shards get an index of their rows."""
    _index_magic: ClassVar[bytes] = SUMMED_OFFSETS

    compression_level: int | None = None
    """From 1, the fastest, to 9 (zstd: 19). By default 1 for gzip and zlib, and 3 for zstd."""

    @pydantic.model_validator(mode="after")
    def _check_level(self) -> Self:
        levels = LEVELS.get(self.compression, range(0))
        if self.compression_level is not None and self.compression_level not in levels:
            reason = f"goes from 1 to {levels[-1]}." if levels else "needs `compression`."
            raise ConfigError(reason, key="compression_level")
        return self

    def header(self, schema: pa.Schema) -> bytes:
        return b""

    def footer(self, schema: pa.Schema) -> bytes:
        return b""

    def shard_suffix(self) -> str:
        return self.suffix + SUFFIXES[self.compression]

    @property
    def takes_encoded_rows(self) -> bool:
        # An encoded row no longer shows its partition, nor whether it is fit to be written.
        return not (self.partition_by or isinstance(self, ValidatesRows))

    @property
    def stores_rows_as_encoded(self) -> bool:
        return self.takes_encoded_rows and self.compression == "none"

    def measure(self, schema: pa.Schema, batch: pa.RecordBatch, encoded: bool) -> int:
        if not encoded:
            return super().measure(schema, batch, encoded)
        stream = ChecksummedStream(Nowhere())
        self.write_rows(stream, schema, [batch.column(0)])
        return stream.size

    def write_file(
        self,
        stream: ChecksummedStream,
        schema: pa.Schema,
        batches: Iterable[pa.RecordBatch],
        context: Context,
    ) -> int:
        return self.write_rows(stream, schema, self._encode_all(batches, context))

    def _write_shard(
        self, ticket: Ticket, shard: int, batches: Iterable[pa.RecordBatch], context: Context
    ) -> FileReceipt:
        return self.write_encoded(ticket, shard, self._encode_all(batches, context))

    def _encode_all(
        self, batches: Iterable[pa.RecordBatch], context: Context
    ) -> Iterator[pa.Array]:
        return (self.encode(batch, context) for batch in batches if batch.num_rows)

    def write_encoded(self, ticket: Ticket, shard: int, encoded: Iterable[pa.Array]) -> FileReceipt:
        with (
            self.stage(ticket) as stream,
            self.stage(ticket) if self.indexed else contextlib.nullcontext() as index,
        ):
            rows = self.write_rows(stream, ticket.schema, encoded, index)
        files = {DATA: stream.staged} | ({INDEX: index.staged} if index else {})
        return FileReceipt(shard=shard, rows=rows, files=files)

    def write_rows(
        self,
        stream: ChecksummedStream,
        schema: pa.Schema,
        encoded: Iterable[pa.Array],
        index: ChecksummedStream | None = None,
    ) -> int:
        """Writes one whole shard of encoded rows, and returns their count."""
        writer = self._writer(stream, index, self.header(schema))
        rows = 0
        for records in filter(len, encoded):
            writer.write(records)
            rows += len(records)
        writer.finish(self.footer(schema))
        return rows

    def _writer(
        self, stream: ChecksummedStream, index: ChecksummedStream | None, header: bytes
    ) -> PlainWriter | BlockWriter:
        if self.compression == "none":
            return PlainWriter(stream, index, self._index_magic, header)
        return BlockWriter(stream, index, self.compression, self.compression_level, header)
