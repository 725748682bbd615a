# cython: boundscheck=False, wraparound=False, cdivision=True
"""Finds the values in JSON text, one level at a time, and leaves numbers as they are written.

Arrow's JSON reader turns large integers into floats and fails a whole block for one bad line.
"""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memchr, memcmp, memcpy, strlen

import numpy as np
import pyarrow as pa

include "_grammar.pxi"
include "_escapes.pxi"


cdef class Spans:
    """Rows of start, end and `Value`, each checked to lie in the data."""

    cdef const uint8_t[::1] view
    cdef const int32_t[:, ::1] rows
    cdef const uint8_t* data
    cdef int64_t size, length

    def __init__(self, const uint8_t[::1] view, const int32_t[:, ::1] rows):
        cdef int64_t row
        self.view, self.rows, self.size = view, rows, rows.shape[0]
        self.data = &view[0] if view.shape[0] else <const uint8_t*>b""
        if rows.shape[1] != 3:
            raise ValueError("a span has three numbers")
        for row in range(self.size):
            if not 0 <= rows[row, 0] <= rows[row, 1] <= view.shape[0]:
                raise ValueError("a span leaves the data")
            self.length += rows[row, 1] - rows[row, 0]

    cdef inline Text text(self, int64_t row) noexcept nogil:
        return Text(self.data + self.rows[row, 0], self.data + self.rows[row, 1])


def scan_lines(const uint8_t[::1] block, int64_t stop, bint final, int64_t max_line, int depth):
    cdef int64_t size = block.shape[0]
    if size >= 1 << 31 or depth > MAX_DEPTH:
        raise ValueError("the block is too long, or the depth too great")
    spans_array = np.empty((size // 2 + 1, 3), np.int32)
    lines_array = np.empty(size // 2 + 1, np.int32)
    cdef int32_t[:, ::1] spans = spans_array
    cdef int32_t[::1] lines = lines_array
    cdef const uint8_t* data = &block[0] if size else <const uint8_t*>b""
    cdef int64_t at = 0, end, line = 0, kept = 0, next_lf = -1, next_cr = -1
    cdef Text text
    cdef Value value
    with nogil:
        while at < size and at < stop:
            if next_lf < at:
                next_lf = find(data, at, size, 10)
            if next_cr < at:
                next_cr = find(data, at, size, 13)
            end = min(next_lf, next_cr)
            if not final and end - at <= max_line:
                if end == size or (end == size - 1 and data[end] == 13):
                    break
            text = Text(data + at, data + end)
            take_word(&text, b"\xef\xbb\xbf")
            skip_spaces(&text)
            if text.at < text.end or end - at > max_line:
                spans[kept, 0], spans[kept, 1], lines[kept] = text.at - data, end, line
                value = TOO_LONG if end - at > max_line else take_value(&text, depth)
                skip_spaces(&text)
                spans[kept, 2] = INVALID if value < INVALID and text.at < text.end else value
                kept += 1
                if value == TOO_LONG:
                    break
            at = min(end + 1 + (next_cr + 1 == next_lf and end == next_cr), size)
            line += 1
    return at, line, spans_array[:kept].copy(), lines_array[:kept].copy()


def scan_items(
    const uint8_t[::1] block, bint first, bint final, int64_t max_item, int depth
):
    cdef int64_t size = block.shape[0]
    if size >= 1 << 31 or depth > MAX_DEPTH:
        raise ValueError("the block is too long, or the depth too great")
    spans_array = np.empty((size // 2 + 1, 3), np.int32)
    lines_array = np.empty(size // 2 + 1, np.int32)
    cdef int32_t[:, ::1] spans = spans_array
    cdef int32_t[::1] lines = lines_array
    cdef const uint8_t* data = &block[0] if size else <const uint8_t*>b""
    cdef Text text = Text(data, data + size)
    cdef int64_t used = 0, kept = 0, line = 0, start, end, next_lf = find(data, 0, size, 10)
    cdef bint closed = False
    cdef Value value
    with nogil:
        while not closed:
            skip_spaces(&text)
            if first and not kept and take(&text, c']'):
                used, closed = text.at - data, True
                break
            start = text.at - data
            value = take_value(&text, depth)
            end = text.at - data
            if value < INVALID:
                skip_spaces(&text)
                closed = take(&text, c']')
                if not closed and not take(&text, c','):
                    value, end = INVALID, text.at - data
            if (end if value < INVALID else text.at - data) - used > max_item:
                value = TOO_LONG
            if value == INVALID and not final and text.end - text.at < LONGEST_TOKEN:
                break
            while next_lf < (end if value == INVALID else start):
                line, next_lf = line + 1, find(data, next_lf + 1, size, 10)
            spans[kept, 0], spans[kept, 1], spans[kept, 2], lines[kept] = start, end, value, line
            kept += 1
            if value >= INVALID:
                break
            used = text.at - data
    return used, closed, spans_array[:kept].copy(), lines_array[:kept].copy()


def skip_nested(const uint8_t[::1] block, int64_t depth, int quoting):
    cdef int64_t at = 0
    cdef uint8_t byte
    with nogil:
        while at < block.shape[0] and (depth or quoting):
            byte = block[at]
            at += 1
            if quoting:
                quoting = 1 if quoting == 2 else 2 if byte == BACKSLASH else byte != QUOTE
            elif byte == QUOTE:
                quoting = 1
            else:
                depth += (byte == c'[' or byte == c'{') - (byte == c']' or byte == c'}')
    return at, depth, quoting


def check_values(data, rows):
    cdef Spans spans = Spans(data, rows)
    found_array = np.empty((spans.size, 3), np.int32)
    cdef int32_t[:, ::1] found = found_array
    cdef int64_t row
    cdef Text text
    cdef Value value
    with nogil:
        for row in range(spans.size):
            text = spans.text(row)
            skip_spaces(&text)
            found[row, 0] = text.at - spans.data
            value = take_value(&text, MAX_DEPTH)
            found[row, 1] = text.at - spans.data
            skip_spaces(&text)
            found[row, 2] = value
            if value >= INVALID or text.at < text.end:
                found[row, 1], found[row, 2] = text.end - spans.data, INVALID
    return found_array


def compact(data, rows):
    cdef Spans spans = Spans(data, rows)
    offsets_array = np.zeros(spans.size + 1, np.int64)
    # A control character takes six bytes once it is escaped. Untouched pages cost nothing.
    out_array = np.empty(6 * spans.length + 1, np.uint8)
    cdef int64_t[::1] offsets = offsets_array
    cdef uint8_t[::1] out = out_array
    cdef const char* digits = b"0123456789abcdef"
    cdef int64_t row, written = 0
    cdef int quoting
    cdef uint8_t byte
    cdef Text text
    with nogil:
        for row in range(spans.size):
            text, quoting = spans.text(row), 0
            while text.at < text.end:
                byte = text.at[0]
                text.at += 1
                if byte > c' ' or (quoting and byte == c' '):
                    out[written] = byte
                    written += 1
                elif quoting:
                    memcpy(&out[written], b"\\u00", 4)
                    out[written + 4], out[written + 5] = digits[byte >> 4], digits[byte & 15]
                    written += 6
                if quoting == 2 or byte == BACKSLASH:
                    quoting = 1 if quoting == 2 else 2
                elif byte == QUOTE:
                    quoting = not quoting
            offsets[row + 1] = written
    valid = np.packbits(rows[:, 1] > rows[:, 0], bitorder="little")
    buffers = [pa.py_buffer(part) for part in (valid, offsets_array, out_array[:written].copy())]
    return pa.Array.from_buffers(pa.large_string(), spans.size, buffers)


def children(data, rows, bint of_objects):
    cdef Spans spans = Spans(data, rows)
    # A member takes five bytes or more, and an item two. Untouched pages cost nothing.
    cdef int64_t room = spans.length // (4 if of_objects else 2) + 1, found = 0, row
    owners_array, values_array = np.empty(room, np.int32), np.empty((room, 3), np.int32)
    keys_array = np.empty((room if of_objects else 0, 3), np.int32)
    cdef int32_t[::1] owners = owners_array
    cdef int32_t[:, ::1] values = values_array, keys = keys_array
    cdef Text text
    cdef Value value
    with nogil:
        for row in range(spans.size):
            text = spans.text(row)
            if not take(&text, c'{' if of_objects else c'['):
                continue
            while found < room:
                skip_spaces(&text)
                if of_objects:
                    keys[found, 0] = text.at - spans.data
                    if not take_string(&text):
                        break
                    keys[found, 1], keys[found, 2] = text.at - spans.data, STRING
                    skip_spaces(&text)
                    take(&text, c':')
                    skip_spaces(&text)
                values[found, 0] = text.at - spans.data
                value = take_value(&text, MAX_DEPTH)
                if value >= INVALID:
                    break
                values[found, 1], values[found, 2], owners[found] = text.at - spans.data, value, row
                found += 1
                skip_spaces(&text)
                if not take(&text, c','):
                    break
    return owners_array[:found], keys_array[:found], values_array[:found]


def texts(data, rows):
    cdef Spans spans = Spans(data, rows)
    if spans.length >= 1 << 31:
        raise ValueError("the spans are too long")
    offsets_array = np.zeros(spans.size + 1, np.int32)
    out_array = np.empty(spans.length + 1, np.uint8)
    cdef int32_t[::1] offsets = offsets_array
    cdef uint8_t[::1] out = out_array
    cdef int64_t row, written = 0
    cdef Text text
    with nogil:
        for row in range(spans.size):
            text = spans.text(row)
            if spans.rows[row, 2] == STRING and text.end - text.at >= 2:
                written += unescape(Text(text.at + 1, text.end - 1), &out[written])
            elif spans.rows[row, 2] != NONE:
                memcpy(&out[written], text.at, text.end - text.at)
                written += text.end - text.at
            offsets[row + 1] = written
    valid = np.packbits(rows[:, 2] != <int>NONE, bitorder="little")
    buffers = [pa.py_buffer(part) for part in (valid, offsets_array, out_array[:written])]
    return pa.Array.from_buffers(pa.string(), spans.size, buffers)


def quoted(const uint8_t[::1] data, const int64_t[::1] starts):
    """The offsets and bytes of texts as JSON strings."""
    cdef int64_t rows = starts.shape[0] - 1, row, written = 0
    # Compared, since a difference of damaged numbers may overflow.
    falls = rows > 0 and np.less(starts[1:], starts[:rows]).any()
    if rows < 0 or starts[0] < 0 or starts[rows] > data.shape[0] or falls:
        raise ValueError("a text lies outside the data")
    # Untouched pages cost nothing.
    room = pa.allocate_buffer(6 * (starts[rows] - starts[0]) + 2 * rows + 9)
    cdef uint8_t[::1] out = np.frombuffer(room, np.uint8)
    cdef int64_t[::1] offsets = np.zeros(rows + 1, np.int64)
    cdef Text text
    with nogil:
        for row in range(rows):
            out[written] = QUOTE
            text = Text(&data[starts[row]], &data[starts[row + 1]])
            written += 2 + escape(text, &data[data.shape[0]], &out[written + 1])
            out[written - 1], offsets[row + 1] = QUOTE, written
    return pa.py_buffer(np.asarray(offsets)), room[:written]
