# cython: boundscheck=False, wraparound=False, initializedcheck=False
"""Puts each row into the fullest pack that it fits."""

import numpy as np

from libc.stdint cimport int64_t, uint64_t

cdef extern from * nogil:
    int __builtin_ctzll(unsigned long long)


def best_fit(const int64_t[::1] lengths, int64_t room):
    """Each row's pack, numbered as they are opened."""
    cdef int64_t rows = lengths.shape[0], row, free, word, pack, opened = 0
    cdef int64_t[::1] chosen = np.empty(rows, np.int64)
    # The packs with each amount of free room are a stack, and a bit says whether it has any.
    cdef int64_t[::1] top = np.full(room + 1, -1), below = np.empty(rows, np.int64)
    cdef uint64_t[::1] filled = np.zeros(room // 64 + 1, np.uint64)
    cdef uint64_t bits
    if rows and not 0 < np.min(lengths) <= np.max(lengths) <= room:
        raise ValueError("a row does not fit a pack")
    with nogil:
        for row in range(rows):
            word = lengths[row] >> 6
            bits = filled[word] >> (lengths[row] & 63) << (lengths[row] & 63)
            while not bits and word + 1 < filled.shape[0]:
                word += 1
                bits = filled[word]
            if bits:
                free = 64 * word + __builtin_ctzll(bits)
                pack, top[free] = top[free], below[top[free]]
                if top[free] < 0:
                    filled[word] ^= <uint64_t>1 << (free & 63)
            else:
                pack, free = opened, room
                opened += 1
            chosen[row], free = pack, free - lengths[row]
            below[pack], top[free] = top[free], pack
            filled[free >> 6] |= <uint64_t>1 << (free & 63)
    return np.asarray(chosen)
