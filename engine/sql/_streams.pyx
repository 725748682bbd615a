"""Arrow streams in their capsules."""

from cpython.pycapsule cimport PyCapsule_GetPointer

# Four callbacks and their data, by Arrow's C stream interface, which lets a stream be moved.
cdef struct ArrowArrayStream:
    void* members[5]


cdef ArrowArrayStream* stream_in(capsule) except NULL:
    return <ArrowArrayStream*>PyCapsule_GetPointer(capsule, "arrow_array_stream")


def swap(one, other):
    cdef ArrowArrayStream* first = stream_in(one)
    cdef ArrowArrayStream* second = stream_in(other)
    cdef ArrowArrayStream held = first[0]
    first[0] = second[0]
    second[0] = held
