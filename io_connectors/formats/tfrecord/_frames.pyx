# cython: boundscheck=False, wraparound=False, cdivision=True
"""TFRecord framing: finding, checking, adding and removing the frames around payloads."""

include "common.pxi"
include "checksum.pxi"


def checksum(const uint8_t[::1] data, bint portable=False):
    cdef Bytes p = &data[0]
    if portable:
        return <uint32_t> ~crc_by_table(0xFFFFFFFFU, p, data.shape[0])
    return crc_of(p, data.shape[0])


def payload_size(const uint8_t[::1] header):
    if header.shape[0] < HEADER_BYTES or not has_valid_length(&header[0]):
        return None
    return load64(&header[0])


cdef inline bint has_valid_length(Bytes header) noexcept nogil:
    return masked_crc(header, 8) == load32(header + 8)


def scan(const uint8_t[::1] data, uint64_t max_payload, int64_t max_records, bint verify):
    cdef int64_t size = data.shape[0], position = 0, count = 0
    cdef Bytes start = &data[0]
    cdef Bytes payload
    cdef uint64_t length
    if size > INT32_MAX:
        raise ValueError("a block must be smaller than 2 GiB")
    max_records = max(0, min(max_records, size // FRAME_BYTES))
    offsets = pa.allocate_buffer(4 * (max_records + 1))
    cdef int32_t* ends = <int32_t*> address(offsets)
    damaged = []
    ends[0] = 0
    with nogil:
        while count < max_records and size - position >= FRAME_BYTES:
            length = load64(start + position)
            if length > max_payload or length > <uint64_t> (size - position - FRAME_BYTES):
                break
            if not has_valid_length(start + position):
                break
            payload = start + position + HEADER_BYTES
            if verify and masked_crc(payload, length) != load32(payload + length):
                with gil:
                    damaged.append(count)
            position += length + FRAME_BYTES
            count += 1
            ends[count] = <int32_t> position
    return offsets.slice(0, 4 * (count + 1)), damaged


def frame(payloads):
    return copy_payloads(view_records(payloads, False), True)


def unframe(frames):
    return copy_payloads(view_records(frames, True), False).cast(pa.binary())


cdef copy_payloads(Records records, bint framed):
    cdef int64_t row, size, position = 0, total = 0
    cdef int64_t added = FRAME_BYTES if framed else 0
    if records.count:
        total = records.offsets[records.count] - records.offsets[0]
        total += records.count * (added - records.head - records.tail)
    offsets, data = pa.allocate_buffer(8 * (records.count + 1)), pa.allocate_buffer(total)
    cdef int64_t* ends = <int64_t*> address(offsets)
    cdef uint8_t* out = address(data)
    ends[0] = 0
    with nogil:
        for row in range(records.count):
            size = payload_end(&records, row) - payload_start(&records, row)
            memcpy(out + position + (HEADER_BYTES if framed else 0),
                   payload_start(&records, row), size)
            if framed:
                seal_frame(out + position, size)
            position += size + added
            ends[row + 1] = position
    return pa.Array.from_buffers(pa.large_binary(), records.count, [None, offsets, data], 0)
