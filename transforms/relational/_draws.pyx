# cython: boundscheck=False, wraparound=False, initializedcheck=False, cdivision=True
"""Weighted draws without replacement, that never need a second try.

The candidates lie along a line, each as wide as its weight. A draw picks a point on that line with
the excluded and the already drawn ones cut out, and then puts them back in to see whose it is.
"""

from libc.stdint cimport int64_t, uint64_t

import numpy as np


cdef inline uint64_t next_random(uint64_t* state) noexcept nogil:
    state[0] += 0x9E3779B97F4A7C15ULL
    cdef uint64_t bits = (state[0] ^ (state[0] >> 30)) * 0xBF58476D1CE4E5B9ULL
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBULL
    return bits ^ (bits >> 31)


cdef inline int64_t find(
    const int64_t* edges, int64_t candidates, int64_t point, int64_t usual
) noexcept nogil:
    """The candidate under a point. If all may be of the `usual` width, that is tried first."""
    cdef int64_t half, low = point // usual if usual else -1
    if 0 <= low < candidates and edges[low] <= point < edges[low + 1]:
        return low
    low = 0
    while candidates > 1:
        half = candidates >> 1
        low += half * (edges[low + half] <= point)
        candidates -= half
    return low


def draw(
    const int64_t[::1] edges,
    const int64_t[::1] excluded,
    const uint64_t[::1] excluded_before,
    const int64_t[::1] starts,
    const int64_t[::1] stops,
    const int64_t[::1] firsts,
    const int64_t[::1] ends,
    const uint64_t[::1] seeds,
    int64_t count,
):
    cdef Py_ssize_t rows = seeds.shape[0], candidates = edges.shape[0] - 1
    lengths = {starts.shape[0], stops.shape[0], firsts.shape[0], ends.shape[0]}
    if lengths != {rows} or candidates < 0:
        raise ValueError("the arrays differ in length")
    all_drawn, all_counts = np.empty(rows * count, np.int64), np.zeros(rows, np.int64)
    all_chances = np.empty(rows * count, np.float64)
    cdef double[::1] chances = all_chances
    cdef int64_t[::1] drawn = all_drawn, counts = all_counts
    # The row's draws so far, by where they begin on the line without the excluded.
    cdef int64_t[::1] begins = np.empty(count + 1, np.int64), widths = np.empty(count + 1, np.int64)
    cdef int64_t row, filled = 0, taken, left, point, passed, cut, low, high, middle, at
    cdef uint64_t state, base
    cdef int64_t usual = max(edges[1], 0) if candidates else 0
    if usual and edges[candidates] // usual != candidates:
        usual = 0
    with nogil:
        for row in range(rows):
            state, base, taken = seeds[row], excluded_before[starts[row]], 0
            left = edges[ends[row]] - edges[firsts[row]]
            left -= <int64_t>(excluded_before[stops[row]] - base)
            while taken < count and left > 0:
                point, passed = next_random(&state) % <uint64_t>left, 0
                point += edges[firsts[row]]
                while passed < taken and begins[passed] <= point:
                    point += widths[passed]
                    passed += 1
                low, high = starts[row], stops[row]
                while low < high:
                    middle = (low + high) >> 1
                    if edges[excluded[middle]] - <int64_t>(excluded_before[middle] - base) <= point:
                        low = middle + 1
                    else:
                        high = middle
                cut = <int64_t>(excluded_before[low] - base)
                low = find(&edges[0], candidates, point + cut, usual)
                for at in range(taken, passed, -1):
                    begins[at], widths[at] = begins[at - 1], widths[at - 1]
                begins[passed], widths[passed] = edges[low] - cut, edges[low + 1] - edges[low]
                chances[filled] = <double>widths[passed] / <double>left
                left -= widths[passed]
                drawn[filled] = low
                filled, taken = filled + 1, taken + 1
            counts[row] = taken
    return all_drawn[:filled], all_chances[:filled], all_counts
