# cython: boundscheck=False, wraparound=False, initializedcheck=False
"""Finds the range of each sort key. Arrow has no binary search, and NumPy none for bytes."""

from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcmp, memcpy

cdef extern from *:
    uint64_t __builtin_bswap64(uint64_t) nogil


cdef inline int reaches(
    const uint8_t* key, Py_ssize_t size, const uint8_t* edge, Py_ssize_t edge_size
) noexcept nogil:
    cdef Py_ssize_t at = 0, common = min(size, edge_size)
    cdef uint64_t one, other
    while at + 8 <= common:
        memcpy(&one, key + at, 8)
        memcpy(&other, edge + at, 8)
        if one != other:
            return __builtin_bswap64(one) > __builtin_bswap64(other)
        at += 8
    cdef int sign = memcmp(key + at, edge + at, common - at)
    return sign > 0 or (sign == 0 and size >= edge_size)


def find(
    const uint8_t[::1] keys,
    const int64_t[::1] key_offsets,
    const uint8_t[::1] edges,
    const int64_t[::1] edge_offsets,
    uint64_t[::1] found,
):
    """For each key, how many of the rising edges it reaches. No key or edge is empty."""
    cdef Py_ssize_t row, low, count, half, edge
    if key_offsets.shape[0] != found.shape[0] + 1:
        raise ValueError("the arrays differ in length")
    with nogil:
        for row in range(found.shape[0]):
            low, count = 0, edge_offsets.shape[0] - 1
            while count:
                half = count >> 1
                edge = low + half
                low += (count - half) * reaches(
                    &keys[key_offsets[row]],
                    key_offsets[row + 1] - key_offsets[row],
                    &edges[edge_offsets[edge]],
                    edge_offsets[edge + 1] - edge_offsets[edge],
                )
                count = half
            found[row] = low
