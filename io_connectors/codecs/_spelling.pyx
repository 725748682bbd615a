# cython: boundscheck=False, wraparound=False, initializedcheck=False, cdivision=True
"""Spells numbers and times, and joins texts. Arrow makes several calls for each value."""

from libc.math cimport fabs, signbit
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t, uintptr_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcmp, memcpy

import pyarrow as pa

cdef extern from *:
    int __builtin_ctzll(unsigned long long) nogil
    int __builtin_clzll(unsigned long long) nogil

cdef enum:
    # Short texts are copied as this many bytes, which takes two instructions and no branch.
    SLACK = 32
    QUOTE = 34

cdef object _TEXT = pa.large_string()
cdef uint64_t ZEROS = 0x3030303030303030ULL
cdef int64_t MILLION = 1000000, MICROS_A_DAY = 86400 * MILLION
# 0001-01-01 and the day after 9999-12-31.
cdef int64_t FIRST_DAY = -719162, END_DAY = 2932897

cdef struct Column:
    const uint8_t* valid
    int64_t shift
    const int64_t* words
    # Of texts. `words` are then their offsets.
    const uint8_t* data
    int64_t size


cdef inline uint8_t* address(buffer) except? NULL:
    return NULL if buffer is None else <uint8_t*><uintptr_t>buffer.address


cdef Column column_of(array, bint is_text) except *:
    if not (array.type == _TEXT if is_text else array.type.bit_width == 64):
        raise TypeError(f"cannot take {array.type}")
    buffers = array.buffers()
    cdef Column column = Column(NULL, array.offset, NULL, <const uint8_t*>b"", 0)
    column.valid = address(buffers[0]) if array.null_count else NULL
    column.words = <const int64_t*>address(buffers[1]) + column.shift if len(array) else NULL
    if is_text and buffers[2]:
        column.data, column.size = address(buffers[2]), buffers[2].size
    return column


cdef inline bint is_valid(const Column* column, int64_t row) noexcept nogil:
    row += column.shift
    return column.valid == NULL or column.valid[row >> 3] >> (row & 7) & 1


cdef inline uint8_t* put(uint8_t* out, const uint8_t* at, int64_t size, int64_t readable) noexcept nogil:
    if size <= SLACK <= readable:
        memcpy(out, at, SLACK)
    else:
        memcpy(out, at, size)
    return out + size


cdef class Output:
    cdef object ends, content
    cdef int64_t* offsets
    cdef uint8_t* start
    cdef int64_t rows

    def __init__(self, int64_t rows, int64_t most_bytes):
        self.ends = pa.allocate_buffer(8 * rows + 8)
        # Untouched pages cost nothing.
        self.content = pa.allocate_buffer(most_bytes + SLACK)
        self.offsets, self.start, self.rows = <int64_t*>address(self.ends), address(self.content), rows
        self.offsets[0] = 0

    cdef array(self, like):
        """Null where `like` is."""
        valid = like.is_valid().buffers()[1] if like is not None and like.null_count else None
        buffers = [valid, self.ends, self.content[: self.offsets[self.rows]]]
        return pa.Array.from_buffers(_TEXT, self.rows, buffers)


cdef inline uint64_t eight_digits(uint64_t number) noexcept nogil:
    """Of a number under 10^8, each in a byte, the first in the lowest."""
    cdef uint64_t halves = number // 10000 | number % 10000 << 32
    cdef uint64_t high = halves * 10486 >> 20 & 0x0000007F0000007FULL
    cdef uint64_t pairs = high | (halves - 100 * high) << 16
    high = pairs * 103 >> 10 & 0x000F000F000F000FULL
    return high | (pairs - 10 * high) << 8


cdef inline uint8_t* put_padded(uint8_t* out, uint64_t number, int width) noexcept nogil:
    cdef uint64_t digits = (eight_digits(number) | ZEROS) >> 64 - 8 * width
    memcpy(out, &digits, 8)
    return out + width


cdef inline uint8_t* put_short(uint8_t* out, uint64_t number) noexcept nogil:
    cdef uint64_t digits = eight_digits(number)
    cdef int skipped = __builtin_ctzll(digits | 1ULL << 56) >> 3
    digits = (digits | ZEROS) >> 8 * skipped
    memcpy(out, &digits, 8)
    return out + 8 - skipped


cdef inline uint8_t* put_whole(uint8_t* out, uint64_t number) noexcept nogil:
    cdef uint64_t eight = 100000000
    if number < eight:
        return put_short(out, number)
    if number < eight * eight:
        out = put_short(out, number // eight)
    else:
        out = put_padded(put_short(out, number // (eight * eight)), number // eight % eight, 8)
    return put_padded(out, number % eight, 8)


def integers(array):
    cdef Column column = column_of(array, False)
    cdef Output output = Output(len(array), 20 * len(array))
    cdef uint8_t* out = output.start
    cdef int64_t row, number
    with nogil:
        for row in range(output.rows):
            if is_valid(&column, row):
                number, out[0] = column.words[row], c'-'
                out = put_whole(out + (number < 0), -<uint64_t>number if number < 0 else number)
            output.offsets[row + 1] = out - output.start
    return output.array(array)


def short_floats(array):
    cdef Column column = column_of(array, False)
    cdef Output output = Output(len(array), 17 * len(array))
    cdef uint8_t* out = output.start
    cdef int64_t row
    cdef uint64_t millionths, digits
    cdef double number
    cdef bint is_short = True
    with nogil:
        for row in range(output.rows):
            if is_valid(&column, row):
                memcpy(&number, column.words + row, 8)
                out[0] = c'-'
                out, number = out + (signbit(number) != 0), fabs(number)
                millionths = <int64_t>(number * 1e6 + 0.5) if number < 1e9 else 0
                # No two decimals of up to 15 digits are one float, so this is the shortest.
                is_short = <double><int64_t>millionths / 1e6 == number
                if not is_short:
                    break
                out, digits = put_whole(out, millionths // 1000000), eight_digits(millionths % 1000000) >> 16
                out[0] = c'.'
                millionths = digits | ZEROS
                memcpy(out + 1, &millionths, 8)
                out += 9 - (__builtin_clzll(digits | 1) >> 3)
            output.offsets[row + 1] = out - output.start
    return output.array(array) if is_short else None


cdef inline uint8_t* put_date(uint8_t* out, uint32_t days) noexcept nogil:
    """`days` since 0000-03-01. Years that begin in March end with the leap day."""
    cdef uint32_t century = (4 * days + 3) // 146097, day = (4 * days + 3) % 146097 | 3
    cdef uint32_t year = 100 * century + day // 1461
    day = day % 1461 // 4
    cdef uint32_t month = (5 * day + 2) // 153
    day -= (153 * month + 2) // 5 - 1
    year, month = year + (month >= 10), month + 3 - 12 * (month >= 10)
    cdef uint64_t digits = eight_digits(10000 * year + 100 * month + day) | ZEROS
    cdef uint64_t head = digits & 0xFFFFFFFFULL | (digits >> 32 & 0xFFFF) << 40 | 0x2D00002D00000000ULL
    memcpy(out, &head, 8)
    out[8], out[9] = digits >> 48 & 255, digits >> 56
    return out + 10


def moments(array, bint with_time):
    cdef Column column = column_of(array, False)
    cdef Output output = Output(len(array), 27 * len(array))
    cdef uint8_t* out = output.start
    cdef int64_t row, unit = MICROS_A_DAY if with_time else 1
    cdef int64_t first = FIRST_DAY * unit, end = END_DAY * unit
    cdef uint64_t count, seconds, digits
    cdef bint is_usual = True
    with nogil:
        for row in range(output.rows):
            if is_valid(&column, row):
                is_usual = first <= column.words[row] < end
                if not is_usual:
                    break
                count = column.words[row] - first
                out = put_date(out, 306 + (count // 86400000000ULL if with_time else count))
                if with_time:
                    seconds = count // 1000000 % 86400
                    digits = seconds // 3600 * 1000000 + seconds // 60 % 60 * 1000 + seconds % 60
                    out[0] = c'T'
                    put_padded(out + 1, digits, 8)
                    out[3] = out[6] = c':'
                    out += 9
                    if count % 1000000:
                        out[0] = c'.'
                        out = put_padded(out + 1, count % 1000000, 6)
                    out[0] = c'Z'
                    out += 1
            output.offsets[row + 1] = out - output.start
    return output.array(array) if is_usual else None


cdef struct Part:
    # What comes before the column's text, with room after it.
    const uint8_t* before
    int64_t before_size
    Column column


def join(list constants, list arrays, bytes null, like):
    cdef int64_t rows = len(arrays[0]), count = len(arrays), row, number, start, size = 0
    if len(constants) != count + 1 or any(len(array) != rows for array in arrays):
        raise ValueError("the parts differ in number or length")
    padded = [constant + bytes(SLACK) for constant in [*constants, null]]
    cdef const uint8_t* last = <bytes>padded[count]
    cdef const uint8_t* stand_in = <bytes>padded[count + 1]
    cdef int64_t last_size = len(constants[count]), stand_in_size = len(null)
    cdef Part* parts = <Part*>malloc(count * sizeof(Part))
    cdef Part* part
    cdef uint8_t* out
    cdef Output output
    if parts == NULL:
        raise MemoryError
    try:
        for number in range(count):
            part = parts + number
            part.before, part.before_size = <bytes>padded[number], len(constants[number])
            part.column = column_of(arrays[number], True)
            if rows:
                size += part.column.words[rows] - part.column.words[0] + rows * part.before_size
                size += arrays[number].null_count * stand_in_size
        output = Output(rows, size + rows * last_size)
        out = output.start
        with nogil:
            for row in range(rows):
                for number in range(count):
                    part = parts + number
                    out = put(out, part.before, part.before_size, SLACK)
                    if is_valid(&part.column, row):
                        start = part.column.words[row]
                        size = part.column.words[row + 1] - start
                        out = put(out, part.column.data + start, size, part.column.size - start)
                    else:
                        out = put(out, stand_in, stand_in_size, SLACK)
                out = put(out, last, last_size, SLACK)
                output.offsets[row + 1] = out - output.start
    finally:
        free(parts)
    return output.array(like)


def csv_cells(array, bytes delimiter):
    cdef Column column = column_of(array, True)
    cdef int64_t rows = len(array), row, start, end, at, width = len(delimiter)
    cdef Output output = Output(rows, 2 * (column.words[rows] - column.words[0] + rows) if rows else 0)
    cdef uint8_t* out = output.start
    cdef const uint8_t* mark = delimiter
    cdef uint8_t[256] signs = bytes(256)
    cdef uint8_t seen
    signs[mark[0]] = 1 if width == 1 else 4
    signs[10] = signs[13] = 1
    signs[QUOTE] = 2
    with nogil:
        for row in range(rows):
            if is_valid(&column, row):
                start, end = column.words[row], column.words[row + 1]
                seen = start == end
                for at in range(start, end):
                    seen |= signs[column.data[at]]
                if seen == 4:
                    seen = 0
                    for at in range(start, end - width + 1):
                        seen |= not memcmp(column.data + at, mark, width)
                out[0] = QUOTE
                out += seen != 0
                if seen & 2:
                    for at in range(start, end):
                        out[0] = out[1] = column.data[at]
                        out += 1 + (column.data[at] == QUOTE)
                else:
                    out = put(out, column.data + start, end - start, column.size - start)
                out[0] = QUOTE
                out += seen != 0
            output.offsets[row + 1] = out - output.start
    return output.array(None)
