"""A fitted file that lists values: JSON with a line for each, or Parquet.

Each entry has `column` and `value`, and further fields that are the step's own.
"""

from __future__ import annotations

import io
import json
import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from recordmill import resources
from recordmill.batches import joined_bytes
from recordmill.engine.compute._text_table import TextIndex, TextTable
from recordmill.engine.sql import duck
from recordmill.errors import DataError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.staged import ChecksummedStream
from recordmill.transforms.fitted.header import FOOTER_KEY, VALUES_FOLLOW, is_columnar

_TEXT = pa.string()
ENTRY = pa.schema([("column", _TEXT), ("value", _TEXT)])
_BLOCK_BYTES = 8 << 20


def can_list(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or kind in (_TEXT, pa.binary(), pa.bool_())


def as_text(values: pa.Array, column: str) -> pa.Array:
    """A value as the file spells it."""
    if values.type == _TEXT:
        return values
    try:
        return values.cast(_TEXT)
    except pa.ArrowInvalid:
        reason = "a fitted file holds text, and these bytes are not UTF-8. Use a hash step."
        raise DataError(reason, column=column) from None


def write_values(
    target: str,
    header: Mapping[str, Any],
    schema: pa.Schema,
    entries: Iterable[pa.RecordBatch],
    columnar: bool,
) -> None:
    filled = (batch for batch in entries if batch.num_rows)
    with storage.create(target) as writer:
        if columnar:
            import pyarrow.parquet as pq

            described = schema.with_metadata({FOOTER_KEY: json.dumps(header)})
            options = {"compression": "zstd", "use_dictionary": ["column"]}
            with pq.ParquetWriter(ChecksummedStream(writer), described, **options) as parquet:
                for batch in filled:
                    parquet.write_batch(batch)
            return
        writer.write((json.dumps(header)[:-1] + VALUES_FOLLOW).encode())
        # Each line begins with the comma that ends the one before.
        query = "SELECT ',' || chr(10) || to_json(input) FROM input"
        for number, batch in enumerate(filled):
            lines = duck.query(query, pa.table(batch)).column(0).cast(pa.large_binary())
            writer.write(joined_bytes(lines.combine_chunks())[int(not number) :])
        writer.write(b"\n]}\n")


def require_room(path: str, sizes: Iterable[Any]) -> None:
    """Tables are made before the values are read, so the header's `sizes` are checked first."""
    with storage.reporting("read", path), storage.open_read(path) as stream:
        if is_columnar(stream):
            import pyarrow.parquet as pq

            room = pq.read_metadata(stream).num_rows
        else:
            room = stream.seek(0, io.SEEK_END) // len('{"column":"","value":""}')
    for size in sizes:
        if not 0 <= operator.index(size) <= room:
            raise ValueError("it has fewer values than its first line says")
        room -= size


def read_values(
    path: str, header: Mapping[str, Any], schema: pa.Schema
) -> Iterator[tuple[str, pa.RecordBatch]]:
    """Runs of entries, each with its `column`. Those of one column come in the file's order."""
    for batch in _entries(path, header, schema):
        names = pc.unique(batch["column"]).to_pylist()
        for name in names:
            yield name, batch.filter(pc.equal(batch["column"], name)) if names[1:] else batch


def _entries(path: str, header: Mapping[str, Any], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    if header.get("values"):
        # The file was laid out anew by some JSON tool, and has been parsed whole.
        yield pa.RecordBatch.from_pylist(header["values"], schema)
        return
    with storage.reporting("read", path), storage.open_read(path) as stream:
        yield from (_row_groups if is_columnar(stream) else _lines)(stream, schema)


def _row_groups(stream: BinaryIO, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    import pyarrow.parquet as pq

    file = pq.ParquetFile(stream, pre_buffer=False)
    for number in range(file.num_row_groups):
        group = file.read_row_group(number, schema.names, use_threads=False)
        yield from group.cast(schema).to_batches()


def _lines(stream: BinaryIO, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    parsing = pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore")
    stream.readline()
    while block := stream.read(_BLOCK_BYTES) + stream.readline():
        lines = block.replace(b"\r\n", b"\n").replace(b",\n", b"\n").rstrip().removesuffix(b"]}")
        if lines.strip():
            # Arrow's parser crashes if the first value is null.
            if not lines.lstrip().startswith(b"{"):
                raise ValueError("a value is not an object")
            reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(lines) + 1)
            yield from pyarrow.json.read_json(pa.BufferReader(lines), reading, parsing).to_batches()


class Places:
    """Where each of a column's values stands in the file, counted from 1. Unknown is 0."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.filled = 0
        self.table = (
            TextTable(size)
            if size < resources.sizes().compact_vocabulary_values
            else TextIndex(size)
        )
        self.find = self.table.find

    def add(self, texts: pa.Array) -> None:
        if texts.null_count or self.filled + len(texts) > self.size:
            raise ValueError("its values do not match its first line")
        self.table.number(texts, self.filled + 1)
        self.filled += len(texts)

    def require_full(self) -> None:
        if self.filled != self.size:
            raise ValueError("it has fewer values than its first line says")
