# cython: boundscheck=False, wraparound=False, initializedcheck=False
"""An open-addressed index over distinct texts. Arrow's would be built again for every batch."""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp

cdef extern from *:
    void __builtin_prefetch(const void*) nogil

cdef enum:
    AHEAD = 12


def insert(uint32_t[::1] slots, const uint64_t[::1] hashes, uint32_t first):
    """Puts the numbers from `first` on, plus one, in free slots. Their count is a power of two."""
    cdef uint64_t slot, mask = slots.shape[0] - 1
    cdef Py_ssize_t row, rows = hashes.shape[0]
    if first + rows >= slots.shape[0]:
        raise ValueError("the table is full")
    with nogil:
        for row in range(rows):
            if row + AHEAD < rows:
                __builtin_prefetch(&slots[hashes[row + AHEAD] & mask])
            slot = hashes[row] & mask
            while slots[slot]:
                slot = (slot + 1) & mask
            slots[slot] = first + row + 1


def find(
    const uint32_t[::1] slots,
    const uint8_t[::1] known,
    const int64_t[::1] known_offsets,
    const uint64_t[::1] hashes,
    const uint8_t[::1] data,
    const int32_t[::1] offsets,
    int64_t[::1] found,
):
    """Sets `found` to each text's number plus one, or to 0. The offsets are Arrow's own."""
    cdef uint64_t slot, mask = slots.shape[0] - 1
    cdef Py_ssize_t row, rows = hashes.shape[0]
    cdef uint32_t entry
    cdef int64_t size
    if offsets.shape[0] != rows + 1 or found.shape[0] != rows:
        raise ValueError("the arrays differ in length")
    with nogil:
        for row in range(rows):
            if row + AHEAD < rows:
                __builtin_prefetch(&slots[hashes[row + AHEAD] & mask])
                __builtin_prefetch(&known_offsets[slots[hashes[row + AHEAD // 2] & mask]])
            size = offsets[row + 1] - offsets[row]
            slot = hashes[row] & mask
            while True:
                entry = slots[slot]
                if not entry:
                    break
                if known_offsets[entry] - known_offsets[entry - 1] == size and (
                    not size
                    or not memcmp(&known[known_offsets[entry - 1]], &data[offsets[row]], size)
                ):
                    break
                slot = (slot + 1) & mask
            found[row] = entry
