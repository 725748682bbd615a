"""Reading a Parquet file by row groups, whether it stands alone or belongs to a table."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from recordmill.batches import BATCH_BYTES

_PROBE_ROWS = 64
_MAX_BATCH_ROWS = 65_536


def open_parquet(stream: Any, buffer_bytes: int = 256 << 10) -> pq.ParquetFile:
    # Reading through a buffer keeps a huge row group out of memory.
    return pq.ParquetFile(
        stream,
        buffer_size=buffer_bytes,
        pre_buffer=False,
        coerce_int96_timestamp_unit="us",
        page_checksum_verification=True,
    )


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
    file: pq.ParquetFile, groups: Iterable[int], columns: list[str], planned_row_bytes: float
) -> Iterator[pa.RecordBatch]:
    """The groups' rows in batches of a few megabytes. They must hold a row."""
    filled = [index for index in groups if file.metadata.row_group(index).num_rows]
    reading = {"row_groups": filled, "columns": columns, "use_threads": False}
    # Stored sizes say little about dictionary-encoded values, so measure a few rows.
    probe = next(file.iter_batches(_PROBE_ROWS, **reading))
    row_bytes = max(probe.nbytes / len(probe), 1)
    if len(columns) == len(file.schema_arrow):
        row_bytes = max(row_bytes, planned_row_bytes)
    rows = max(1, min(int(BATCH_BYTES / row_bytes), _MAX_BATCH_ROWS))
    return file.iter_batches(rows, **reading)
