"""Writes Parquet with our own encoders, for the types that most datasets have.

Arrow still spells the schema, in the footer of an empty file, and writes files with other types.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from recordmill import resources
from recordmill.io_connectors.datasets.staged import ChecksummedStream
from recordmill.io_connectors.formats.parquet.column_chunks import ColumnChunk
from recordmill.io_connectors.formats.parquet.levels import leaf_paths, leaves
from recordmill.io_connectors.formats.parquet.thrift import Value, binary, i64, list_of, struct
from recordmill.schema import JSON
from recordmill.version import VERSION

_MAGIC = b"PAR1"
_PAGE_ROWS = 1 << 18
# In a footer: the field `num_rows` and its 0, then the field `row_groups` and its empty list.
_NO_ROWS = b"\x16\x00\x19\x0c"
_LEAVES = (pa.bool_(), pa.float32(), pa.float64(), pa.string(), pa.binary(), pa.date32(), JSON)


def can_write(field: pa.Field) -> bool:
    kind, types = field.type, pa.types
    if not field.nullable:
        return False
    if types.is_list(kind) or types.is_struct(kind):
        return all(can_write(kind.field(number)) for number in range(kind.num_fields))
    if types.is_timestamp(kind) or types.is_time(kind):
        return bool(kind.unit != "s")
    return kind in _LEAVES or types.is_integer(kind) or types.is_duration(kind)


def write_groups(
    stream: ChecksummedStream,
    schema: pa.Schema,
    groups: Iterable[Sequence[pa.RecordBatch]],
    compression: str,
) -> int:
    """Each group of batches becomes a row group. Returns the number of rows."""
    stream.write(_MAGIC)
    rows, entries = 0, []
    for batches in groups:
        entries.append(_write_group(stream, schema, batches, compression))
        rows += sum(map(len, batches))
    footer = _footer(schema, rows, entries)
    stream.write(footer + len(footer).to_bytes(4, "little") + _MAGIC)
    return rows


def _write_group(
    stream: ChecksummedStream,
    schema: pa.Schema,
    batches: Sequence[pa.RecordBatch],
    compression: str,
) -> Value:
    start, rows, entries, plain_size = stream.size, sum(map(len, batches)), [], 0
    for number, field in enumerate(schema):
        # Joined, so that pages do not depend on where batches end.
        parts = [batch.column(number) for batch in batches]
        column = parts[0] if len(parts) == 1 and rows == 1 else pa.concat_arrays(parts)
        pages = max(1 + column.nbytes // resources.sizes().parquet_page, -(-rows // _PAGE_ROWS))
        step = -(-rows // pages)
        paths = leaf_paths(field.type, (field.name,))
        chunks = [ColumnChunk(path, compression, -(-rows // step)) for path in paths]
        for first in range(0, rows, step):
            for chunk, leaf in zip(chunks, leaves(column.slice(first, step)), strict=True):
                chunk.add_page(*leaf)
        entries += [chunk.write(stream) for chunk in chunks]
        plain_size += sum(chunk.plain_size for chunk in chunks)
    sizes = {2: i64(plain_size), 3: i64(rows), 5: i64(start), 6: i64(stream.size - start)}
    return struct({1: list_of(entries), **sizes})


def _footer(schema: pa.Schema, rows: int, groups: Sequence[Value]) -> bytes:
    empty = pa.BufferOutputStream()
    pq.ParquetWriter(empty, schema).close()
    file = empty.getvalue()
    before, row_fields, after = file.to_pybytes()[4:-8].rpartition(_NO_ROWS)
    assert row_fields, "Arrow's footer is not as expected"
    if groups:
        row_fields = b"\x16" + i64(rows)[1] + b"\x19" + list_of(groups)[1]
    writers = pq.read_metadata(pa.BufferReader(file)).created_by, f"recordmill version {VERSION}"
    arrow, ours = (binary(name.encode())[1] for name in writers)
    return before + row_fields + ours.join(after.rsplit(arrow, 1))
