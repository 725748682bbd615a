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


def gather(list encodings, str field, const int32_t[::1] offsets, int32_t[::1] tokens):
    cdef const Tensor* tensor
    cdef const int64_t* values
    cdef int32_t* out
    cdef int64_t row, i, size, union = 0
    if offsets.shape[0] != len(encodings) + 1:
        raise ValueError("the arrays differ in length")
    for row in range(len(encodings)):
        capsule = getattr(encodings[row], field).__dlpack__()
        tensor = <const Tensor*>PyCapsule_GetPointer(capsule, "dltensor")
        if not (
            tensor.device_type == ON_CPU and tensor.dimensions == 1
            and tensor.type_code == SIGNED_INTEGER and tensor.bits == 64 and tensor.lanes == 1
            and (tensor.strides == NULL or tensor.strides[0] == 1 or tensor.shape[0] < 2)
        ):
            raise TypeError("expected a plain vector of int64")
        size = tensor.shape[0]
        if offsets[row] < 0 or not offsets[row] + size <= offsets[row + 1] <= tokens.shape[0]:
            raise ValueError("a row's tokens do not fit its place")
        values, out = <const int64_t*>(tensor.data + tensor.byte_offset), &tokens[offsets[row]]
        for i in range(size):
            union |= values[i]
            out[i] = <int32_t>values[i]
    if <uint64_t>union > INT32_MAX:
        raise OverflowError("a token id does not fit int32")
