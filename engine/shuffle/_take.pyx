# cython: boundscheck=False, wraparound=False, initializedcheck=False, cdivision=True
"""Takes numbers, texts and lists of numbers in a new order. Arrow makes a call for each run."""

from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t, uint64_t, uintptr_t
from libc.string cimport memcpy

import pyarrow as pa

cdef enum:
    # Short texts are copied as this many bytes, which takes one instruction and no branch.
    SLACK = 16
    AHEAD = 16

cdef extern from *:
    void __builtin_prefetch(const void*) nogil

cdef tuple _TEXTS = (pa.string(), pa.binary())


cdef inline uint8_t* address(buffer) except? NULL:
    return NULL if buffer is None else <uint8_t*><uintptr_t>buffer.address


cdef object take_bits(source, const int64_t* rows, int64_t count):
    taken = pa.allocate_buffer((count + 7) // 8)
    cdef const uint8_t* bits = address(source)
    cdef uint8_t* out = address(taken)
    cdef int64_t byte, place, row
    cdef uint8_t eight
    with nogil:
        for byte in range(count // 8):
            eight = 0
            for place in range(8):
                row = rows[8 * byte + place]
                eight |= (bits[row >> 3] >> (row & 7) & 1) << place
            out[byte] = eight
        if count % 8:
            out[count // 8] = 0
        for place in range(count - count % 8, count):
            out[place >> 3] |= (bits[rows[place] >> 3] >> (rows[place] & 7) & 1) << (place & 7)
    return taken


cdef list take_numbers(source, int width, const int64_t* rows, int64_t count):
    taken = pa.allocate_buffer(width * count)
    cdef const uint8_t* data = address(source)
    cdef uint8_t* out = address(taken)
    cdef int64_t place
    with nogil:
        if width == 8:
            for place in range(count):
                memcpy(out + 8 * place, data + 8 * rows[place], 8)
        else:
            for place in range(count):
                memcpy(out + 4 * place, data + 4 * rows[place], 4)
    return [taken]


cdef list take_runs(ends, items, int64_t width, const int64_t* rows, int64_t count):
    """Of texts, or of lists whose items each have `width` bytes."""
    taken_ends, scratch = pa.allocate_buffer(4 * count + 4), pa.allocate_buffer(4 * count)
    cdef const int32_t* offsets = <const int32_t*>address(ends)
    cdef int32_t* new_offsets = <int32_t*>address(taken_ends)
    cdef int32_t* starts = <int32_t*>address(scratch)
    cdef int64_t place, start, size, total = 0, roomy = <int64_t>items.size - SLACK
    with nogil:
        new_offsets[0] = 0
        for place in range(count):
            starts[place] = offsets[rows[place]]
            total += offsets[rows[place] + 1] - offsets[rows[place]]
            new_offsets[place + 1] = total
    if total > INT32_MAX:
        return None
    taken = pa.allocate_buffer(width * total + SLACK)
    cdef const uint8_t* data = address(items)
    cdef uint8_t* out = address(taken)
    with nogil:
        for place in range(count):
            if place + AHEAD < count:
                __builtin_prefetch(data + width * starts[place + AHEAD])
            start = width * starts[place]
            size = width * (new_offsets[place + 1] - new_offsets[place])
            if size <= SLACK and start <= roomy:
                memcpy(out + width * new_offsets[place], data + start, SLACK)
            elif size:
                memcpy(out + width * new_offsets[place], data + start, size)
    return [taken_ends, taken.slice(0, width * total)]


cdef bint holds_numbers(array):
    kind = array.type
    return pa.types.is_primitive(kind) and len(array.buffers()) == 2 and kind.bit_width in (32, 64)


cdef int64_t width_of_items(array):
    """In bytes, or 0 unless it is texts or lists of numbers with no nulls among them."""
    if array.type in _TEXTS:
        return array.buffers()[2] is not None
    if not pa.types.is_list(array.type):
        return 0
    items = array.values
    is_plain = len(items) and holds_numbers(items) and not (items.offset or items.null_count)
    return items.type.byte_width if is_plain else 0


def take(array, const int64_t[::1] picked):
    cdef int64_t place, count = picked.shape[0]
    cdef uint64_t length = len(array)
    cdef bint is_outside = False
    kind, buffers = array.type, array.buffers()
    is_number, width = holds_numbers(array), width_of_items(array)
    if array.offset or not count or not (is_number or width):
        return None
    with nogil:
        for place in range(count):
            is_outside |= <uint64_t>picked[place] >= length
    if is_outside:
        raise IndexError("a row is outside the array")
    if is_number:
        taken = take_numbers(buffers[1], kind.byte_width, &picked[0], count)
    else:
        taken = take_runs(buffers[1], buffers[len(buffers) - 1], width, &picked[0], count)
    if taken is None:
        return None
    valid = take_bits(buffers[0], &picked[0], count) if array.null_count else None
    if width > 1:
        items = pa.Array.from_buffers(kind.value_type, taken[1].size // width, [None, taken[1]])
        return pa.Array.from_buffers(kind, count, [valid, taken[0]], children=[items])
    return pa.Array.from_buffers(kind, count, [valid, *taken])
