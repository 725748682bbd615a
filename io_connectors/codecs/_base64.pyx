# cython: boundscheck=False, wraparound=False, cdivision=True
"""Base64 for whole columns, which Arrow lacks."""

from libc.stdint cimport int64_t, uint8_t, uint32_t

import numpy as np
import pyarrow as pa

cdef bytes LETTERS = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"
cdef uint8_t DIGITS[256]
cdef uint8_t NO_DIGIT = 255
for byte in range(256):
    DIGITS[byte] = max((LETTERS + b"+/").find(byte), (LETTERS + b"-_").find(byte)) % 256


def _parts(array):
    array = array.cast(pa.large_binary())
    array.validate(full=True)
    _, offsets, data = array.buffers()
    starts = np.frombuffer(offsets, np.int64, len(array) + 1, 8 * array.offset)
    present = array.is_valid().to_numpy(zero_copy_only=False)
    return starts, np.frombuffer(data or b"\0", np.uint8), present


def _column(kind, present, offsets, data):
    buffers = [pa.array(present).buffers()[1], pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(kind, len(present), buffers)


def encode(array, bint url_safe):
    if not len(array):
        return pa.array([], pa.large_string())
    starts_array, data_array, present = _parts(array)
    offsets_array = np.concatenate([[0], np.cumsum((np.diff(starts_array) + 2) // 3 * 4)])
    out_array = np.empty(offsets_array[len(array)], np.uint8)
    cdef const int64_t[::1] starts = starts_array
    cdef const uint8_t[::1] data = data_array
    cdef const uint8_t[::1] letters = LETTERS + (b"-_" if url_safe else b"+/")
    cdef uint8_t[::1] out = out_array
    cdef int64_t row, at, left, written = 0
    cdef uint32_t bits
    with nogil:
        for row in range(starts.shape[0] - 1):
            for at in range(starts[row], starts[row + 1], 3):
                left = starts[row + 1] - at
                bits = data[at] << 16
                bits |= (data[at + 1] << 8 if left > 1 else 0) | (data[at + 2] if left > 2 else 0)
                out[written] = letters[bits >> 18]
                out[written + 1] = letters[bits >> 12 & 63]
                out[written + 2] = letters[bits >> 6 & 63] if left > 1 else c'='
                out[written + 3] = letters[bits & 63] if left > 2 else c'='
                written += 4
    return _column(pa.large_string(), present, offsets_array, out_array)


def decode(array):
    if not len(array):
        return pa.array([], pa.binary())
    starts_array, data_array, present = _parts(array)
    offsets_array = np.zeros(len(starts_array), np.int64)
    out_array = np.empty(starts_array[len(array)] - starts_array[0], np.uint8)
    cdef const int64_t[::1] starts = starts_array
    cdef const uint8_t[::1] data = data_array
    cdef int64_t[::1] offsets = offsets_array
    cdef uint8_t[::1] out = out_array
    cdef uint8_t[::1] sound = present.view(np.uint8)
    cdef int64_t row, at, end, held, written = 0
    cdef uint32_t bits
    with nogil:
        for row in range(starts.shape[0] - 1):
            end = starts[row + 1]
            while end > starts[row] and data[end - 1] == c'=':
                end -= 1
            bits = held = 0
            for at in range(starts[row], end):
                if DIGITS[data[at]] == NO_DIGIT:
                    sound[row] = False
                    break
                bits = bits << 6 | DIGITS[data[at]]
                held += 6
                if held >= 8:
                    held -= 8
                    out[written] = <uint8_t>(bits >> held)
                    written += 1
            if held == 6 or not sound[row]:
                sound[row], written = False, offsets[row]
            offsets[row + 1] = written
    return _column(pa.large_binary(), present, offsets_array, out_array).cast(pa.binary())
