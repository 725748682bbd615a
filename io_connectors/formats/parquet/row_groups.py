"""Reading a Parquet file by row groups, whether it stands alone or belongs to a table."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from recordmill import resources
from recordmill.batches import concat, emptied
from recordmill.io_connectors.codecs.stored_columns import cut_for_decoding
from recordmill.io_connectors.formats.parquet.flat_columns import FlatColumn, flat_columns
from recordmill.io_connectors.storage.ranges import RangeFile
from recordmill.schema import named_type, parts

_BUFFER_BYTES, _REQUEST_BYTES = 256 << 10, 4 << 20
_PROBE_ROWS = 64
_MAX_BATCH_ROWS = 65_536
# Arrow tells the size of rows only once it has decoded them. Fewer at a time would cost speed.
_CAREFUL_ROWS = 256
# With these encodings, a few stored bytes may stand for a long value.
_SHARING_BYTES = frozenset({"PLAIN_DICTIONARY", "RLE_DICTIONARY", "DELTA_BYTE_ARRAY"})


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
    kinds = (part for kind in file.schema_arrow.types for part in parts(named_type(kind)))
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

    def reading(rows: int) -> tuple[_ArrowColumns, Iterator[pa.RecordBatch]]:
        ours = flat_columns(file, filled, columns, stream, _read_size(stream)) if stream else []
        taken = {column.field.name for column in ours}
        others = _ArrowColumns(file, filled, [name for name in columns if name not in taken], rows)
        return others, _beside(others, ours) if ours else iter(others)

    # Stored sizes say little about dictionary-encoded values, so measure a few rows.
    others, batches = reading(_PROBE_ROWS)
    probe = next(batches)
    row_bytes = max(probe.nbytes / len(probe), 1)
    if len(columns) == len(file.schema_arrow):
        row_bytes = max(row_bytes, planned_row_bytes)
    rows = max(1, min(int(resources.sizes().batch / row_bytes), _MAX_BATCH_ROWS))
    if rows <= _PROBE_ROWS or file.metadata.row_group(filled[0]).num_rows <= _PROBE_ROWS:
        batches = reading(rows)[1]
    else:
        batches = _going_on(others, batches, probe, rows)
    return itertools.chain.from_iterable(map(cut_for_decoding, batches))


class _ArrowColumns:
    """Batches of `rows` rows, or of fewer where later rows turn out far larger than the first."""

    def __init__(self, file: pq.ParquetFile, groups: list[int], columns: list[str], rows: int):
        self._file, self._groups, self._columns = file, groups, columns
        self.rows = rows

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        options = {"row_groups": self._groups, "columns": self._columns, "use_threads": False}
        is_careful = self._may_swell()
        step, rows, size = min(self.rows, _CAREFUL_ROWS), 0, 0
        held: list[pa.RecordBatch] = []
        for batch in self._file.iter_batches(step if is_careful else self.rows, **options):
            held.append(batch)
            if is_careful:
                taken = batch.get_total_buffer_size()
                rows, size = rows + len(batch), size + taken
                largest = resources.sizes().largest_batch
                step = min(_CAREFUL_ROWS, largest * len(batch) // (taken + 1) + 1)
            if not is_careful or rows >= self.rows or size >= largest:
                yield concat(emptied(held))
                rows = size = 0
            self._file.reader.set_batch_size(
                min(step, self.rows - rows) if is_careful else self.rows
            )
        if held:
            yield concat(held)

    def _may_swell(self) -> bool:
        """Whether the footer leaves it open that some rows decode to far more than a batch."""
        # A column that stays a dictionary is cut only afterwards.
        coded = {f.name for f in self._file.schema_arrow if pa.types.is_dictionary(f.type)}
        names, size = set(self._columns) - coded, 0
        nested = tuple(f"{name}." for name in names)
        for number, leaf in enumerate(self._file.schema):
            is_text = leaf.physical_type == "BYTE_ARRAY"
            is_read = leaf.path in names or leaf.path.startswith(nested)
            for index in self._groups if is_read and (is_text or leaf.max_repetition_level) else ():
                chunk = self._file.metadata.row_group(index).column(number)
                if is_text and not _SHARING_BYTES.isdisjoint(chunk.encodings):
                    return True
                size += max(chunk.total_uncompressed_size, 8 * chunk.num_values)
        return size > 4 * resources.sizes().largest_batch


def _beside(batches: Iterable[pa.RecordBatch], ours: list[FlatColumn]) -> Iterator[pa.RecordBatch]:
    schema = None
    for batch in batches:
        schema = schema or pa.schema([*batch.schema, *(column.field for column in ours)])
        largest = resources.sizes().largest_batch
        while batch.num_rows:
            rows = min(column.rows_within(len(batch), largest) for column in ours)
            arrays = [*batch[:rows].columns, *(column.read(rows) for column in ours)]
            yield pa.RecordBatch.from_arrays(arrays, schema=schema)
            batch = batch[rows:]


def _going_on(
    others: _ArrowColumns, batches: Iterator[pa.RecordBatch], probe: pa.RecordBatch, rows: int
) -> Iterator[pa.RecordBatch]:
    """The same batches as from a new start, which would fetch each column's beginning again."""
    others.rows = rows - len(probe)
    first = pa.concat_batches([probe, next(batches)])
    others.rows = rows
    yield first
    del first
    yield from batches
