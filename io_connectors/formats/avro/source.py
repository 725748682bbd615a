"""`read_avro`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import pyarrow as pa

from recordmill.batches import BATCH_BYTES, coalesce
from recordmill.io_connectors.codecs.typed_files import TypedFileSource
from recordmill.io_connectors.datasets.file_source import FileSplit
from recordmill.io_connectors.datasets.inputs import InputFile
from recordmill.io_connectors.formats.avro.blocks import blocks, read_header
from recordmill.io_connectors.formats.avro.decoding import decoded
from recordmill.io_connectors.formats.avro.types import row_reading
from recordmill.io_connectors.storage.compression import Codec


class AvroSource(TypedFileSource):
    """Reads Avro object container files."""

    _wire_name = "AvroSource"
    format: ClassVar[str] = "avro"
    title: ClassVar[str] = "Avro"

    def plan_file(
        self, stream: Any, file: InputFile, codec: Codec, split_bytes: int
    ) -> tuple[pa.Schema, Sequence[FileSplit]]:
        header = read_header(stream, file.name)
        schema = pa.schema(row_reading(header.schema, file.name).arrow)
        if codec != "none":
            size = self.content_size(file, codec)
            return schema, [FileSplit(input=file, file=file.name, codec=codec, size=size)]
        top = stream.tell()
        first = next(blocks(stream, header, 0, None, file.name), None)
        if first is None:
            return schema, [FileSplit(input=file, file=file.name, size=0, rows=0)]
        growth = max(len(first.content) / (stream.tell() - top), 1)
        step = max(int(split_bytes / growth), 1)
        return schema, [
            FileSplit(
                input=file,
                file=file.name,
                start=start if start > top else 0,
                end=start + step if start + step < file.size else None,
                size=int(min(step, file.size - start) * growth),
            )
            for start in range(top, file.size, step)
        ]

    def read_stored(
        self, stream: Any, split: Any, names: Sequence[str]
    ) -> Iterator[pa.RecordBatch]:
        header = read_header(stream, split.file)
        reading, wanted = row_reading(header.schema, split.file), set(names)
        fields = [field for field in reading.arrow if field.name in wanted] or [reading.arrow[0]]
        found = blocks(stream, header, split.start, split.end, split.file)
        return coalesce(decoded(found, reading.avro, pa.struct(fields), split.file), BATCH_BYTES)
