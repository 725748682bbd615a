"""`read_avro`."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import pyarrow as pa

from recordmill import resources
from recordmill.batches import coalesce
from recordmill.contracts import SourcePlan
from recordmill.io_connectors import storage
from recordmill.io_connectors.codecs.typed_files import TypedFileSource
from recordmill.io_connectors.datasets.file_source import FileSplit
from recordmill.io_connectors.datasets.inputs import InputFile, Listing
from recordmill.io_connectors.formats.avro.blocks import blocks, read_header
from recordmill.io_connectors.formats.avro.decoding import decoded
from recordmill.io_connectors.formats.avro.evolution import Evolution
from recordmill.io_connectors.formats.avro.types import evolution_of, row_reading
from recordmill.io_connectors.storage.compression import Codec


@dataclass(frozen=True, kw_only=True)
class AvroSplit(FileSplit):
    evolution: Evolution | None = field(default=None, compare=False, repr=False)


class AvroSource(TypedFileSource):
    """Reads Avro object container files."""

    _wire_name = "AvroSource"
    format: ClassVar[str] = "avro"
    title: ClassVar[str] = "Avro"

    _evolution: Evolution | None = None

    def _revision(self, *schemas: pa.Schema) -> int:
        # Unions lost their branch, and defaults and aliases were not applied.
        return 2

    def plan_files(self, listing: Listing) -> SourcePlan:
        files = listing.files if len(listing.files) > 1 else []
        texts = storage.in_parallel(self._schema_text, files, self.path[0])
        schemas = {text: file.name for text, file in zip(texts, files, strict=True)}
        planner = self.model_copy()
        if len(schemas) > 1:
            planner._evolution = evolution_of([(json.loads(t), n) for t, n in schemas.items()])
        return super(AvroSource, planner).plan_files(listing)

    def _schema_text(self, file: InputFile) -> str:
        with self._open(file, self.codec_of(file)) as stream:
            schema = read_header(stream, file.name).schema
            # Only a check: here a wrong schema is reported with its file.
            row_reading(schema, file.name)
        return json.dumps(schema)

    def plan_file(
        self, stream: Any, file: InputFile, codec: Codec, split_bytes: int
    ) -> tuple[pa.Schema, Sequence[FileSplit]]:
        header = read_header(stream, file.name)
        schema = pa.schema(row_reading(header.schema, file.name, self._evolution).arrow)
        whole = AvroSplit(
            input=file, file=file.name, codec=codec, size=0, evolution=self._evolution
        )
        if codec != "none":
            return schema, [dataclasses.replace(whole, size=self.content_size(file, codec))]
        top = stream.tell()
        first = next(blocks(stream, header, 0, None, file.name), None)
        if first is None:
            return schema, [dataclasses.replace(whole, rows=0)]
        growth = max(len(first.content) / (stream.tell() - top), 1)
        step = max(int(split_bytes / growth), 1)
        return schema, [
            dataclasses.replace(
                whole,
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
        reading, wanted = row_reading(header.schema, split.file, split.evolution), set(names)
        fields = [column for column in reading.arrow if column.name in wanted] or [reading.arrow[0]]
        stored_blocks = blocks(stream, header, split.start, split.end, split.file)
        size = resources.sizes().batch
        return coalesce(decoded(stored_blocks, reading.avro, pa.struct(fields), split.file), size)
