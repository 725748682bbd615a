"""Reading the columns that our own kernel decodes: flat texts and numbers, stored the usual way."""

from __future__ import annotations

import zlib
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import cramjam
import pyarrow as pa
import pyarrow.parquet as pq

from recordmill import resources
from recordmill.io_connectors.formats.parquet._pages import Dictionary, Page, read_header

_MOST_HEADER_BYTES, _USUAL_HEADER_BYTES = 16 << 20, 1 << 10
_DECODED_AS = {
    ("INT32", pa.int32()): pa.int32(),
    ("INT64", pa.int64()): pa.int64(),
    ("INT32", pa.date32()): pa.date32(),
    ("INT64", pa.timestamp("us")): pa.timestamp("us"),
    ("INT64", pa.timestamp("us", "UTC")): pa.timestamp("us", "UTC"),
    ("FLOAT", pa.float32()): pa.float32(),
    ("DOUBLE", pa.float64()): pa.float64(),
    ("BYTE_ARRAY", pa.string()): pa.string(),
    ("BYTE_ARRAY", pa.large_string()): pa.string(),
    ("BYTE_ARRAY", pa.binary()): pa.binary(),
}
_CODECS = {"UNCOMPRESSED": None, "SNAPPY": "snappy", "ZSTD": "zstd"}
# Snappy's longest copy, of 64 bytes, is stored in 3.
_MOST_SNAPPY_GROWTH = 22
# Spark lists BIT_PACKED for the levels that a flat column does not have.
_ENCODINGS = {"PLAIN", "PLAIN_DICTIONARY", "RLE_DICTIONARY", "RLE", "BIT_PACKED"}
# The numbers of parquet.thrift.
_DATA_PAGE, _DICTIONARY_PAGE, _DATA_PAGE_V2 = 0, 2, 3
_PLAIN, _PLAIN_DICTIONARY, _RLE, _RLE_DICTIONARY = 0, 2, 3, 8
# The field numbers of PageHeader,
_TYPE, _UNCOMPRESSED_SIZE, _COMPRESSED_SIZE, _CRC = 1, 2, 3, 4
_DATA_HEADER, _DICTIONARY_HEADER, _DATA_HEADER_V2 = 5, 7, 8
# of DataPageHeader, whose first two DictionaryPageHeader shares,
_NUM_VALUES, _ENCODING, _DEFINITION_ENCODING = 1, 2, 3
# and of DataPageHeaderV2, which also starts with the number of values.
_V2_ENCODING, _V2_DEFINITION_BYTES, _V2_REPETITION_BYTES, _V2_IS_COMPRESSED = 4, 5, 6, 7
# A data page's rows, encoding, levels and values.
_Parts = tuple[int, int, Any, Any]


@dataclass(slots=True)
class _Page:
    values: Page
    left: int
    row_bytes: int
    """The longest value of its dictionary. With none, the mean: the page is in memory anyway."""


class FlatColumn:
    """Its values in some row groups, from the first on. `chunks` is their metadata."""

    def __init__(
        self, field: pa.Field, leaf: Any, chunks: Sequence[Any], stream: Any, buffer_bytes: int
    ) -> None:
        self.field = field
        kind = self._kind = _DECODED_AS[leaf.physical_type, field.type]
        self.is_number = pa.types.is_primitive(kind)
        self.stored_size = sum(chunk.total_compressed_size for chunk in chunks)
        is_optional = bool(leaf.max_definition_level)
        # It must not refer to `self`: a cycle would keep its pages until the next collection.
        self._pages = (
            page
            for chunk in chunks
            for page in _pages_of(_Stored(stream, chunk, buffer_bytes), chunk, kind, is_optional)
        )
        self._ahead: deque[_Page] = deque()

    def rows_within(self, rows: int, size: int) -> int:
        """How many of the next `rows` take no more than about `size` bytes. At least one."""
        if self.is_number:
            return rows
        fitting, number = 0, 0
        while fitting < rows:
            if number == len(self._ahead):
                self._ahead.append(self._next_page())
            page, number = self._ahead[number], number + 1
            wanted = min(page.left, rows - fitting)
            if wanted * page.row_bytes > size:
                return max(fitting + size // page.row_bytes, 1)
            fitting, size = fitting + wanted, size - wanted * page.row_bytes
        return rows

    def read(self, rows: int) -> pa.Array:
        parts = []
        while rows:
            page = self._ahead.popleft() if self._ahead else self._next_page()
            if step := min(rows, page.left):
                parts.append(page.values.read(step))
            rows, page.left = rows - step, page.left - step
            if page.left:
                self._ahead.appendleft(page)
        if self._kind != self.field.type:
            parts = [part.cast(self.field.type) for part in parts]
        return parts[0] if len(parts) == 1 else pa.concat_arrays(parts)

    def _next_page(self) -> _Page:
        try:
            return next(self._pages)
        except (KeyError, TypeError, ValueError, IndexError, EOFError, StopIteration) as damage:
            cause = damage if isinstance(damage, pa.ArrowInvalid) else "a page cannot be read"
            raise pa.ArrowInvalid(f"column '{self.field.name}': {cause}") from None


def _pages_of(stored: _Stored, chunk: Any, kind: pa.DataType, is_optional: bool) -> Iterator[_Page]:
    codec, left, dictionary = _CODECS[chunk.compression], chunk.num_values, None
    while left:
        header, content = stored.next_page()
        if header[_TYPE] == _DICTIONARY_PAGE:
            fields = header[_DICTIONARY_HEADER]
            _require(dictionary is None and fields[_ENCODING] in (_PLAIN, _PLAIN_DICTIONARY))
            content = _unpacked(content, header[_UNCOMPRESSED_SIZE], codec)
            dictionary = Dictionary(kind, content, fields[_NUM_VALUES])
        elif header[_TYPE] in (_DATA_PAGE, _DATA_PAGE_V2):
            parts = _parts if header[_TYPE] == _DATA_PAGE else _parts_of_v2
            rows, encoding, levels, values = parts(header, content, codec, is_optional)
            used = dictionary if encoding in (_PLAIN_DICTIONARY, _RLE_DICTIONARY) else None
            _require(0 <= rows <= left and (used is not None or encoding == _PLAIN))
            row_bytes = used.longest if used else len(values) // max(rows, 1)
            yield _Page(Page(kind, levels, values, used), rows, row_bytes + 1)
            left -= rows


def _parts(header: Any, content: pa.Buffer, codec: Any, is_optional: bool) -> _Parts:
    fields, levels = header[_DATA_HEADER], None
    content = _unpacked(content, header[_UNCOMPRESSED_SIZE], codec)
    if is_optional:
        end = 4 + int.from_bytes(content[:4], "little")
        _require(fields[_DEFINITION_ENCODING] == _RLE and end <= content.size)
        levels, content = content[4:end], content[end:]
    return fields[_NUM_VALUES], fields[_ENCODING], levels, content


def _parts_of_v2(header: Any, content: pa.Buffer, codec: Any, is_optional: bool) -> _Parts:
    fields = header[_DATA_HEADER_V2]
    start = fields[_V2_REPETITION_BYTES]
    end = start + fields[_V2_DEFINITION_BYTES]
    _require(0 <= start <= end <= content.size)
    codec = codec if fields.get(_V2_IS_COMPRESSED, True) else None
    values = _unpacked(content[end:], header[_UNCOMPRESSED_SIZE] - end, codec)
    levels = content[start:end] if is_optional else None
    return fields[_NUM_VALUES], fields[_V2_ENCODING], levels, values


class _Stored:
    """A column chunk's pages as they lie in the file."""

    def __init__(self, stream: Any, chunk: Any, buffer_bytes: int) -> None:
        self._stream, self._buffer_bytes = stream, buffer_bytes
        self._next = chunk.data_page_offset
        if chunk.has_dictionary_page and 0 < chunk.dictionary_page_offset < self._next:
            self._next = chunk.dictionary_page_offset
        self._end = self._next + chunk.total_compressed_size
        self._held = pa.py_buffer(b"")
        _require(0 <= self._next <= self._end <= stream.seek(0, 2))

    def next_page(self) -> tuple[Any, pa.Buffer]:
        header, size = self._header()
        end = size + header[_COMPRESSED_SIZE]
        self._hold(end)
        _require(size <= end <= self._held.size)
        content, self._held = self._held[size:end], self._held[end:]
        if _CRC in header and zlib.crc32(content) != header[_CRC] & 0xFFFFFFFF:
            raise pa.ArrowInvalid("a page fails its checksum")
        return header, content

    def _header(self) -> tuple[Any, int]:
        wanted = _USUAL_HEADER_BYTES
        while True:
            self._hold(wanted)
            try:
                return read_header(self._held)
            except EOFError:
                _require(wanted < _MOST_HEADER_BYTES)
                wanted *= 4

    def _hold(self, size: int) -> None:
        """Has that many bytes at hand, or all that the chunk has left."""
        if self._held.size < size and self._next < self._end:
            wanted = max(size - self._held.size + _USUAL_HEADER_BYTES, self._buffer_bytes)
            kept = self._held.size
            room = pa.allocate_buffer(kept + min(wanted, self._end - self._next))
            view = memoryview(room)
            view[:kept] = memoryview(self._held)
            self._stream.seek(self._next)
            added = self._stream.readinto(view[kept:])
            self._held, self._next = room[: kept + added], self._next + added


def _require(is_sound: bool) -> None:
    if not is_sound:
        raise pa.ArrowInvalid("a page does not match its header")


def _unpacked(content: pa.Buffer, size: int, codec: Any) -> pa.Buffer:
    if codec is None or not content.size:
        return content
    _require(0 <= size < 1 << 31)
    if codec != "snappy":
        return pa.decompress(content, size, codec)
    # cramjam takes two thirds of Arrow's time for this.
    _require(size <= _MOST_SNAPPY_GROWTH * content.size)
    page = pa.allocate_buffer(size)
    try:
        _require(cramjam.snappy.decompress_raw_into(content, page) == size)
    except cramjam.DecompressionError:
        raise pa.ArrowInvalid("a page cannot be decompressed") from None
    return page


def flat_columns(
    file: pq.ParquetFile,
    groups: Sequence[int],
    names: Sequence[str],
    stream: Any,
    buffer_bytes: int,
) -> list[FlatColumn]:
    """Those of the named columns that we can decode. One is always left for Arrow to count by."""
    metadata = [file.metadata.row_group(index) for index in groups]
    if sum(group.num_rows for group in metadata) < resources.sizes().fewest_flat_rows * len(groups):
        return []
    columns, wanted, schema = [], set(names), file.schema_arrow
    for number, leaf in enumerate(file.schema):
        if leaf.path != leaf.name or leaf.max_repetition_level or leaf.name not in wanted:
            continue
        field, chunks = schema.field(leaf.name), [group.column(number) for group in metadata]
        is_known = any(pair == (leaf.physical_type, field.type) for pair in _DECODED_AS)
        if is_known and all(map(_is_usual, chunks, metadata)):
            columns.append(FlatColumn(field, leaf, chunks, stream, buffer_bytes))
    if len(columns) == len(wanted):
        # Arrow is the slower, above all with texts and with Snappy.
        columns.remove(min(columns, key=lambda column: (not column.is_number, column.stored_size)))
    return columns


def _is_usual(chunk: Any, group: Any) -> bool:
    encodings = set(chunk.encodings)
    return (
        chunk.compression in _CODECS
        and chunk.num_values == group.num_rows
        and bool(encodings)
        and encodings <= _ENCODINGS
        and ("RLE" in encodings or "BIT_PACKED" not in encodings)
    )
