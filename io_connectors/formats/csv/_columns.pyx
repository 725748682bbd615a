# cython: boundscheck=False, wraparound=False, cdivision=True
"""Cuts sound records into columns, which needs no parser."""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uintptr_t
from libc.string cimport memchr, memcpy

import numpy as np
import pyarrow as pa

cdef extern from "marks.h":
    uint32_t marks_in(const uint8_t* at, uint8_t one, uint8_t two, uint8_t three) nogil
    int64_t next_mark(
        const uint8_t* data, int64_t at, int64_t size, uint8_t one, uint8_t two, uint8_t three
    ) nogil
    int __builtin_ctzll(unsigned long long bits) nogil
    void __builtin_prefetch(const void* address, int for_writing, int locality) nogil

cdef enum:
    # Short cells are copied as this many bytes, which takes one instruction and no branch.
    SLACK = 16
    # So many rows stay in the first cache while each of their columns is copied.
    TILE_ROWS = 64
    QUOTE = 34

cdef object _STRING = pa.string()


cdef int64_t find_starts(
    const uint8_t* data, int64_t size, uint8_t delimiter, int32_t* starts, int64_t room
) noexcept nogil:
    """Notes where each cell starts, and returns how many have ended. `starts` has 65 to spare."""
    cdef int64_t at = 0, found = 0, part
    cdef unsigned long long bits
    starts[0] = 0
    while at + 64 <= size and found <= room:
        bits = 0
        for part in range(0, 64, 16):
            bits |= <unsigned long long>marks_in(data + at + part, delimiter, 10, 10) << part
        # Four at a time, even past the last, since the CPU cannot predict how many there are.
        while bits:
            for part in range(4):
                starts[found + 1] = at + __builtin_ctzll(bits | (1ULL << 63)) + 1
                found += bits != 0
                bits &= bits - 1
        at += 64
    while at < size and found <= room:
        if data[at] == delimiter or data[at] == 10:
            found += 1
            starts[found] = at + 1
        at += 1
    return found


cdef int64_t find_starts_past_quotes(
    const uint8_t* data, int64_t size, uint8_t delimiter, int32_t* starts, int64_t room
) noexcept nogil:
    """Only at the start of a cell does a quote open it. Gives -1 if one is not closed at its end."""
    cdef int64_t at = 0, found = 0
    starts[0] = 0
    while at < size and found <= room:
        if data[at] == QUOTE:
            while at < size and data[at] == QUOTE:
                at = next_mark(data, at + 1, size, QUOTE, QUOTE, QUOTE) + 1
            if at >= size or (data[at] != delimiter and data[at] != 10):
                return -1
        else:
            at = next_mark(data, at, size, delimiter, 10, 10)
            if at == size:
                return -1
        at, found = at + 1, found + 1
        starts[found] = at
    return found


cdef inline int64_t unquote(
    const uint8_t* data, int64_t at, int64_t end, int64_t size, uint8_t* out
) noexcept nogil:
    """Copies what lies between the quotes at `at` and before `end`, and gives its length."""
    cdef int64_t quote, written = 0
    while at + 1 < end:
        quote = next_mark(data, at + 1, size, QUOTE, QUOTE, QUOTE)
        memcpy(out + written, data + at + 1, quote - at)
        written, at = written + quote - at, quote + 1
    return written - 1


cdef inline void copy_tile(
    const uint8_t* data, int64_t size, const int32_t* starts, int64_t width,
    int64_t first, int64_t last, uint8_t* valid, int32_t* offsets, uint8_t* out, bint has_quotes,
) noexcept nogil:
    cdef int64_t row, start, length, written = offsets[first]
    cdef int64_t short = SLACK if starts[(last - 1) * width] + SLACK <= size else -1
    cdef unsigned long long filled = 0
    for row in range(first, last):
        start = starts[row * width]
        length = starts[row * width + 1] - start - 1
        filled = (filled >> 1) | (<unsigned long long>-length & (1ULL << 63))
        if has_quotes and data[start] == QUOTE:
            length = unquote(data, start, start + length, size, out + written)
        elif length <= short:
            memcpy(out + written, data + start, SLACK)
        else:
            memcpy(out + written, data + start, length)
        written += length
        offsets[row + 1] = written
    filled >>= TILE_ROWS - (last - first)
    memcpy(valid + first // 8, &filled, 8)
    fetch(offsets + last, 4 * TILE_ROWS)
    fetch(out + written, min(written - offsets[first], 16 * TILE_ROWS))


cdef inline void fetch(const void* start, int64_t size) noexcept nogil:
    """Asks for memory that the next tile needs. Going by column looks random to the CPU."""
    cdef int64_t at = 0
    while at < size:
        __builtin_prefetch(<const uint8_t*>start + at, 0, 2)
        at += 64


def cut(text, uint8_t delimiter, bint quoting, int64_t rows, int64_t width, tuple places):
    cdef const uint8_t[::1] view = memoryview(text).cast("B")
    cdef int64_t size = view.shape[0], cells = rows * width, row, column, first, found = -1
    if not 0 < cells <= size < (1 << 31) - 64 or width < 1:
        raise ValueError("the text cannot hold that many cells")
    if not all(0 <= place < width for place in places):
        raise ValueError("a column is outside the records")
    cdef const uint8_t* data = &view[0]
    scratch = pa.allocate_buffer(4 * (cells + 66))
    cdef int32_t* starts = <int32_t*><uintptr_t>scratch.address
    cdef int32_t[::1] sizes = np.zeros(width, np.int32)
    cdef bint has_quotes
    with nogil:
        has_quotes = quoting and memchr(data, QUOTE, size) != NULL
        if has_quotes:
            found = find_starts_past_quotes(data, size, delimiter, starts, cells)
        else:
            found = find_starts(data, size, delimiter, starts, cells)
        if found == cells:
            for row in range(rows):
                for column in range(width):
                    first = row * width + column
                    sizes[column] += starts[first + 1] - starts[first] - 1
    if found != cells:
        return None

    # Each column gets one allocation: its validity bits, then its offsets, then its text.
    cdef int64_t offsets_at = (rows + 511) // 512 * 64
    cdef int64_t text_at = offsets_at + (4 * rows + 67) // 64 * 64
    blocks = [pa.allocate_buffer(text_at + sizes[<int64_t>place] + SLACK) for place in places]
    cdef uintptr_t[::1] bases = np.array([block.address for block in blocks], np.uintp)
    cdef int64_t[::1] wanted = np.array(places, np.int64)
    cdef uint8_t* base
    cdef int32_t* offsets
    cdef const int32_t* own
    # With each column, its share of the next tile's text is fetched.
    cdef int64_t last, share = min(size // cells, 32) * TILE_ROWS + 64
    with nogil:
        for column in range(wanted.shape[0]):
            (<int32_t*>(bases[column] + offsets_at))[0] = 0
        first = 0
        while first < rows:
            last = min(first + TILE_ROWS, rows)
            for column in range(wanted.shape[0]):
                base = <uint8_t*>bases[column]
                offsets, own = <int32_t*>(base + offsets_at), starts + wanted[column]
                # With a constant, the compiler makes a loop for each.
                if has_quotes:
                    copy_tile(data, size, own, width, first, last, base, offsets, base + text_at, True)
                else:
                    copy_tile(data, size, own, width, first, last, base, offsets, base + text_at, False)
                fetch(data + starts[last * width] + column * share, share)
                fetch(starts + last * width + column * TILE_ROWS, 4 * TILE_ROWS)
            first = last
    return [
        pa.Array.from_buffers(
            _STRING,
            rows,
            [
                block.slice(0, offsets_at),
                block.slice(offsets_at, 4 * rows + 4),
                block.slice(text_at, (<int32_t*>(<uintptr_t>block.address + offsets_at))[rows]),
            ],
        )
        for block in blocks
    ]
