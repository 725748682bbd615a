# Reading UTF-8, and the flags that characters.py gives each character.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

cdef enum:
    SPACE = 1 << 0
    LINE_BREAK = 1 << 1
    LETTER = 1 << 2
    LOWER = 1 << 3
    UPPER = 1 << 4
    DIGIT = 1 << 5
    PUNCTUATION = 1 << 6
    SYMBOL = 1 << 7
    QUOTE = 1 << 8
    OPENS = 1 << 9
    CLOSES = 1 << 10
    ICON = 1 << 11
    CURRENCY = 1 << 12
    ENDS_SENTENCE = 1 << 13
    DENSE = 1 << 14
    UNSPACED = 1 << 15
    KNOWN = 0x40000
    PRIVATE = 0xE000

cdef uint64_t ODD = 0x9E3779B97F4A7C15ULL


cdef inline uint32_t next_character(const uint8_t* data, int64_t* at, int64_t end) noexcept nogil:
    cdef uint32_t point = data[at[0]]
    cdef int more
    at[0] += 1
    if point < 0x80:
        return point
    more = 1 + (point >= 0xE0) + (point >= 0xF0)
    point &= 0x3F >> more
    while more and at[0] < end:
        point = (point << 6) | (data[at[0]] & 0x3F)
        at[0] += 1
        more -= 1
    return point


cdef inline uint32_t in_tables(uint32_t point) noexcept nogil:
    return point if point < KNOWN else PRIVATE


cdef inline uint64_t mixed(uint64_t bits) noexcept nogil:
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ULL
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBULL
    return bits ^ (bits >> 31)


cdef int check_texts(const uint8_t[::1] data, const int32_t[::1] offsets) except -1:
    cdef int64_t row
    if offsets.shape[0] < 1 or offsets[0] < 0 or offsets[offsets.shape[0] - 1] > data.shape[0]:
        raise ValueError("the offsets lie outside the data")
    for row in range(1, offsets.shape[0]):
        if offsets[row] < offsets[row - 1]:
            raise ValueError("the offsets fall")
    return 0
