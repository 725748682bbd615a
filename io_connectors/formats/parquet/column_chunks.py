"""One leaf column of one row group: its pages, and its entry in the footer."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from isal import isal_zlib
from numpy.typing import NDArray

from recordmill import resources
from recordmill.io_connectors.datasets.staged import ChecksummedStream
from recordmill.io_connectors.formats.parquet._encodings import (
    Dictionary,
    Values,
    extreme_texts,
    pack_levels,
)
from recordmill.io_connectors.formats.parquet.levels import Levels, bits_of
from recordmill.io_connectors.formats.parquet.thrift import Value, binary, i32, i64, list_of, struct
from recordmill.randomness import scramble

# These numbers are those of parquet.thrift.
_CODECS = {"none": 0, "snappy": 1, "gzip": 2, "brotli": 4, "zstd": 6, "lz4": 7}
_BOOLEAN, _BYTE_ARRAY, _NUMBERS = 0, 6, {"i4": 1, "u4": 1, "i8": 2, "u8": 2, "f4": 4, "f8": 5}
_PLAIN, _RLE, _RLE_DICTIONARY = 0, 3, 8
_DATA_PAGE, _DICTIONARY_PAGE = 0, 2

# A first page with a greater share of distinct values shows that a dictionary would spare nothing.
_MOST_DISTINCT = 0.9
_LONGEST_BOUND = 4096
_ROWS_PER_SAMPLE, _FEWEST_SAMPLED = 8, 4096


class ColumnChunk:
    def __init__(self, path: Sequence[str], compression: str, pages: int) -> None:
        self._path, self._compression, self._page_count = path, compression, pages
        self._physical, self._number = _BOOLEAN, ""
        self._dictionary: Dictionary | None = None
        self._parts: list[Any] = []
        self._pages: Counter[tuple[int, int]] = Counter()
        self._bounds: list[Any] = []
        self._slots = self._values = 0
        self.plain_size = 0
        """Before compression."""

    def add_page(self, array: pa.Array, levels: Levels) -> None:
        head = pack_levels(levels.defined, levels.most_defined.bit_length())
        if levels.repeated is not None:
            head = pack_levels(levels.repeated, levels.most_repeated.bit_length()) + head
        if pa.types.is_boolean(array.type):
            encoding, content = _PLAIN, head + self._flags(array)
        else:
            encoding, content = self._encoded(self._widened(array), head)
        slots = len(levels.defined)
        facts = struct({1: i32(slots), 2: i32(encoding), 3: i32(_RLE), 4: i32(_RLE)})
        self._parts += self._page(_DATA_PAGE, encoding, facts, content)
        self._slots += slots
        self._values += len(array) - array.null_count

    def _flags(self, array: pa.Array) -> bytes:
        flags = bits_of(array, 1)[bits_of(array, 0) == 1] if array.null_count else bits_of(array, 1)
        self._bounds += [flags.min(), flags.max()] if len(flags) else []
        return np.packbits(flags, bitorder="little").tobytes()

    def _widened(self, array: pa.Array) -> pa.Array:
        kind, types = array.type, pa.types
        if types.is_string(kind) or types.is_binary(kind):
            self._physical = _BYTE_ARRAY
            return array
        letter = "f" if types.is_floating(kind) else "u" if types.is_unsigned_integer(kind) else "i"
        self._number = f"{letter}{max(kind.byte_width, 4)}"
        self._physical = _NUMBERS[self._number]
        return array.cast(pa.int32()) if kind.byte_width < 4 else array

    def _encoded(self, array: pa.Array, head: bytes) -> tuple[int, Any]:
        values, is_first = Values(array), not self._values
        if is_first and values.count and not _seldom_repeats(array):
            room = min((array.nbytes + 4) * self._page_count, resources.sizes().parquet_dictionary)
            self._dictionary = Dictionary(len(array) * self._page_count, room)
        if self._dictionary:
            codes = self._dictionary.encode(values)
            if is_first and not (codes and self._dictionary.count <= _MOST_DISTINCT * values.count):
                self._dictionary = None
            elif codes:
                return _RLE_DICTIONARY, head + codes
        content = values.plain(head)
        self._note_bounds(content.slice(len(head)))
        return _PLAIN, content

    def _note_bounds(self, plain: pa.Buffer) -> None:
        if plain.size and self._number:
            numbers = np.frombuffer(plain, self._number)
            self._bounds += [numbers.min(), numbers.max()]
        elif plain.size:
            self._bounds += extreme_texts(plain)

    def _page(self, kind: int, encoding: int, facts: Value, content: Any) -> list[Any]:
        stored, codec = content, {"lz4": "lz4_raw"}.get(self._compression, self._compression)
        if codec != "none":
            # As a buffer, it would keep the room of the worst case.
            stored = pa.compress(content, codec, asbytes=True)
        checksum = (isal_zlib.crc32(stored) ^ 1 << 31) - (1 << 31)
        sizes = {2: i32(len(content)), 3: i32(len(stored)), 4: i32(checksum)}
        _, header = struct({1: i32(kind), **sizes, 5 if kind == _DATA_PAGE else 7: facts})
        self._pages[kind, encoding] += 1
        self.plain_size += len(header) + len(content)
        return [header, stored]

    def write(self, stream: ChecksummedStream) -> Value:
        """Returns its entry in the footer."""
        start, first = stream.size, []
        if self._dictionary:
            self._note_bounds(self._dictionary.plain)
            facts = struct({1: i32(self._dictionary.count), 2: i32(_PLAIN)})
            first = self._page(_DICTIONARY_PAGE, _PLAIN, facts, self._dictionary.plain)
        for part in first + self._parts:
            stream.write(part)
        encodings = sorted({_RLE, *(encoding for _, encoding in self._pages)})
        pages = [{1: i32(k), 2: i32(e), 3: i32(count)} for (k, e), count in self._pages.items()]
        facts = struct(
            {
                1: i32(self._physical),
                2: list_of(list(map(i32, encodings))),
                3: list_of([binary(name.encode()) for name in self._path]),
                4: i32(_CODECS[self._compression]),
                5: i64(self._slots),
                6: i64(self.plain_size),
                7: i64(stream.size - start),
                9: i64(start + sum(map(len, first))),
                11: i64(start) if first else None,
                12: struct({3: i64(self._slots - self._values), **self._statistics()}),
                13: list_of(list(map(struct, pages))),
            }
        )
        return struct({2: i64(0), 3: facts})

    def _statistics(self) -> dict[int, Value]:
        # Readers disagree on where NaN lies, so with one there are no bounds.
        if not self._bounds or any(bound != bound for bound in self._bounds):
            return {}
        least, greatest = min(self._bounds), max(self._bounds)
        if self._number.startswith("f"):
            least, greatest = least or -abs(least), greatest or abs(greatest)
        if self._physical != _BYTE_ARRAY:
            least, greatest = least.tobytes(), greatest.tobytes()
        if max(len(least), len(greatest)) > _LONGEST_BOUND:
            return {}
        return {5: binary(greatest), 6: binary(least)}


def _seldom_repeats(page: pa.Array) -> bool:
    """Going by a sample, since filling a dictionary with new values is the slowest way to know."""
    rows = _sampled_rows()
    rows = rows[: rows.searchsorted(len(page))]
    # Most columns show their repeats in the first few.
    samples = (page.take(some) for some in (rows[: _FEWEST_SAMPLED // 8], rows))
    return len(rows) >= _FEWEST_SAMPLED and all(map(_has_few_repeats, samples))


def _has_few_repeats(sample: pa.Array) -> bool:
    dictionary, values = Dictionary(len(sample), min(sample.nbytes, 1 << 24)), Values(sample)
    dictionary.encode(values)
    repeats = values.count - dictionary.count
    return repeats * _ROWS_PER_SAMPLE < (1 - _MOST_DISTINCT) * values.count


@functools.cache
def _sampled_rows() -> NDArray[np.intp]:
    # At random, since every nth row could keep step with a pattern in the data.
    draws = scramble(np.arange(1 << 18, dtype=np.uint64), 0)
    return np.flatnonzero(draws % np.uint64(_ROWS_PER_SAMPLE) == 0)
