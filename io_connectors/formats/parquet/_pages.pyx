# cython: boundscheck=False, wraparound=False, initializedcheck=False, cdivision=True
"""Decodes the PLAIN and dictionary pages of a flat column. Arrow makes several calls for each text.

Nothing that a page claims is trusted, and no allocation follows from its claims.
"""

cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t, uintptr_t
from libc.string cimport memcpy, memset

import pyarrow as pa

ctypedef const uint8_t* Bytes

include "_page_header.pxi"

cdef extern from *:
    void __builtin_prefetch(const void*) nogil
    int __builtin_popcountll(unsigned long long) nogil

cdef enum:
    # Short texts are copied as this many bytes, which takes one instruction and no branch.
    SLACK = 16
    # How far ahead a dictionary's entries are fetched from memory.
    AHEAD = 16

ctypedef fused Number:
    uint32_t
    uint64_t

cdef struct Span:
    uint32_t start
    uint32_t size

cdef struct Hybrid:
    # Runs and bit-packed groups. `left` numbers remain of the one that is being read.
    Bytes at
    Bytes end
    int width
    int64_t left
    uint32_t repeated
    Bytes packed
    uint64_t bit


cdef inline uint8_t* address(buffer) except? NULL:
    return <uint8_t*><uintptr_t>buffer.address


cdef int require(bint is_sound) except -1:
    if not is_sound:
        raise pa.ArrowInvalid("a page does not hold the values that it claims")
    return 0


cdef bint start_run(Hybrid* own) noexcept nogil:
    cdef uint64_t header
    cdef int64_t size = (own.width + 7) // 8
    own.at = get_varint(own.at, own.end, &header)
    if own.at == NULL or header < 2 or header >> 32:
        return False
    own.left, own.packed, own.repeated, own.bit = header >> 1, NULL, 0, 0
    if header & 1:
        # Some writers leave out the padding of the last group.
        size = min(own.left * own.width, own.end - own.at)
        own.left = 8 * size // own.width if own.width else 8 * own.left
        own.packed = own.at if own.width else NULL
    elif size > own.end - own.at:
        return False
    else:
        memcpy(&own.repeated, own.at, size)
    own.at += size
    return True


cdef bint unpack(Hybrid* own, uint32_t* out, int64_t count) noexcept nogil:
    cdef int64_t i, step
    cdef uint64_t word, bit, width = own.width, mask = (1ULL << own.width) - 1
    cdef uint32_t repeated
    cdef Bytes packed
    while count:
        if not own.left and not start_run(own):
            return False
        step, packed, bit, repeated = min(count, own.left), own.packed, own.bit, own.repeated
        if packed == NULL:
            for i in range(step):
                out[i] = repeated
        elif <int64_t>((bit + step * width) >> 3) + 8 <= own.end - packed:
            for i in range(step):
                memcpy(&word, packed + (bit >> 3), 8)
                out[i] = word >> (bit & 7) & mask
                bit += width
        else:
            for i in range(step):
                out[i] = word_at(packed + (bit >> 3), own.end) >> (bit & 7) & mask
                bit += width
        own.bit, own.left, count, out = bit, own.left - step, count - step, out + step
    return True


cdef inline uint64_t word_at(Bytes at, Bytes end) noexcept nogil:
    cdef uint64_t word = 0
    if end - at >= 8:
        memcpy(&word, at, 8)
    else:
        memcpy(&word, at, end - at)
    return word


cdef int64_t unpack_levels(Hybrid* own, uint64_t* out, int64_t count) noexcept nogil:
    """As bits, of which it returns how many are set. -1 if one is missing or neither 0 nor 1."""
    cdef int64_t step, used = 0, present = 0
    cdef uint64_t bits, held = 0
    while count:
        if not own.left and not start_run(own) or own.repeated > 1:
            return -1
        step = min(count, own.left, 56)
        if own.packed == NULL:
            bits = -<uint64_t>own.repeated
        else:
            bits = word_at(own.packed + (own.bit >> 3), own.end) >> (own.bit & 7)
        bits &= (1ULL << step) - 1
        own.bit, own.left, count = own.bit + step, own.left - step, count - step
        held |= bits << used
        used += step
        if used >= 64:
            out[0], present, used = held, present + __builtin_popcountll(held), used - 64
            out, held = out + 1, bits >> (step - used)
    out[0] = held
    return present + __builtin_popcountll(held)


cdef int64_t find_spans(Bytes data, int64_t at, int64_t size, Span* spans,
                        int64_t count) noexcept nogil:
    """Of PLAIN texts. Returns where they end, or -1."""
    cdef int64_t i
    cdef uint32_t length
    for i in range(count):
        if size - at < 4:
            return -1
        memcpy(&length, data + at, 4)
        spans[i] = Span(at + 4, length)
        at += 4 + <int64_t>length
    return at if at <= size else -1


cdef void spread(Number* values, int64_t present, const uint64_t* valid,
                 int64_t rows) noexcept nogil:
    """Moves the values to their rows, and leaves 0 at the nulls. One value before them is read."""
    cdef int64_t row, first
    cdef int64_t bits
    while rows:
        first = (rows - 1) & -64
        bits = <int64_t>(valid[first >> 6] << (64 - (rows - first)))
        for row in range(rows - 1, first - 1, -1):
            # The row's bit is the sign, so this is all ones or none.
            values[row] = values[present - 1] & <Number>(bits >> 63)
            present += bits >> 63
            bits = <int64_t>(<uint64_t>bits << 1)
        rows = first


cdef void look_up(const uint32_t* codes, int64_t count, Bytes entries, Number* out) noexcept nogil:
    cdef int64_t i
    for i in range(count):
        memcpy(out + i, entries + sizeof(Number) * codes[i], sizeof(Number))


cdef void copy_texts(Bytes data, int64_t size, const Span* spans, int64_t rows, int32_t* offsets,
                     uint8_t* out) noexcept nogil:
    cdef int64_t row, written = 0, roomy = size - SLACK
    cdef Span span
    offsets[0] = 0
    for row in range(rows):
        __builtin_prefetch(data + spans[row + AHEAD].start)
        span = spans[row]
        if span.size <= SLACK and <int64_t>span.start <= roomy:
            memcpy(out + written, data + span.start, SLACK)
        elif span.size:
            memcpy(out + written, data + span.start, span.size)
        written += span.size
        offsets[row + 1] = written


cdef inline int width_of(kind) except -1:
    """Of a number, or 0 for texts."""
    if kind in (pa.string(), pa.binary()):
        return 0
    if not pa.types.is_primitive(kind) or kind.bit_width not in (32, 64):
        raise TypeError(f"cannot decode {kind}")
    return kind.byte_width


@cython.final
cdef class Dictionary:
    cdef object content, entries
    cdef int64_t count
    cdef int width
    cdef readonly int64_t longest

    def __init__(self, kind, content, int64_t count):
        self.content, self.entries, self.count, self.width = content, content, count, width_of(kind)
        self.longest = self.width
        cdef int64_t i, size = content.size
        require(0 <= count <= size // (self.width or 4) and size < 1 << 31)
        if self.width:
            return
        self.entries = pa.allocate_buffer(count * sizeof(Span))
        cdef Span* spans = <Span*>address(self.entries)
        require(find_spans(address(content), 0, size, spans, count) >= 0)
        for i in range(count):
            self.longest = max(self.longest, <int64_t>spans[i].size)


@cython.final
cdef class Page:
    cdef object kind, levels_buffer, content
    cdef Dictionary dictionary
    cdef Hybrid levels, codes
    cdef int width
    cdef int64_t at

    def __init__(self, kind, levels, content, Dictionary dictionary):
        self.kind, self.width = kind, width_of(kind)
        self.levels_buffer, self.content, self.dictionary = levels, content, dictionary
        if levels is not None:
            self.levels.at, self.levels.width = address(levels), 1
            self.levels.end = self.levels.at + <int64_t>levels.size
        cdef Bytes data = address(content)
        cdef int64_t size = content.size
        require(size < 1 << 31 and (dictionary is None or dictionary.width == self.width))
        # A page of nulls may lack even the width of its codes.
        if dictionary is not None and size:
            self.codes.at, self.codes.end, self.codes.width = data + 1, data + size, data[0]
            require(self.codes.width <= 32)

    def read(self, int64_t rows):
        if not 0 < rows < 1 << 24:
            raise ValueError("too few or too many rows")
        scratch, validity = pa.allocate_buffer(4 * rows), pa.allocate_buffer(rows // 64 * 8 + 8)
        cdef uint32_t* codes = <uint32_t*>address(scratch)
        cdef uint64_t* valid = <uint64_t*>address(validity)
        cdef int64_t present = rows
        if self.levels_buffer is not None:
            present = unpack_levels(&self.levels, valid, rows)
            require(present >= 0)

        # A text is first its span. One more value comes before the rows, and some after.
        cdef int size = self.width or sizeof(Span)
        cells = pa.allocate_buffer(64 + size * (rows + AHEAD))
        cdef uint8_t* out = address(cells) + 64
        memset(out - 8, 0, 8)
        memset(out + size * rows, 0, size * AHEAD)
        if self.dictionary is None:
            self.read_plain(out, present)
        else:
            self.read_coded(out, codes, present, size)
        if present < rows and size == 8:
            spread(<uint64_t*>out, present, valid, rows)
        elif present < rows:
            spread(<uint32_t*>out, present, valid, rows)
        parts = [cells.slice(64, size * rows)] if self.width else self.texts(<Span*>out, rows)
        parts.insert(0, validity if present < rows else None)
        return pa.Array.from_buffers(self.kind, rows, parts, rows - present)

    cdef int read_plain(self, uint8_t* out, int64_t count) except -1:
        cdef Bytes data = address(self.content)
        cdef int64_t end = self.at + count * self.width, size = self.content.size
        if not self.width:
            end = find_spans(data, self.at, size, <Span*>out, count)
        require(0 <= end <= size)
        if self.width and count:
            memcpy(out, data + self.at, end - self.at)
        self.at = end
        return 0

    cdef int read_coded(self, uint8_t* out, uint32_t* codes, int64_t count, int size) except -1:
        cdef Bytes entries = address(self.dictionary.entries)
        cdef uint32_t known = self.dictionary.count, unknown = 0
        cdef int64_t i
        with nogil:
            if unpack(&self.codes, codes, count):
                for i in range(count):
                    unknown |= codes[i] >= known
            else:
                unknown = 1
            if not unknown and size == 8:
                look_up(codes, count, entries, <uint64_t*>out)
            elif not unknown:
                look_up(codes, count, entries, <uint32_t*>out)
        return require(not unknown)

    cdef list texts(self, const Span* spans, int64_t rows):
        source = self.content if self.dictionary is None else self.dictionary.content
        cdef int64_t row, total = 0, size = source.size
        for row in range(rows):
            total += spans[row].size
        if total >= 1 << 31:
            raise ValueError("the texts do not fit one array")
        offsets, text = pa.allocate_buffer(4 * rows + 4), pa.allocate_buffer(total + SLACK)
        cdef Bytes data = address(source)
        cdef int32_t* ends = <int32_t*>address(offsets)
        cdef uint8_t* out = address(text)
        with nogil:
            copy_texts(data, size, spans, rows, ends, out)
        return [offsets, text.slice(0, total)]
