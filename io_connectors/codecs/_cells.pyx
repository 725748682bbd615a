# cython: boundscheck=False, wraparound=False, cdivision=True
"""Says what each text cell is, and converts numbers and dates without ever dropping a digit."""

from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint8_t, uint64_t, uintptr_t
from libc.string cimport memcmp, memcpy

import numpy as np
import pyarrow as pa

cpdef enum Kind:
    EMPTY = 0
    MARKER = 1
    WORD = 2
    DIGITS = 3
    BOOL = 4
    INT = 5
    WIDE_INT = 6
    FLOAT = 7
    NOT_FINITE = 8
    POINT_THREE = 9
    COMMA_THREE = 10
    COMMA_GROUPS = 11
    COMMA_GROUPS_FLOAT = 12
    POINT_GROUPS = 13
    COMMA_FLOAT = 14
    SPACE_GROUPS = 15
    DATE = 16
    DAY_FIRST = 17
    MONTH_FIRST = 18
    EITHER_FIRST = 19
    TIME = 20
    DAY_FIRST_TIME = 21
    MONTH_FIRST_TIME = 22
    EITHER_FIRST_TIME = 23

cdef struct Text:
    const uint8_t* at
    const uint8_t* end

include "_numbers.pxi"
include "_dates.pxi"


cdef inline int64_t space_at(const uint8_t* at, int64_t room) noexcept nogil:
    """The length of a space there, or 0. Spreadsheets pad with the two no-break spaces too."""
    if room and (at[0] == c' ' or at[0] == c'\t'):
        return 1
    if room >= 2 and at[0] == 0xC2 and at[1] == 0xA0:
        return 2
    return 3 if room >= 3 and at[0] == 0xE2 and at[1] == 0x80 and at[2] == 0xAF else 0


cdef inline int64_t space_before(const uint8_t* end, int64_t room) noexcept nogil:
    cdef int64_t size = 1
    if room and (end - 1)[0] > 127:
        size = 2 if (end - 1)[0] == 0xA0 else 3
    return size if size <= room and space_at(end - size, size) == size else 0


cdef class Cells:
    """The buffers of an Arrow string array, with every offset checked against the data."""

    cdef const int32_t[::1] offset_view
    cdef const uint8_t[::1] data_view
    cdef const int32_t* offsets
    cdef const uint8_t* data
    cdef int64_t size

    def __init__(self, array):
        cdef int64_t i, first = array.offset
        cdef bint disorder = False
        if array.type.id != _STRING:
            raise TypeError("expected a string array")
        self.size = len(array)
        if not self.size:
            return
        _, offsets, data = array.buffers()
        self.offset_view = memoryview(offsets).cast("i")[first : first + self.size + 1]
        self.data_view = memoryview(data if data else b"\0").cast("B")
        if self.offset_view.shape[0] != self.size + 1:
            raise ValueError("the offsets are cut short")
        self.offsets, self.data = &self.offset_view[0], &self.data_view[0]
        for i in range(self.size):
            disorder |= self.offsets[i] > self.offsets[i + 1]
        if disorder or self.offsets[0] < 0 or self.offsets[self.size] > self.data_view.shape[0]:
            raise ValueError("the offsets leave the data")

    cdef inline Text trimmed(self, int64_t row) noexcept nogil:
        cdef Text text = Text(self.data + self.offsets[row], self.data + self.offsets[row + 1])
        cdef int64_t size = 1
        while size:
            size = space_at(text.at, text.end - text.at)
            text.at += size
        size = 1
        while size:
            size = space_before(text.end, text.end - text.at)
            text.end -= size
        return text


cdef int _STRING = pa.string().id
cdef object _INT64 = pa.int64(), _FLOAT64 = pa.float64()


cdef inline bint is_digit(Text* text) noexcept nogil:
    return text.at < text.end and c'0' <= text.at[0] <= c'9'


cdef inline bint take(Text* text, uint8_t byte) noexcept nogil:
    if text.at < text.end and text.at[0] == byte:
        text.at += 1
        return True
    return False


cdef bint take_word(Text* text, const char* word) noexcept nogil:
    """Steps over a lower-case word, which the text may have in any case."""
    cdef const uint8_t* at = text.at
    cdef uint8_t byte
    while word[0]:
        if at == text.end:
            return False
        byte = at[0] | 32 if c'A' <= at[0] <= c'Z' else at[0]
        if byte != <uint8_t>word[0]:
            return False
        at += 1
        word += 1
    text.at = at
    return True


cdef inline bint equals(Text text, const char* word) noexcept nogil:
    return take_word(&text, word) and text.at == text.end


cdef bint is_marker(Text text) noexcept nogil:
    cdef int64_t size = text.end - text.at
    if size == 2 and memcmp(text.at, b"\\N", 2) == 0:
        return True
    return size <= 6 and (
        equals(text, b"na") or equals(text, b"n/a") or equals(text, b"#n/a")
        or equals(text, b"<na>") or equals(text, b"null") or equals(text, b"(null)")
        or equals(text, b"none") or equals(text, b"nat")
    )


cdef Kind kind_of(Text text) noexcept nogil:
    cdef int64_t unused
    cdef Kind kind
    if text.at == text.end:
        return MARKER
    if parse_usual_time(text, &unused):
        return TIME
    kind = number_kind(text)
    if kind != WORD:
        return kind
    if is_marker(text):
        return MARKER
    if equals(text, b"true") or equals(text, b"false"):
        return BOOL
    return parse_moment(text, False, &unused)


def classify(array):
    cdef Cells cells = Cells(array)
    kinds_array = np.empty(cells.size, np.uint8)
    cdef uint8_t[::1] kinds = kinds_array
    cdef int64_t row
    with nogil:
        for row in range(cells.size):
            kinds[row] = kind_of(cells.trimmed(row))
    if array.null_count:
        valid = np.unpackbits(np.frombuffer(array.buffers()[0], np.uint8), bitorder="little")
        kinds_array *= valid[array.offset : array.offset + cells.size]
    return kinds_array


def parse_moments(array, bint month_first):
    cdef Cells cells = Cells(array)
    moments_array = np.zeros(cells.size, np.int64)
    cdef int64_t[::1] moments = moments_array
    cdef int64_t row
    with nogil:
        for row in range(cells.size):
            parse_moment(cells.trimmed(row), month_first, &moments[row])
    return moments_array


cdef inline bint parse_short(const uint8_t* at, int64_t size, uint64_t* value) noexcept nogil:
    """Reads up to 8 digits at once, with no branch on how many. 8 bytes must be readable."""
    cdef uint64_t digits
    memcpy(&digits, at, 8)
    # Two shifts, since one of 64 bits is undefined.
    digits = (digits ^ 0x3030303030303030ULL) << (32 - 4 * size) << (32 - 4 * size)
    cdef bint sound = not ((digits + 0x7676767676767676ULL) | digits) & 0x8080808080808080ULL
    digits = (digits * 10 + (digits >> 8)) & 0x00FF00FF00FF00FFULL
    digits = (digits * 100 + (digits >> 16)) & 0x0000FFFF0000FFFFULL
    value[0] = (digits * 10000 + (digits >> 32)) & 0xFFFFFFFFULL
    return sound & ((size < 2) | (at[0] != c'0'))


cdef bint parse_long(const uint8_t* at, int64_t size, uint64_t* value) noexcept nogil:
    cdef int64_t i
    if size > 19 or (size > 1 and at[0] == c'0'):
        return False
    value[0] = 0
    for i in range(size):
        if not c'0' <= at[i] <= c'9':
            return False
        value[0] = value[0] * 10 + at[i] - 48
    return value[0] <= <uint64_t>INT64_MAX


def parse_plain_integers(array):
    cdef Cells cells = Cells(array)
    buffer = pa.allocate_buffer(8 * cells.size)
    cdef int64_t* values = <int64_t*><uintptr_t>buffer.address
    cdef int64_t row, at, size, negative, empty = 0
    cdef int64_t roomy = cells.data_view.shape[0] - 9 if cells.size else 0
    cdef uint64_t value = 0
    cdef bint sound = True
    with nogil:
        for row in range(cells.size):
            at = cells.offsets[row]
            size = cells.offsets[row + 1] - at
            empty += size == 0
            if size <= 8 and at <= roomy:
                negative = (size > 1) & (cells.data[at] == c'-')
                sound = parse_short(cells.data + at + negative, size - negative, &value)
            else:
                negative = size > 1 and cells.data[at] == c'-'
                sound = parse_long(cells.data + at + negative, size - negative, &value)
            if not sound:
                break
            values[row] = (<int64_t>value ^ -negative) + negative
    if not sound or empty != array.null_count or array.offset:
        return None
    return pa.Array.from_buffers(_INT64, cells.size, [array.buffers()[0], buffer], empty)


cdef double[16] TENS = [
    1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
]


cdef inline Kind parse_decimal(const uint8_t* at, int64_t size, double* value) noexcept nogil:
    """Reads such as 12.5. Up to 15 digits and their power of ten are exact, so one division
    rounds as a full parser does. Gives WORD for any other spelling.
    """
    cdef int64_t i, digits = 0, whole = size
    if size > 15:
        return WORD
    for i in range(size):
        if c'0' <= at[i] <= c'9':
            digits = digits * 10 + at[i] - 48
        elif at[i] == c'.' and whole == size and 0 < i < size - 1:
            whole = i
        else:
            return WORD
    if whole > 1 and at[0] == c'0':
        return WORD
    value[0] = digits / TENS[max(size - whole - 1, 0)]
    if whole == size:
        return INT
    return POINT_THREE if size - whole == 4 and whole <= 3 and at[0] != c'0' else FLOAT


def parse_plain_floats(array):
    cdef Cells cells = Cells(array)
    buffer = pa.allocate_buffer(8 * cells.size)
    cdef double* values = <double*><uintptr_t>buffer.address
    cdef int64_t row, at, size, negative, empty = 0
    cdef int64_t roomy = cells.data_view.shape[0] - 9 if cells.size else 0
    cdef uint64_t whole = 0, seen = 0
    cdef Kind kind = INT
    with nogil:
        for row in range(cells.size):
            at = cells.offsets[row]
            size = cells.offsets[row + 1] - at
            empty += size == 0
            negative = size > 1 and cells.data[at] == c'-'
            at, size = at + negative, size - negative
            if size <= 8 and at <= roomy and parse_short(cells.data + at, size, &whole):
                kind, values[row] = INT, <int64_t>whole
            else:
                kind = parse_decimal(cells.data + at, size, &values[row])
                if kind == WORD:
                    break
            seen |= <uint64_t>(size > 0) << kind
            if negative:
                values[row] = -values[row]
    if kind == WORD or empty != array.null_count or array.offset:
        return None
    floats = pa.Array.from_buffers(_FLOAT64, cells.size, [array.buffers()[0], buffer], empty)
    return floats, frozenset([kind for kind in (INT, FLOAT, POINT_THREE) if seen >> kind & 1])
