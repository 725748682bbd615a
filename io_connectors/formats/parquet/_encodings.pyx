# cython: boundscheck=False, wraparound=False, cdivision=True
"""The values and levels of a Parquet page, as bytes."""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t, uintptr_t
from libc.string cimport memcmp, memcpy, memset

import pyarrow as pa

cdef extern from "hybrid.h" nogil:
    int64_t put_hybrid(const void* numbers, int size, int64_t count, int width, uint8_t* out)
    uint64_t __builtin_bswap64(uint64_t word)
    int __builtin_ctzll(uint64_t word)
    void __builtin_prefetch(const void* address)

cdef enum:
    # Short texts are copied as this many bytes, which takes one instruction and no branch.
    SLACK = 16

cdef uint64_t MIXER = 0x9E3779B97F4A7C15ULL


cdef inline uint8_t* address(buffer) except? NULL:
    return NULL if buffer is None else <uint8_t*><uintptr_t>buffer.address


cdef inline uint64_t first_word(const uint8_t* at, int64_t size, const uint8_t* end) noexcept nogil:
    """Up to 8 bytes, and then zeros."""
    cdef uint64_t word = 0
    size = min(size, 8)
    if end - at < 8:
        size = min(size, end - at)
        if size:
            memcpy(&word, at, size)
        return word
    memcpy(&word, at, 8)
    # Two shifts, since one of 64 bits is undefined.
    return word & ~(~(<uint64_t>0) << 4 * size << 4 * size)


cdef inline uint64_t mixed(uint64_t word) noexcept nogil:
    word *= MIXER
    return (word ^ word >> 32) * MIXER


cdef inline uint8_t* put_text(
    uint8_t* out, const uint8_t* at, int32_t size, const uint8_t* end
) noexcept nogil:
    memcpy(out, &size, 4)
    if size <= SLACK <= end - at:
        memcpy(out + 4, at, SLACK)
    elif size:
        memcpy(out + 4, at, size)
    return out + 4 + size


@cython.final
cdef class Values:
    cdef object array, scratch
    cdef const uint8_t* data
    cdef const uint8_t* end
    cdef const int32_t* offsets
    cdef int32_t* rows
    cdef readonly int64_t count
    # Of a number. 0 for texts.
    cdef int width

    def __init__(self, array):
        cdef int64_t row, length = len(array), first = array.offset, count = 0
        cdef uint64_t bits
        buffers = array.buffers()
        is_text = array.type in (pa.string(), pa.binary())
        self.width = 0 if is_text else array.type.byte_width
        if not (is_text or self.width in (4, 8)) or first + length >= 1 << 31:
            raise ValueError("the values are of another type, or too many")
        self.array, self.scratch = array, pa.allocate_buffer(4 * length)
        self.rows = <int32_t*>address(self.scratch)
        self.data = address(buffers[1 + is_text])
        if self.data == NULL:
            self.data = self.end = <const uint8_t*>b""
        else:
            self.end = self.data + <int64_t>buffers[1 + is_text].size
        self.offsets = <const int32_t*>address(buffers[1])
        cdef const uint8_t* valid = address(buffers[0]) if array.null_count else NULL
        cdef int32_t* rows = self.rows
        with nogil:
            if valid == NULL:
                for row in range(length):
                    rows[row] = first + row
                count = length
            else:
                for row in range(first, first + length, 56):
                    bits = first_word(valid + row // 8, 8, valid + (first + length + 7) // 8)
                    bits = bits >> row % 8 & (1ULL << min(56, first + length - row)) - 1
                    while bits:
                        rows[count] = row + __builtin_ctzll(bits)
                        count, bits = count + 1, bits & bits - 1
        self.count = count

    cdef inline int64_t text_bytes(self) noexcept nogil:
        return self.offsets[self.rows[self.count - 1] + 1] - self.offsets[self.rows[0]]

    def plain(self, bytes before):
        cdef int64_t place, row, size = self.count * self.width, skipped = len(before)
        cdef const int32_t* offsets = self.offsets
        cdef const int32_t* rows = self.rows
        cdef const uint8_t* data = self.data
        if self.count and not self.width:
            size = 4 * self.count + self.text_bytes()
        page = pa.allocate_buffer(skipped + size + SLACK)
        cdef uint8_t* start = address(page)
        cdef uint8_t* out = start + skipped
        memcpy(start, <const char*>before, skipped)
        with nogil:
            for place in range(self.count):
                row = rows[place]
                if self.width == 8:
                    memcpy(out, data + 8 * row, 8)
                elif self.width:
                    memcpy(out, data + 4 * row, 4)
                else:
                    out = put_text(out, data + offsets[row], offsets[row + 1] - offsets[row], self.end)
                out += self.width
        return page.slice(0, out - start)


cdef struct Key:
    # A number or a short text itself, or else a long text's hash.
    uint64_t word
    int32_t size
    # Its first slot or, once it is in the dictionary, where its text starts.
    uint32_t place


@cython.final
cdef class Dictionary:
    cdef object memory
    cdef uint32_t* slots
    cdef int shift
    # By code plus one. An empty slot points to the first, which matches nothing.
    cdef Key* keys
    # If the first texts are long, a key has only their first 8 bytes, and these the rest.
    cdef uint64_t* rests
    cdef bint is_wide
    cdef object page
    cdef uint8_t* content
    cdef int64_t most, room, size
    cdef readonly int64_t count
    cdef bint is_full

    def __init__(self, int64_t most_values, int64_t most_bytes):
        if most_values < 0 or not 0 <= most_bytes <= 1 << 24:
            raise ValueError("the limits are out of range")
        self.most, self.room = min(most_values, most_bytes // 4), most_bytes
        cdef int bits = int(2 * self.most + 1).bit_length()
        cdef int64_t entries = self.most + 1, slots = 1 << bits
        self.memory = pa.allocate_buffer((sizeof(Key) + 8) * entries + 4 * slots)
        self.page, self.shift = pa.allocate_buffer(most_bytes + SLACK), 64 - bits
        self.keys, self.content = <Key*>address(self.memory), address(self.page)
        self.keys[0], self.rests = Key(0, -1, 0), <uint64_t*>(self.keys + entries)
        self.rests[0], self.slots = 0, <uint32_t*>(self.rests + entries)
        memset(self.slots, 0, 4 * slots)

    @property
    def plain(self):
        return self.page.slice(0, self.size)

    cdef inline uint64_t match(
        self, Values values, int width, int64_t first, int count, Key* found, uint32_t* codes,
        bint is_wide, uint64_t* rests,
    ) noexcept nogil:
        """Makes up to 64 keys, and gives a bit for each that its first slot does not settle.

        No step depends on the one before, so the CPU can wait for many slots at once.
        """
        cdef const uint8_t* data = values.data
        cdef const uint8_t* end = values.end
        cdef const int32_t* offsets = values.offsets
        cdef const int32_t* rows = values.rows + first
        cdef const uint32_t* slots = self.slots
        cdef const Key* keys = self.keys
        cdef int shift = self.shift
        cdef int64_t place, part, start, size = width
        cdef uint32_t code
        cdef uint64_t word = 0, rest = 0, unsettled = 0
        for place in range(count):
            if width:
                memcpy(&word, data + width * <int64_t>rows[place], width)
            else:
                start = offsets[rows[place]]
                size = offsets[rows[place] + 1] - start
                word = first_word(data + start, size, end)
                if is_wide:
                    rest = first_word(data + start + 8, size - 8, end) if size > 8 else 0
                    for part in range(16, size, 8):
                        rest = mixed(rest) ^ first_word(data + start + part, size - part, end)
                    rests[place] = rest
                else:
                    for part in range(8, size, 8):
                        word = mixed(word) ^ first_word(data + start + part, size - part, end)
            found[place] = Key(word, size, mixed(word + size + (rest ^ rest >> 29) * MIXER) >> shift)
            __builtin_prefetch(slots + found[place].place)
        for place in range(count):
            code = slots[found[place].place]
            codes[place] = code - 1
            unsettled |= <uint64_t>(
                (keys[code].word != found[place].word)
                | (keys[code].size != found[place].size)
                | (is_wide and self.rests[code] != rests[place])
                | (found[place].size > 8 + 8 * is_wide)
            ) << place
        return unsettled

    cdef inline int64_t settle(
        self, Key key, uint64_t rest, const uint8_t* text, const uint8_t* end
    ) noexcept nogil:
        """The code plus one, or 0 if there is no room. A number has no `text`."""
        cdef uint64_t slot = key.place
        cdef uint32_t code = self.slots[slot]
        cdef Key* held
        while code:
            held = self.keys + code
            if held.word == key.word and held.size == key.size:
                if key.size <= 8:
                    return code
                if not self.is_wide or self.rests[code] == rest:
                    if self.is_wide and key.size <= 16:
                        return code
                    if not memcmp(self.content + held.place, text, key.size):
                        return code
            slot = (slot + 1) & (~(<uint64_t>0) >> self.shift)
            code = self.slots[slot]
        if self.count == self.most or self.size + key.size + 4 * (text != NULL) > self.room:
            return 0
        self.count += 1
        self.slots[slot], self.keys[self.count] = self.count, Key(key.word, key.size, self.size + 4)
        if self.is_wide:
            self.rests[self.count] = rest
        if text == NULL:
            memcpy(self.content + self.size, &key.word, 8)
            self.size += key.size
        else:
            self.size = put_text(self.content + self.size, text, key.size, end) - self.content
        return self.count

    cdef bint look_up(self, Values values, uint32_t* codes) noexcept nogil:
        cdef Key[64] found
        cdef uint64_t[64] rests
        cdef int64_t first, place, code, count_before = self.count, size_before = self.size
        cdef int count
        cdef uint64_t unsettled
        cdef const uint8_t* text = NULL
        memset(rests, 0, sizeof(rests))
        if values.count and not (values.width or self.count):
            self.is_wide = values.text_bytes() > 8 * values.count
        for first in range(0, values.count, 64):
            count = min(64, values.count - first)
            # With a constant width, the compiler makes a loop for each.
            if values.width == 8:
                unsettled = self.match(values, 8, first, count, found, codes + first, False, rests)
            elif values.width:
                unsettled = self.match(values, 4, first, count, found, codes + first, False, rests)
            elif self.is_wide:
                unsettled = self.match(values, 0, first, count, found, codes + first, True, rests)
            else:
                unsettled = self.match(values, 0, first, count, found, codes + first, False, rests)
            while unsettled:
                place = __builtin_ctzll(unsettled)
                unsettled &= unsettled - 1
                if not values.width:
                    text = values.data + values.offsets[values.rows[first + place]]
                code = self.settle(found[place], rests[place], text, values.end)
                if not code:
                    self.count, self.size = count_before, size_before
                    return False
                codes[first + place] = code - 1
        return True

    def encode(self, Values values not None):
        scratch = pa.allocate_buffer(4 * values.count)
        cdef uint32_t* codes = <uint32_t*>address(scratch)
        if not self.is_full:
            with nogil:
                self.is_full = not self.look_up(values, codes)
        if self.is_full:
            return None
        cdef int width = max(1, int(max(self.count - 1, 0)).bit_length())
        packed = pa.allocate_buffer(65 + (width + 1) * (values.count // 8))
        cdef uint8_t* out = address(packed)
        cdef int64_t size
        out[0] = width
        with nogil:
            size = put_hybrid(codes, 4, values.count, width, out + 1)
        return packed.slice(0, 1 + size)


def pack_levels(const uint8_t[::1] levels, int width):
    if not 1 <= width <= 8:
        raise ValueError("a level takes from 1 to 8 bits")
    cdef int64_t count = levels.shape[0]
    packed = PyBytes_FromStringAndSize(NULL, 68 + (width + 1) * (count // 8))
    cdef uint8_t* out = <uint8_t*>PyBytes_AS_STRING(packed)
    cdef int32_t size = put_hybrid(&levels[0], 1, count, width, out + 4) if count else 0
    memcpy(out, &size, 4)
    return packed[: 4 + size]


cdef struct Bound:
    uint64_t head
    const uint8_t* text
    int32_t size


cdef inline bint precedes(const Bound* one, const Bound* other) noexcept nogil:
    if one.head != other.head:
        return one.head < other.head
    cdef int order = memcmp(one.text, other.text, min(one.size, other.size))
    return order < 0 if order else one.size < other.size


def extreme_texts(plain):
    cdef const uint8_t* at = address(plain)
    cdef const uint8_t* end = at + <int64_t>plain.size
    cdef Bound own, least = Bound(0, NULL, 0), greatest = least
    with nogil:
        while end - at >= 4:
            memcpy(&own.size, at, 4)
            if not 0 <= own.size <= end - at - 4:
                break
            own.text = at + 4
            own.head = __builtin_bswap64(first_word(own.text, own.size, end))
            if least.text == NULL:
                least = greatest = own
            elif precedes(&own, &least):
                least = own
            elif precedes(&greatest, &own):
                greatest = own
            at = own.text + own.size
    if at != end or least.text == NULL:
        raise ValueError("these are not whole texts")
    return least.text[: least.size], greatest.text[: greatest.size]
