# cython: boundscheck=False, wraparound=False, initializedcheck=False
"""The CRC-32C of each row."""

import numpy as np

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

cdef extern from "../formats/tfrecord/checksum.h" nogil:
    void crc_init()
    uint32_t crc_of(const uint8_t* data, size_t size)

crc_init()


def row_sums(const uint8_t[::1] data, const int64_t[::1] offsets):
    cdef uint64_t[::1] sums = np.empty(offsets.shape[0] - 1, np.uint64)
    cdef int64_t row
    with nogil:
        for row in range(sums.shape[0]):
            if not 0 <= offsets[row] <= offsets[row + 1] <= data.shape[0]:
                raise ValueError("a row lies outside the data")
            sums[row] = crc_of(&data[offsets[row]], offsets[row + 1] - offsets[row])
    return np.asarray(sums)
