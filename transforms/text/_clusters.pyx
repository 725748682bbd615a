# cython: boundscheck=False, wraparound=False, initializedcheck=False
"""Union-find over a table of the caller's, which may be a file. A cluster's root is its least."""

from libc.stdint cimport int64_t, uint64_t

# A slot has its member plus one, so that zero is free, and then its parent's slot.


cdef inline int64_t root_of(uint64_t[:, ::1] table, uint64_t member) except -1 nogil:
    cdef int64_t size = table.shape[0], tried = 0
    cdef uint64_t bits = member * 0x9E3779B97F4A7C15ULL
    cdef int64_t slot = ((bits ^ (bits >> 32)) * 0xBF58476D1CE4E5B9ULL >> 8) % size
    while table[slot, 0] and table[slot, 0] != member + 1:
        slot = slot + 1 if slot + 1 < size else 0
        tried += 1
        if tried == size:
            raise ValueError("the table is full")
    if not table[slot, 0]:
        table[slot, 0], table[slot, 1] = member + 1, slot
    while <int64_t>table[slot, 1] != slot:
        table[slot, 1] = table[table[slot, 1], 1]
        slot = table[slot, 1]
    return slot


def link(uint64_t[:, ::1] table, const uint64_t[::1] ones, const uint64_t[::1] others):
    cdef int64_t row, one, other
    if ones.shape[0] != others.shape[0] or table.shape[1] != 2 or not table.shape[0]:
        raise ValueError("the arrays differ in shape")
    with nogil:
        for row in range(ones.shape[0]):
            one, other = root_of(table, ones[row]), root_of(table, others[row])
            if table[one, 0] < table[other, 0]:
                table[other, 1] = one
            else:
                table[one, 1] = other
