# cython: boundscheck=False, wraparound=False, initializedcheck=False
"""Copies rows straight from the system's file cache into a small buffer, in a new order."""

import os

import numpy as np
import pyarrow as pa

from cpython.buffer cimport PyBuffer_FillInfo
from libc.errno cimport errno
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy
from posix.mman cimport MAP_FAILED, MAP_SHARED, PROT_READ, mmap, munmap

cdef extern from * nogil:
    """
    #ifndef MAP_POPULATE
    #define MAP_POPULATE 0
    #endif
    """
    int MAP_POPULATE
    void __builtin_prefetch(const void*)

cdef enum:
    AHEAD = 8
    PREFETCHED_BYTES = 1024

cdef int64_t PAGE = os.sysconf("SC_PAGESIZE")


cdef class Mapped:
    """A range of a file, read in now. Unlike Python's own map, it keeps no file open."""

    cdef uint8_t* pages
    cdef int64_t skipped, size

    def __cinit__(self, int file, int64_t start, int64_t end):
        cdef void* pages
        if not 0 <= start < end <= os.fstat(file).st_size:
            raise EOFError
        self.skipped, self.size = start % PAGE, end - start
        with nogil:
            pages = mmap(NULL, self.skipped + self.size, PROT_READ, MAP_SHARED | MAP_POPULATE, file, start - self.skipped)
        if pages == MAP_FAILED:
            raise OSError(errno, os.strerror(errno))
        self.pages = <uint8_t*>pages

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.pages + self.skipped, self.size, True, flags)

    def __dealloc__(self):
        if self.pages:
            with nogil:
                munmap(self.pages, self.skipped + self.size)


cdef class Scattered:
    """Rows that lie in several buffers: `counts` of them in each, end to end."""

    cdef list buffers
    cdef int64_t[:, ::1] rows

    def __init__(self, list buffers, const int64_t[::1] counts, const int64_t[::1] sizes):
        cdef const uint8_t[::1] data
        cdef int64_t number, used, row = 0
        if counts.shape[0] != len(buffers) or np.min(counts) < 0 or np.sum(counts) != sizes.shape[0]:
            raise ValueError("the arrays differ in length")
        self.buffers, self.rows = buffers, np.empty((sizes.shape[0], 2), np.int64)
        for number in range(len(buffers)):
            data, used = buffers[number], 0
            for _ in range(counts[number]):
                if not 0 <= sizes[row] <= data.shape[0] - used:
                    raise ValueError("a row lies outside its buffer")
                self.rows[row, 0], self.rows[row, 1] = <int64_t>&data[used], sizes[row]
                used += sizes[row]
                row += 1

    def take(self, const int64_t[::1] picks):
        cdef int64_t count = picks.shape[0], row, at
        cdef int64_t[::1] offsets = np.zeros(count + 1, np.int64), places = np.empty(count, np.int64)
        with nogil:
            for row in range(count):
                if not 0 <= picks[row] < self.rows.shape[0]:
                    raise IndexError("there is no such row")
                places[row] = self.rows[picks[row], 0]
                offsets[row + 1] = offsets[row] + self.rows[picks[row], 1]
        data = pa.allocate_buffer(offsets[count])
        cdef uint8_t* out = <uint8_t*><int64_t>data.address
        with nogil:
            for row in range(count):
                if row + AHEAD < count:
                    at = 0
                    while at < min(offsets[row + AHEAD + 1] - offsets[row + AHEAD] + 63, PREFETCHED_BYTES):
                        __builtin_prefetch(<uint8_t*>places[row + AHEAD] + at)
                        at += 64
                memcpy(out + offsets[row], <uint8_t*>places[row], offsets[row + 1] - offsets[row])
        return pa.Array.from_buffers(pa.large_binary(), count, [None, pa.py_buffer(np.asarray(offsets)), data])
