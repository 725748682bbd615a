# cython: boundscheck=False, wraparound=False, initializedcheck=False
"""A look at a column that is too brief to give up the GIL for, as NumPy and Arrow would."""

from libc.stdint cimport int32_t, int64_t, uint8_t, uintptr_t

import pyarrow as pa

cdef object _STRING = pa.string()


def hold_no_bytes(texts):
    if texts.type != _STRING:
        raise TypeError("expected a string array")
    if not texts.null_count:
        return True
    validity, ends, _ = texts.buffers()
    cdef const uint8_t* valid = <const uint8_t*><uintptr_t>validity.address
    cdef const int32_t* offsets = <const int32_t*><uintptr_t>ends.address
    cdef int64_t row, first = texts.offset, hidden = 0
    for row in range(first, first + len(texts)):
        hidden |= (offsets[row + 1] - offsets[row]) & ((valid[row >> 3] >> (row & 7) & 1) - 1)
    return hidden == 0
