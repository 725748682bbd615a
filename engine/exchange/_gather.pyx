# cython: boundscheck=False, wraparound=False, initializedcheck=False
"""Copies records from anywhere in memory into one buffer."""

from libc.stdint cimport int64_t, uint8_t, uintptr_t
from libc.string cimport memcpy

cdef extern from *:
    void __builtin_prefetch(const void*) nogil

cdef enum:
    AHEAD = 3
    PREFETCH_BYTES = 768


def gather(const int64_t[::1] addresses, const int64_t[::1] offsets, uintptr_t target):
    """Record `i` goes from `addresses[i]` to `offsets[i]`. The caller keeps all buffers alive."""
    cdef Py_ssize_t row, line, rows = addresses.shape[0]
    if offsets.shape[0] != rows + 1:
        raise ValueError("the arrays differ in length")
    with nogil:
        for row in range(rows):
            if row + AHEAD < rows:
                line = 0
                while line < min(offsets[row + AHEAD + 1] - offsets[row + AHEAD], PREFETCH_BYTES):
                    __builtin_prefetch(<const uint8_t*>addresses[row + AHEAD] + line)
                    line += 64
            memcpy(
                <uint8_t*>target + offsets[row],
                <const uint8_t*>addresses[row],
                offsets[row + 1] - offsets[row],
            )
