"""Reading a Parquet file by row groups, whether it stands alone or belongs to a table."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from recordmill.batches import BATCH_BYTES
from recordmill.io_connectors.formats.parquet.flat_columns import FlatColumn, flat_columns
from recordmill.io_connectors.storage.ranges import RangeFile
from recordmill.schema import named_type, parts

_BUFFER_BYTES, _REQUEST_BYTES = 256 << 10, 4 << 20
_PROBE_ROWS = 64
_MAX_BATCH_ROWS = 65_536


def open_parquet(
    stream: Any, buffer_bytes: int = _BUFFER_BYTES, metadata: Any = None
) -> pq.ParquetFile:
    # Reading through a buffer keeps a huge row group out of memory.
    return pq.ParquetFile(
        stream,
        metadata=metadata,
        buffer_size=_read_size(stream, buffer_bytes),
        pre_buffer=False,
        coerce_int96_timestamp_unit="us",
        page_checksum_verification=True,
    )


def _read_size(stream: Any, buffer_bytes: int = _BUFFER_BYTES) -> int:
    return _REQUEST_BYTES if isinstance(stream, RangeFile) else buffer_bytes


def with_plain_lists(file: pq.ParquetFile, stream: Any) -> pq.ParquetFile:
    """The file, opened so that lists of a fixed size come as ordinary ones.

    pyarrow fails on a null among them, and has no option to ignore the footer's Arrow schema.
    """
    kinds = (part for own in file.schema_arrow.types for part in parts(named_type(own)))
    if not any(map(pa.types.is_fixed_size_list, kinds)):
        return file
    footer = pa.BufferOutputStream()
    file.metadata.write_metadata_file(footer)
    # The byte before a key is its length.
    hidden = footer.getvalue().to_pybytes().replace(b"\x0cARROW:schema", b"\x0cARROW:hidden")
    return open_parquet(stream, metadata=pq.read_metadata(pa.BufferReader(hidden)))


def page_codecs(metadata: Any) -> tuple[str, ...]:
    """How the first row group is compressed."""
    group = metadata.row_group(0) if metadata.num_row_groups else None
    names = {group.column(n).compression.lower() for n in range(group.num_columns)} if group else ()
    return tuple(sorted(n.replace("uncompressed", "none").removesuffix("_raw") for n in names))


def packed_groups(metadata: Any, limit: int) -> Iterator[tuple[range, int, int]]:
    """Runs of row groups of about `limit` bytes, each with its row count and size."""
    start, rows, size = 0, 0, 0
    for index in range(metadata.num_row_groups):
        group = metadata.row_group(index)
        rows += group.num_rows
        # However well a value is encoded, it takes about a word once it is read.
        size += max(group.total_byte_size, 8 * group.num_rows * group.num_columns)
        if size >= limit or index == metadata.num_row_groups - 1:
            yield range(start, index + 1), rows, size
            start, rows, size = index + 1, 0, 0


def read_groups(
    file: pq.ParquetFile,
    groups: Iterable[int],
    columns: list[str],
    planned_row_bytes: float,
    stream: Any = None,
) -> Iterator[pa.RecordBatch]:
    """The groups' rows in batches of a few megabytes. They must hold a row.

    Given the file's `stream`, our own kernel decodes the columns that it can, and they come last.
    """
    filled = [index for index in groups if file.metadata.row_group(index).num_rows]

    def reading(rows: int) -> Iterator[pa.RecordBatch]:
        ours = flat_columns(file, filled, columns, stream, _read_size(stream)) if stream else []
        taken = {column.field.name for column in ours}
        others = [name for name in columns if name not in taken]
        batches = file.iter_batches(rows, row_groups=filled, columns=others, use_threads=False)
        return _beside(batches, ours) if ours else batches

    # Stored sizes say little about dictionary-encoded values, so measure a few rows.
    batches = reading(_PROBE_ROWS)
    probe = next(batches)
    row_bytes = max(probe.nbytes / len(probe), 1)
    if len(columns) == len(file.schema_arrow):
        row_bytes = max(row_bytes, planned_row_bytes)
    rows = max(1, min(int(BATCH_BYTES / row_bytes), _MAX_BATCH_ROWS))
    if rows <= _PROBE_ROWS or file.metadata.row_group(filled[0]).num_rows <= _PROBE_ROWS:
        return reading(rows)
    return _going_on(file, batches, probe, rows)


def _beside(batches: Iterable[pa.RecordBatch], ours: list[FlatColumn]) -> Iterator[pa.RecordBatch]:
    schema = None
    for batch in batches:
        schema = schema or pa.schema([*batch.schema, *(column.field for column in ours)])
        arrays = [*batch.columns, *(column.read(len(batch)) for column in ours)]
        yield from pa.Table.from_arrays(arrays, schema=schema).to_batches()


def _going_on(
    file: pq.ParquetFile, batches: Iterator[pa.RecordBatch], probe: pa.RecordBatch, rows: int
) -> Iterator[pa.RecordBatch]:
    """The same batches as from a new start, which would fetch each column's beginning again."""
    file.reader.set_batch_size(rows - len(probe))
    yield pa.concat_batches([probe, next(batches)])
    file.reader.set_batch_size(rows)
    yield from batches
