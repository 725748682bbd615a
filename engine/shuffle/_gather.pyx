# cython: boundscheck=False, wraparound=False, initializedcheck=False
"""Copies records from anywhere in memory into one array."""

from libc.stdint cimport int64_t, uint8_t, uintptr_t
from libc.string cimport memcpy

import pyarrow as pa

cdef extern from *:
    void __builtin_prefetch(const void*) nogil

cdef enum:
    AHEAD = 3
    PREFETCH_BYTES = 768

cdef object _RECORDS = pa.large_binary()


def gather(const int64_t[:, ::1] spans):
    cdef Py_ssize_t row, line, rows = spans.shape[0]
    if spans.shape[1] != 2:
        raise ValueError("a span is an address and a size")
    ends = pa.allocate_buffer(8 * (rows + 1))
    cdef int64_t* offsets = <int64_t*><uintptr_t>ends.address
    offsets[0] = 0
    for row in range(rows):
        offsets[row + 1] = offsets[row] + spans[row, 1]
    data = pa.allocate_buffer(offsets[rows])
    cdef uint8_t* out = <uint8_t*><uintptr_t>data.address
    cdef const int64_t* span
    with nogil:
        for row in range(rows):
            if row + AHEAD < rows:
                span, line = &spans[row + AHEAD, 0], 0
                while line < min(span[1], PREFETCH_BYTES):
                    __builtin_prefetch(<const uint8_t*>span[0] + line)
                    line += 64
            span = &spans[row, 0]
            if span[1]:
                memcpy(out + offsets[row], <const uint8_t*>span[0], span[1])
    return pa.Array.from_buffers(_RECORDS, rows, [None, ends, data], 0)
