# cython: boundscheck=False, wraparound=False, initializedcheck=False
"""Takes the tokens out of the tokenizer's one object for each row, with no object for each token."""

from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t, uint16_t, uint64_t

cdef enum:
    ON_CPU = 1
    SIGNED_INTEGER = 0

# The start of what a capsule named "dltensor" points to, by the DLPack standard.
cdef struct Tensor:
    const uint8_t* data
    int32_t device_type
    int32_t device_id
    int32_t dimensions
    uint8_t type_code
    uint8_t bits
    uint16_t lanes
    const int64_t* shape
    const int64_t* strides
    uint64_t byte_offset


cdef int check_places(const int32_t[::1] starts, const int32_t[::1] counts, int64_t room) except -1:
    cdef int64_t row
    if starts.shape[0] != counts.shape[0]:
        raise ValueError("the arrays differ in length")
    for row in range(starts.shape[0]):
        if starts[row] < 0 or not 0 <= counts[row] <= room - starts[row]:
            raise ValueError("a row's tokens do not fit their place")
    return 0


def fill(int32_t value, const int32_t[::1] starts, const int32_t[::1] counts, int32_t[::1] tokens):
    cdef int32_t* out
    cdef int64_t row, i
    check_places(starts, counts, tokens.shape[0])
    with nogil:
        for row in range(starts.shape[0]):
            out = &tokens[starts[row]]
            for i in range(counts[row]):
                out[i] = value


def copy_ids(
    list encodings, const int32_t[::1] starts, const int32_t[::1] counts, int32_t[::1] tokens,
    bint from_end=False,
):
    cdef const Tensor* tensor
    cdef const int64_t* values
    cdef int32_t* out
    cdef int64_t row, i, union = 0
    if starts.shape[0] != len(encodings):
        raise ValueError("the arrays differ in length")
    check_places(starts, counts, tokens.shape[0])
    for row in range(len(encodings)):
        capsule = encodings[row].ids_dlpack.__dlpack__()
        tensor = <const Tensor*>PyCapsule_GetPointer(capsule, "dltensor")
        if not (
            tensor.device_type == ON_CPU and tensor.dimensions == 1
            and tensor.type_code == SIGNED_INTEGER and tensor.bits == 64 and tensor.lanes == 1
            and (tensor.strides == NULL or tensor.strides[0] == 1 or tensor.shape[0] < 2)
        ):
            raise TypeError("expected a plain vector of int64")
        if counts[row] > tensor.shape[0]:
            raise ValueError("an encoding has fewer tokens than are wanted")
        values, out = <const int64_t*>(tensor.data + tensor.byte_offset), &tokens[starts[row]]
        if from_end:
            values += tensor.shape[0] - counts[row]
        for i in range(counts[row]):
            union |= values[i]
            out[i] = <int32_t>values[i]
    if <uint64_t>union > INT32_MAX:
        raise OverflowError("a token id does not fit int32")
