# cython: boundscheck=False, wraparound=False, initializedcheck=False, cdivision=True
"""A radix sort. NumPy has one only for 16 bits, and its vector sort is slow on some CPUs."""

from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memset

import numpy as np

cdef enum:
    MOST_BITS = 11


def sort(numbers, int low_bit, int high_bit):
    if not 0 <= low_bit <= high_bit <= 64:
        raise ValueError("the bits lie outside a word")
    cdef int passes = (high_bit - low_bit + MOST_BITS - 1) // MOST_BITS, bits, shift
    cdef int64_t[1 << MOST_BITS] starts
    cdef int64_t row, digit, total
    cdef uint64_t mask
    cdef uint64_t[::1] source, target
    spare = np.empty_like(numbers)
    while passes:
        source, target = numbers, spare
        bits, shift = (high_bit - low_bit + passes - 1) // passes, low_bit
        mask = (1ULL << bits) - 1
        with nogil:
            memset(starts, 0, sizeof(starts))
            for row in range(source.shape[0]):
                starts[(source[row] >> shift) & mask] += 1
            total = 0
            for digit in range(1 << bits):
                starts[digit], total = total, total + starts[digit]
            for row in range(source.shape[0]):
                digit = (source[row] >> shift) & mask
                target[starts[digit]] = source[row]
                starts[digit] += 1
        numbers, spare = spare, numbers
        low_bit, passes = low_bit + bits, passes - 1
    return numbers
