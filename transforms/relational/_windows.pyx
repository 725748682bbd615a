# cython: boundscheck=False, wraparound=False, initializedcheck=False
"""Work on many ranges of one array. NumPy searches and reduces only whole ones."""

from libc.stdint cimport INT64_MAX, int64_t

import numpy as np

cdef extern from *:
    bint __builtin_add_overflow(int64_t, int64_t, int64_t*) nogil

cdef enum:
    LANES = 16

ctypedef fused number:
    int64_t
    double


cdef int require_inside(
    const int64_t[::1] starts, const int64_t[::1] stops, int64_t size
) except -1:
    cdef Py_ssize_t row
    cdef bint outside = starts.shape[0] != stops.shape[0]
    if not outside:
        with nogil:
            for row in range(starts.shape[0]):
                outside |= (starts[row] < 0) | (stops[row] < starts[row]) | (stops[row] > size)
    if outside:
        raise ValueError("a range lies outside the array")
    return 0


def search(
    const int64_t[::1] values,
    const int64_t[::1] starts,
    const int64_t[::1] stops,
    const int64_t[::1] targets,
    bint past_equal,
):
    require_inside(starts, stops, values.shape[0])
    if targets.shape[0] != starts.shape[0]:
        raise ValueError("the arrays differ in length")
    result = np.empty(starts.shape[0], np.int64)
    cdef int64_t[::1] found = result
    cdef int64_t first = 0, row, longest, half
    cdef int64_t[LANES] counts
    # Several searches take their steps in turn, so that they wait for memory together.
    with nogil:
        while first < starts.shape[0]:
            longest = 0
            for row in range(first, min(first + LANES, starts.shape[0])):
                found[row], counts[row - first] = starts[row], stops[row] - starts[row]
                longest = max(longest, counts[row - first])
            while longest:
                for row in range(first, min(first + LANES, starts.shape[0])):
                    if counts[row - first]:
                        half = counts[row - first] >> 1
                        found[row] += (counts[row - first] - half) * is_before(
                            values[found[row] + half], targets[row], past_equal
                        )
                        counts[row - first] = half
                longest >>= 1
            first += LANES
    return result


cdef inline int is_before(int64_t value, int64_t target, bint past_equal) noexcept nogil:
    return (value < target) | (past_equal & (value == target))


cdef inline number combine(number one, number other, bint least, bint* overflow) noexcept nogil:
    cdef int64_t total
    if number is double:
        return one + other
    else:
        if least:
            return min(one, other)
        overflow[0] |= __builtin_add_overflow(one, other, &total)
        return total


def fold(const number[::1] values, const int64_t[::1] starts, const int64_t[::1] stops, bint least):
    require_inside(starts, stops, values.shape[0])
    kind = np.float64 if number is double else np.int64
    result = np.empty(starts.shape[0], kind)
    cdef number[::1] folded = result, tails = np.empty(values.shape[0], kind)
    cdef number nothing = <number>INT64_MAX if least else 0, recent = nothing, tail
    cdef int64_t row, at, first = 0, middle = 0, end = 0
    cdef bint overflow = False
    # A window is the tail of one run and the head of the next. Nothing is ever subtracted, so a
    # huge or infinite value leaves no trace once it is out of the window.
    with nogil:
        for row in range(starts.shape[0]):
            if starts[row] == stops[row]:
                folded[row] = nothing
                continue
            if not first <= starts[row] < middle or stops[row] < end:
                first, middle, end = starts[row], stops[row], stops[row]
                tail = recent = nothing
                for at in range(middle - 1, first - 1, -1):
                    tail = combine(values[at], tail, least, &overflow)
                    tails[at] = tail
            while end < stops[row]:
                recent = combine(recent, values[end], least, &overflow)
                end += 1
            folded[row] = combine(tails[starts[row]], recent, least, &overflow)
    if overflow:
        raise OverflowError("a sum does not fit int64")
    return result


def positions(const int64_t[::1] starts, const int64_t[::1] stops):
    require_inside(starts, stops, INT64_MAX)
    result = np.empty(np.subtract(stops, starts).sum(), np.int64)
    cdef int64_t[::1] out = result
    cdef int64_t row, at, start, count, filled = 0
    with nogil:
        for row in range(starts.shape[0]):
            start, count = starts[row], stops[row] - starts[row]
            for at in range(count):
                out[filled + at] = start + at
            filled += count
    return result
