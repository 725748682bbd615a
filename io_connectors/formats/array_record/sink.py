"""`write_array_record`."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable
from typing import ClassVar, Literal, Self

import pyarrow as pa
import pyarrow.compute as pc
import pydantic

from recordmill import resources
from recordmill.batches import groups
from recordmill.errors import StorageError
from recordmill.io_connectors.datasets.row_index import SUMMED_OFFSETS
from recordmill.io_connectors.datasets.row_writer import PlainWriter
from recordmill.io_connectors.datasets.staged import ChecksummedStream
from recordmill.io_connectors.formats.array_record import chunks
from recordmill.io_connectors.formats.tfrecord.framing import FRAME_BYTES, HEADER_BYTES
from recordmill.io_connectors.formats.tfrecord.sink import TFRecordSink
from recordmill.options import require_extra


class ArrayRecordSink(TFRecordSink):
    """Writes ArrayRecord shards with one record in each group, as Grain wants them."""

    _wire_name = "ArrayRecordSink"
    format: ClassVar[str] = "array_record"
    suffix: ClassVar[str] = ".array_record"

    compression: Literal["none", "zstd"] = "zstd"
    """How each record is compressed: `none` or `zstd`."""

    @pydantic.model_validator(mode="after")
    def _check_extra(self) -> Self:
        require_extra("array-record", "array_record")
        return self

    def shard_suffix(self) -> str:
        return self.suffix

    @property
    def stores_rows_as_encoded(self) -> bool:
        return False

    def write_rows(
        self,
        stream: ChecksummedStream,
        schema: pa.Schema,
        encoded: Iterable[pa.Array],
        index: ChecksummedStream | None = None,
    ) -> int:
        # The library writes only to a path.
        with tempfile.NamedTemporaryFile() as file:
            rows = self._write_at(file.name, encoded)
            with open(file.name, "rb") as made:
                writer = PlainWriter(
                    stream, index, SUMMED_OFFSETS, made.read(chunks.FILE_HEADER_BYTES)
                )
                for group in groups(chunks.stored_chunks(made, rows), len, resources.sizes().batch):
                    writer.write(pa.array(group, pa.large_binary()))
                while rest := made.read(resources.sizes().batch):
                    writer.finish(rest)
        return rows

    def _write_at(self, path: str, encoded: Iterable[pa.Array]) -> int:
        from array_record.python.array_record_module import ArrayRecordWriter

        codec = (
            f"zstd:{self.compression_level or 3}" if self.compression == "zstd" else "uncompressed"
        )
        writer, rows = ArrayRecordWriter(path, f"group_size:1,max_parallelism:1,{codec}"), 0
        try:
            for frames in encoded:
                records = pc.binary_slice(frames, HEADER_BYTES, HEADER_BYTES - FRAME_BYTES)
                # The library takes one record at a time.
                for record in records.to_pylist():
                    writer.write(record)
                rows += len(frames)
            writer.close()
        except RuntimeError as failure:
            raise StorageError(f"cannot write {path}: {failure}. Check TMPDIR.") from failure
        return rows
