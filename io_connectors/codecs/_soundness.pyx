# cython: boundscheck=False, wraparound=False
"""Checks ASCII text at the speed of memory. Arrow's own check goes value by value."""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t, uintptr_t
from libc.string cimport memcpy


cdef inline int64_t ones_in(uint64_t word) noexcept nogil:
    word -= word >> 1 & 0x5555555555555555ULL
    word = (word & 0x3333333333333333ULL) + (word >> 2 & 0x3333333333333333ULL)
    return ((word + (word >> 4)) & 0x0F0F0F0F0F0F0F0FULL) * 0x0101010101010101ULL >> 56


cdef int64_t count_ones(const uint8_t* bits, int64_t size) noexcept nogil:
    cdef int64_t i, ones = 0
    cdef uint64_t word
    for i in range(size // 64):
        memcpy(&word, bits + 8 * i, 8)
        ones += ones_in(word)
    for i in range(size - size % 64, size):
        ones += bits[i >> 3] >> (i & 7) & 1
    return ones


def is_sound_ascii(array):
    cdef int64_t i, rows = len(array)
    cdef int64_t nulls = array.null_count
    validity, offset_buffer, data_buffer = array.buffers()
    if array.offset or not rows or data_buffer is None or offset_buffer.size < 4 * rows + 4:
        return False
    if nulls and (validity is None or 8 * validity.size < rows):
        return False
    cdef const uint8_t* bits = <const uint8_t*><uintptr_t>(validity.address if nulls else 0)
    cdef const int32_t* offsets = <const int32_t*><uintptr_t>offset_buffer.address
    cdef const uint8_t* data = <const uint8_t*><uintptr_t>data_buffer.address
    cdef int64_t room = data_buffer.size
    cdef int32_t disorder = 0
    cdef uint8_t seen = 0
    with nogil:
        for i in range(rows):
            disorder |= offsets[i] > offsets[i + 1]
        disorder |= offsets[0] < 0 or offsets[rows] > room
        if nulls:
            disorder |= count_ones(bits, rows) != rows - nulls
        for i in range(0 if disorder else offsets[rows]):
            seen |= data[i]
    return not disorder and seen < 128
