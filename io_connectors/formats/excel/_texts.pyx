"""A sheet's cells as the text that reads back as the same values."""

from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_GET_SIZE, PyByteArray_Resize
from cpython.conversion cimport PyOS_double_to_string
from cpython.mem cimport PyMem_Free
from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.math cimport fabs, floor
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t
from libc.string cimport memcpy, strchr, strlen

import datetime

import numpy as np
import pyarrow as pa

cdef double EXACT = 2.0 ** 53

cpdef enum Stored:
    OTHER = 0
    TEXT = 1
    DURATION = 2
    TIME = 3
    ERROR = 4


cdef Py_ssize_t append(bytearray data, Py_ssize_t end, const char* text, Py_ssize_t size) except -1:
    if end + size > INT32_MAX:
        raise MemoryError("a few rows hold more than 2 GiB of text")
    if end + size > PyByteArray_GET_SIZE(data):
        PyByteArray_Resize(data, 2 * (end + size))
    memcpy(PyByteArray_AS_STRING(data) + end, text, size)
    return end + size


cdef Py_ssize_t append_number(bytearray data, Py_ssize_t end, double value, char mark) except -1:
    cdef char digits[24]
    cdef int start = 24
    cdef int64_t rest
    cdef char* text
    cdef char* point
    # A workbook stores every number as a float.
    if fabs(value) <= EXACT and value == floor(value):
        rest = <int64_t>fabs(value)
        while rest or start == 24:
            start -= 1
            digits[start] = <char>(48 + rest % 10)
            rest //= 10
        if value < 0:
            start -= 1
            digits[start] = 45
        return append(data, end, digits + start, 24 - start)
    text = PyOS_double_to_string(value, b"r", 0, 0, NULL)
    try:
        point = strchr(text, 46)
        if point:
            point[0] = mark
        return append(data, end, text, strlen(text))
    finally:
        PyMem_Free(text)


cdef str spelt(cell):
    if isinstance(cell, bool):
        return "true" if cell else "false"
    if isinstance(cell, datetime.timedelta):
        hours, rest = divmod(abs(cell), datetime.timedelta(hours=1))
        clock = (datetime.datetime.min + rest).time().isoformat()
        return f"{'-' if cell.days < 0 else ''}{hours:02}{clock[2:]}"
    if type(cell).__name__ == "CellError":
        # The one error that stands for a missing value, as it does in CSV.
        return "" if cell.value == "#N/A" else cell.value or "#ERROR"
    return str(cell)


def stored_types(list rows, Py_ssize_t width):
    """The `Stored` of each cell."""
    matrix = np.zeros((len(rows), width), np.uint8)
    cdef uint8_t[:, ::1] types = matrix
    cdef Py_ssize_t row, place
    for row in range(len(rows)):
        for place in range(width):
            cell = (<list?>rows[row])[place]
            if type(cell) is float:
                types[row, place] = OTHER
            elif type(cell) is str:
                types[row, place] = TEXT
            elif isinstance(cell, datetime.timedelta):
                types[row, place] = DURATION
            elif isinstance(cell, datetime.time):
                types[row, place] = TIME
            elif type(cell).__name__ == "CellError":
                types[row, place] = ERROR
    return matrix


def column_texts(list rows, Py_ssize_t place, str decimal):
    """One column of the rows, as strings. An empty cell is null."""
    offsets, filled = np.zeros(len(rows) + 1, np.int32), np.zeros(len(rows), np.uint8)
    cdef int32_t[::1] ends = offsets
    cdef uint8_t[::1] has_value = filled
    cdef bytearray data = bytearray(8 * len(rows))
    cdef Py_ssize_t row, size, end = 0
    cdef char mark = ord(decimal)
    cdef const char* text
    for row in range(len(rows)):
        cell = (<list?>rows[row])[place]
        if type(cell) is float:
            end = append_number(data, end, cell, mark)
        else:
            if type(cell) is not str:
                cell = spelt(cell)
            text = PyUnicode_AsUTF8AndSize(cell, &size)
            end = append(data, end, text, size)
        has_value[row] = end > ends[row]
        ends[row + 1] = <int32_t>end
    PyByteArray_Resize(data, end)
    buffers = np.packbits(filled, bitorder="little"), offsets, data
    return pa.Array.from_buffers(pa.string(), len(rows), [pa.py_buffer(one) for one in buffers])
