# cython: boundscheck=False, wraparound=False, cdivision=True
"""Dicts to stacks of columns and back, with no Python object for a column."""

cimport cython
from cpython.dict cimport PyDict_Copy, PyDict_Next, PyDict_SetItem
from cpython.object cimport PyObject
from libc.math cimport isinf
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t, uint64_t, uintptr_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset

import pyarrow as pa

cdef extern from "Python.h":
    bint PyFloat_CheckExact(PyObject*)
    bint PyLong_CheckExact(PyObject*)
    bint PyUnicode_CheckExact(PyObject*)
    double PyFloat_AS_DOUBLE(PyObject*)
    long long PyLong_AsLongLongAndOverflow(PyObject*, int*)
    bint PyUnicode_IS_COMPACT_ASCII(PyObject*)
    const char* PyUnicode_DATA(PyObject*)
    Py_ssize_t PyUnicode_GET_LENGTH(PyObject*)
    const char* PyUnicode_AsUTF8AndSize(PyObject*, Py_ssize_t*) except NULL
    void Py_INCREF(PyObject*)
    void Py_XDECREF(PyObject*)
    PyObject* Py_None
    PyObject* Py_True
    PyObject* Py_False

cdef enum Kind:
    OTHER, BOOL, INT32, INT64, FLOAT32, FLOAT64, TEXT

cdef enum:
    # Keys are remembered for a row's fields and so many others.
    SPARE_KEYS = 64
    SHARED_BITS = 11

cdef dict _KINDS = {
    pa.bool_().id: BOOL, pa.int32().id: INT32, pa.int64().id: INT64,
    pa.float32().id: FLOAT32, pa.float64().id: FLOAT64, pa.string().id: TEXT,
}

cdef struct Key:
    PyObject* name
    Py_ssize_t column

cdef struct Column:
    int kind
    int64_t first
    const void* validity
    const void* cells
    const char* texts

cdef struct Shared:
    uint64_t bits
    PyObject* value


cdef inline uint8_t* address(buffer) except? NULL:
    return NULL if buffer is None else <uint8_t*><uintptr_t>buffer.address


cdef void* zeroed(size_t count, size_t size) except NULL:
    cdef void* memory = calloc(count + 1, size)
    if memory == NULL:
        raise MemoryError
    return memory


cdef inline const char* utf8_of(PyObject* value, Py_ssize_t* size) except NULL:
    if PyUnicode_IS_COMPACT_ASCII(value):
        size[0] = PyUnicode_GET_LENGTH(value)
        return PyUnicode_DATA(value)
    return PyUnicode_AsUTF8AndSize(value, size)


cdef inline int put(void* cells, int kind, int64_t place, PyObject* value) except -1:
    """Returns whether the kind takes the value. Of a text, it puts where it will end."""
    cdef int64_t whole, exact
    cdef Py_ssize_t size = 0
    cdef double number
    cdef int overflow
    if kind == TEXT:
        if PyUnicode_CheckExact(value):
            utf8_of(value, &size)
        elif value != Py_None:
            return False
        size += (<int32_t*>cells)[place]
        (<int32_t*>cells)[place + 1] = <int32_t>size
        return size < INT32_MAX
    if value == Py_None:
        return True
    if kind == BOOL:
        (<uint8_t*>cells)[place >> 3] |= (value == Py_True) << (place & 7)
        return value == Py_True or value == Py_False
    if PyFloat_CheckExact(value) and (kind == FLOAT64 or kind == FLOAT32):
        number = PyFloat_AS_DOUBLE(value)
    elif PyLong_CheckExact(value):
        whole = PyLong_AsLongLongAndOverflow(value, &overflow)
        if kind == INT64:
            (<int64_t*>cells)[place] = whole
            return not overflow
        if kind == INT32:
            (<int32_t*>cells)[place] = <int32_t>whole
            return not overflow and whole == <int32_t>whole
        exact = 1LL << (53 if kind == FLOAT64 else 24)
        if overflow or not -exact <= whole <= exact:
            return False
        number = whole
    else:
        return False
    if kind == FLOAT64:
        (<double*>cells)[place] = number
        return True
    (<float*>cells)[place] = <float>number
    return not isinf((<float*>cells)[place])


cdef object as_array(PyObject** values, int64_t count, int kind, arrow_type):
    cdef int64_t place, nulls = 0, size = (count + 1) * (4 if kind == TEXT else 8)
    cdef Py_ssize_t length
    cdef const char* text
    buffers = [pa.allocate_buffer(count // 8 + 1), pa.allocate_buffer(size)]
    cdef uint8_t* validity = address(buffers[0])
    cdef uint8_t* cells = address(buffers[1])
    memset(validity, 0, count // 8 + 1)
    memset(cells, 0, size)
    for place in range(count):
        if not put(cells, kind, place, values[place]):
            return None
        nulls += values[place] == Py_None
        validity[place >> 3] |= (values[place] != Py_None) << (place & 7)
    if kind == TEXT:
        buffers.append(pa.allocate_buffer((<int32_t*>cells)[count]))
        cells = address(buffers[2])
        for place in range(count):
            if values[place] != Py_None:
                text = utf8_of(values[place], &length)
                if length:
                    memcpy(cells, text, length)
                cells += length
    return pa.Array.from_buffers(arrow_type, count, buffers, nulls)


@cython.final
cdef class DictReader:
    cdef list stacks
    cdef dict numbers
    cdef bint is_plain

    def __cinit__(self, stacks, types):
        self.stacks = [
            (len(names), _KINDS.get(own.id, OTHER), own)
            for names, own in zip(stacks, types, strict=True)
        ]
        every = [name for names in stacks for name in names]
        self.numbers = {name: number for number, name in enumerate(every)}
        if len(self.numbers) < len(every):
            raise ValueError("two fields have one name")
        self.is_plain = OTHER not in [stack[1] for stack in self.stacks]

    def read(self, rows):
        if not self.is_plain:
            return None
        cdef tuple held = tuple(rows)
        cdef Py_ssize_t row, size, first = 0, count = len(held), width = len(self.numbers)
        cdef list arrays = []
        cdef Key* keys = NULL
        # Column by column. They are owned, since another thread may change the rows meanwhile.
        cdef PyObject** values = <PyObject**>zeroed(count * width, sizeof(PyObject*))
        try:
            keys = <Key*>zeroed(width + SPARE_KEYS, sizeof(Key))
            for row in range(count):
                if not self.gather(held[row], values + row, count, keys):
                    return None
            for size, kind, arrow_type in self.stacks:
                arrays.append(as_array(values + first, size * count, kind, arrow_type))
                if arrays[len(arrays) - 1] is None:
                    return None
                first += size * count
            return arrays
        except UnicodeEncodeError:
            return None
        finally:
            for row in range(count * width):
                Py_XDECREF(values[row])
            free(values)
            free(keys)

    cdef int gather(self, given, PyObject** values, Py_ssize_t stride, Key* keys) except -1:
        """Rows tend to have the very same keys in the same order, which `keys` remembers."""
        cdef Py_ssize_t width = len(self.numbers), position = 0, place = 0, found = 0, column
        cdef PyObject* name
        cdef PyObject* value
        if type(given) is not dict:
            return False
        while PyDict_Next(given, &position, &name, &value):
            if keys[place].name != name:
                # Comparing another kind of key could run code that changes the rows.
                if not PyUnicode_CheckExact(name):
                    return False
                keys[place] = Key(name, self.numbers.get(<object>name, -1))
            column = keys[place].column
            place += place < width + SPARE_KEYS
            if column >= 0:
                Py_INCREF(value)
                values[column * stride] = value
                found += 1
        return found == width


cdef inline bint is_set(const void* bits, int64_t place) noexcept:
    return (<const uint8_t*>bits)[place >> 3] >> (place & 7) & 1


cdef inline object value_at(const Column* column, int64_t row, Shared* shared):
    """`shared` has recent integers and then floats, which are cheaper to find than to make."""
    cdef const void* cells = column.cells
    cdef const int32_t* offsets = <const int32_t*>cells
    cdef int kind = column.kind
    cdef bint is_float = kind == FLOAT32 or kind == FLOAT64
    cdef uint64_t bits
    cdef double number = 0
    row += column.first
    if column.validity != NULL and not is_set(column.validity, row):
        return None
    if kind == BOOL:
        return is_set(cells, row)
    if kind == TEXT:
        if offsets[row] == offsets[row + 1]:
            return ""
        return column.texts[offsets[row] : offsets[row + 1]].decode("utf-8")
    if is_float:
        number = (<const double*>cells)[row] if kind == FLOAT64 else (<const float*>cells)[row]
        memcpy(&bits, &number, 8)
    else:
        bits = (<const int64_t*>cells)[row] if kind == INT64 else (<const int32_t*>cells)[row]
    if shared != NULL:
        shared += (is_float << SHARED_BITS) + (bits * 0x9E3779B97F4A7C15ULL >> (64 - SHARED_BITS))
        if shared.bits == bits and shared.value != NULL:
            return <object>shared.value
    value = <object>number if is_float else <object><int64_t>bits
    if shared != NULL:
        # The row that gets it keeps it alive.
        shared[0] = Shared(bits, <PyObject*>value)
    return value


@cython.final
cdef class DictWriter:
    cdef list names, places
    cdef dict blank

    def __cinit__(self, stacks, names):
        self.names, self.blank = list(names), dict.fromkeys(names)
        numbers = {name: number for number, name in enumerate(names)}
        self.places = [[numbers[name] for name in own] for own in stacks]
        if sorted([number for own in self.places for number in own]) != list(range(len(names))):
            raise ValueError("each name must be in one stack")

    def write(self, stacks, Py_ssize_t count):
        cdef Py_ssize_t row, number, width = len(self.names)
        cdef list rows = [], listed = [None] * width
        cdef Shared* shared = NULL
        cdef Column* columns = <Column*>zeroed(width, sizeof(Column))
        try:
            for stack, places in zip(stacks, self.places, strict=True):
                locate(stack, places, count, columns, listed)
            if count > 16:
                shared = <Shared*>zeroed(2 << SHARED_BITS, sizeof(Shared))
            for row in range(count):
                own = PyDict_Copy(self.blank)
                for number in range(width):
                    if columns[number].kind == OTHER:
                        value = (<list>listed[number])[columns[number].first + row]
                    else:
                        value = value_at(&columns[number], row, shared)
                    PyDict_SetItem(own, self.names[number], value)
                rows.append(own)
        finally:
            free(shared)
            free(columns)
        return rows


cdef int locate(stack, list places, Py_ssize_t count, Column* columns, list listed) except -1:
    """Points the columns at their parts of the stack, or of the list that Arrow makes of it."""
    if len(stack) != len(places) * count:
        raise ValueError("a stack has another length")
    cdef Column column = Column(_KINDS.get(stack.type.id, OTHER), 0, NULL, NULL, NULL)
    cdef Py_ssize_t number
    cdef list values = None
    if column.kind == OTHER:
        values = stack.to_pylist()
    else:
        buffers = stack.buffers()
        column.first, column.cells = stack.offset, address(buffers[1])
        column.validity = address(buffers[0] if stack.null_count else None)
        column.texts = <const char*>address(buffers[2] if column.kind == TEXT else None)
    for number in places:
        columns[number], listed[number] = column, values
        column.first += count
    return 0
