# cython: boundscheck=False, wraparound=False, initializedcheck=False
"""XXH64 over a column, each row seeded with that row's running hash."""

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

cdef uint64_t P1 = 0x9E3779B185EBCA87ULL
cdef uint64_t P2 = 0xC2B2AE3D27D4EB4FULL
cdef uint64_t P3 = 0x165667B19E3779F9ULL
cdef uint64_t P4 = 0x85EBCA77C2B2AE63ULL
cdef uint64_t P5 = 0x27D4EB2F165667C5ULL


cdef inline uint64_t rotate(uint64_t value, int bits) noexcept nogil:
    return (value << bits) | (value >> (64 - bits))


cdef inline uint64_t absorb(uint64_t lane, const uint8_t* data) noexcept nogil:
    cdef uint64_t word
    memcpy(&word, data, 8)
    return rotate(lane + word * P2, 31) * P1


cdef inline uint64_t xxh64(const uint8_t* data, int64_t size, uint64_t seed) noexcept nogil:
    cdef const uint8_t* end = data + size
    cdef uint64_t lanes[4]
    cdef uint64_t state = seed + P5
    cdef uint32_t half
    cdef int lane
    if size >= 32:
        lanes[0], lanes[1], lanes[2], lanes[3] = seed + P1 + P2, seed + P2, seed, seed - P1
        while end - data >= 32:
            for lane in range(4):
                lanes[lane] = absorb(lanes[lane], data + 8 * lane)
            data += 32
        state = (
            rotate(lanes[0], 1) + rotate(lanes[1], 7) + rotate(lanes[2], 12) + rotate(lanes[3], 18)
        )
        for lane in range(4):
            state = (state ^ absorb(0, <const uint8_t*>&lanes[lane])) * P1 + P4
    state += <uint64_t>size
    while end - data >= 8:
        state = rotate(state ^ absorb(0, data), 27) * P1 + P4
        data += 8
    if end - data >= 4:
        memcpy(&half, data, 4)
        state = rotate(state ^ (half * P1), 23) * P2 + P3
        data += 4
    while data < end:
        state = rotate(state ^ (data[0] * P5), 11) * P1
        data += 1
    state = (state ^ (state >> 33)) * P2
    state = (state ^ (state >> 29)) * P3
    return state ^ (state >> 32)


def update(
    uint64_t[::1] hashes,
    const uint8_t[::1] data,
    const int64_t[::1] offsets,
    const uint8_t[::1] null,
):
    """Replaces each hash with the XXH64 of its row's bytes. A null row inverts the seed."""
    cdef Py_ssize_t row, rows = hashes.shape[0]
    cdef uint8_t nothing = 0
    cdef const uint8_t* base = &data[0] if data.shape[0] else &nothing
    cdef bint inside = True
    if offsets.shape[0] != rows + 1 or null.shape[0] != rows:
        raise ValueError("the arrays differ in length")
    with nogil:
        for row in range(rows):
            if null[row]:
                hashes[row] = xxh64(base, 0, ~hashes[row])
            elif 0 <= offsets[row] <= offsets[row + 1] <= data.shape[0]:
                hashes[row] = xxh64(
                    base + offsets[row], offsets[row + 1] - offsets[row], hashes[row]
                )
            else:
                inside = False
    if not inside:
        raise ValueError("an offset points outside the data")
