# cython: boundscheck=False, wraparound=False, initializedcheck=False
"""Finds the range of each sort key. Arrow has no binary search, and NumPy none for bytes."""

from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcmp


def find(
    const uint8_t[::1] keys,
    const int64_t[::1] key_offsets,
    const uint8_t[::1] edges,
    const int64_t[::1] edge_offsets,
    uint64_t[::1] found,
):
    """For each key, how many of the rising edges it reaches. No key or edge is empty."""
    cdef Py_ssize_t row, low, high, middle, size, edge_size
    cdef int sign
    if key_offsets.shape[0] != found.shape[0] + 1:
        raise ValueError("the arrays differ in length")
    with nogil:
        for row in range(found.shape[0]):
            size = key_offsets[row + 1] - key_offsets[row]
            low, high = 0, edge_offsets.shape[0] - 1
            while low < high:
                middle = (low + high) >> 1
                edge_size = edge_offsets[middle + 1] - edge_offsets[middle]
                sign = memcmp(
                    &keys[key_offsets[row]], &edges[edge_offsets[middle]], min(size, edge_size)
                )
                if sign > 0 or (sign == 0 and size >= edge_size):
                    low = middle + 1
                else:
                    high = middle
            found[row] = low
