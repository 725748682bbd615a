# Declarations that every kernel includes.

from libc.stdint cimport (
    INT32_MAX, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t, uintptr_t,
)
from libc.string cimport memcmp, memcpy, memset

import pyarrow as pa

ctypedef const uint8_t* Bytes

cdef extern from "wire.h" nogil:
    const uint64_t HIGH_BITS
    uint64_t load64(Bytes p)
    uint32_t load32(Bytes p)
    int trailing_zeros "__builtin_ctzll" (uint64_t value)
    int64_t varint_size(uint64_t value)
    uint8_t* put_varint(uint8_t* p, uint64_t value)
    Bytes get_varint(Bytes p, Bytes end, uint64_t* out)
    uint64_t varint_in_word(uint64_t word, int64_t size)
    int64_t get_varints(Bytes p, Bytes end, Bytes limit, int64_t* out)
    bint is_utf8(Bytes p, Bytes end)

cdef enum:
    HEADER_BYTES = 12
    FRAME_BYTES = 16

# The field numbers of a Feature's three kinds of list.
cdef enum:
    NO_KIND = 0
    BYTES_LIST = 1
    FLOAT_LIST = 2
    INT64_LIST = 3

# The tags of length-delimited fields 1 and 2.
cdef enum:
    FIELD_1 = 0x0A
    FIELD_2 = 0x12


cdef inline uint8_t* address(buffer) except? NULL:
    return NULL if buffer is None else <uint8_t*> <uintptr_t> buffer.address


cdef struct Records:
    Bytes data
    Bytes limit
    const int32_t* offsets
    int64_t count
    # Bytes to leave out before and after each value.
    int64_t head
    int64_t tail


cdef inline Records view_records(array, bint framed) except *:
    """The payloads in a binary array, whose values are whole frames if `framed`."""
    if array.type != pa.binary() or array.null_count:
        raise TypeError("records must be a binary array without nulls")
    cdef Records records
    cdef int64_t row
    _, offsets, data = array.buffers()
    records.count = len(array)
    records.offsets = <const int32_t*> address(offsets) + <int64_t> array.offset
    records.data = address(data)
    if records.data == NULL:
        records.data = <Bytes> b""
    records.limit = records.data + <int64_t> (0 if data is None else data.size)
    records.head = HEADER_BYTES if framed else 0
    records.tail = FRAME_BYTES - HEADER_BYTES if framed else 0
    for row in range(records.count):
        if records.offsets[row + 1] - records.offsets[row] < records.head + records.tail:
            raise ValueError("a record is shorter than its frame")
    return records


cdef inline Bytes payload_start(const Records* records, int64_t row) noexcept nogil:
    return records.data + records.offsets[row] + records.head


cdef inline Bytes payload_end(const Records* records, int64_t row) noexcept nogil:
    return records.data + records.offsets[row + 1] - records.tail
