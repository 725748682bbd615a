# cython: boundscheck=False, wraparound=False, initializedcheck=False, cdivision=True
"""Open-addressed tables of texts. Arrow's would be built again for every batch.

In a `TextTable` a text of up to 8 bytes lies in its slot, so finding it costs one cache miss.
"""

cimport cython
from libc.stdint cimport (
    INT32_MAX, UINT32_MAX, int32_t, int64_t, uint8_t, uint32_t, uint64_t, uintptr_t,
)
from libc.stdlib cimport calloc, free, realloc
from libc.string cimport memcmp, memcpy, memset

import numpy as np
import pyarrow as pa

cdef extern from *:
    void __builtin_prefetch(const void*) nogil

cdef enum:
    # So many slots are fetched from memory together.
    GROUP = 128
    INLINE_BYTES = 8
    OFFSET_BITS = 40
    END_BYTES = 5

cdef object _STRING = pa.string()
cdef uint64_t OFFSET_MASK = (1ULL << OFFSET_BITS) - 1

cdef enum Action:
    COUNT, NUMBER, FIND, ADD

cdef struct Slot:
    # A short text itself. For a longer one, some of its hash above its offset in the store.
    uint64_t word
    uint32_t size
    # Zero in a free slot.
    uint32_t number

cdef struct Key:
    const uint8_t* text
    uint64_t word
    uint32_t size
    uint32_t hash
    int64_t row
    Slot* home

cdef struct Texts:
    const uint8_t* validity
    const int32_t* offsets
    const uint8_t* data
    int64_t data_bytes
    int64_t shift
    int64_t rows


cdef inline uintptr_t address(buffer) except? 0:
    return 0 if buffer is None else buffer.address


cdef object zeros(int64_t count):
    # In Arrow's pool, so that the columns which are made of them next can reuse the room.
    buffer = pa.allocate_buffer(8 * count)
    memset(<void*>address(buffer), 0, 8 * count)
    return np.frombuffer(buffer, np.int64)


cdef Texts view(array) except *:
    if array.type != _STRING:
        raise TypeError("expected a string array")
    validity, offsets, data = array.buffers()
    cdef int64_t shift = array.offset
    return Texts(
        <const uint8_t*>address(validity if array.null_count else None),
        <const int32_t*>address(offsets) + shift,
        <const uint8_t*>address(data),
        0 if data is None else data.size,
        shift,
        len(array),
    )


cdef inline int is_valid(const Texts* texts, int64_t row) noexcept nogil:
    row += texts.shift
    return 1 if texts.validity == NULL else (texts.validity[row >> 3] >> (row & 7)) & 1


cdef inline uint64_t mix(uint64_t bits) noexcept nogil:
    bits *= 0x9E3779B97F4A7C15ULL
    return (bits ^ (bits >> 32)) * 0xD6E8FEB86659FD93ULL


cdef inline void fill_key(
    Key* key, const uint8_t* text, uint32_t size, int64_t readable
) noexcept nogil:
    cdef uint64_t word = 0, state = size
    cdef uint32_t at = 0
    key.text, key.size = text, size
    if size > INLINE_BYTES:
        while at + 8 < size:
            memcpy(&word, text + at, 8)
            state = mix(state ^ word)
            state ^= state >> 29
            at += 8
        memcpy(&word, text + size - 8, 8)
        state = mix(state ^ word)
        key.word = (state >> 8) << OFFSET_BITS
    else:
        if readable >= 8:
            memcpy(&word, text, 8)
            # Two shifts, since one of 64 bits is undefined.
            word &= ~(~0ULL << 4 * size << 4 * size)
        elif size:
            memcpy(&word, text, size)
        key.word, state = word, mix(word + size)
    key.hash = state >> 32


cdef inline Slot* home_of(
    const Key* key, Slot* slots, uint64_t capacity, uint32_t stir
) noexcept nogil:
    return slots + (<uint32_t>(key.hash * stir) * capacity >> 32)


cdef inline int is_inline_match(const Slot* slot, const Key* key) noexcept nogil:
    return (slot.word == key.word) & (slot.size == key.size) & (key.size <= INLINE_BYTES)


cdef inline int64_t fetch_keys(
    Texts texts, int64_t first, Key* keys, Slot* slots, uint64_t capacity, uint32_t stir
) noexcept nogil:
    """Makes the keys of one group's texts, asks for their slots, and returns their count."""
    cdef int64_t row, start, held = 0
    cdef Key key
    for row in range(first, min(first + GROUP, texts.rows)):
        start = texts.offsets[row]
        fill_key(&key, texts.data + start, texts.offsets[row + 1] - start, texts.data_bytes - start)
        key.row, key.home = row, home_of(&key, slots, capacity, stir)
        __builtin_prefetch(key.home)
        keys[held] = key
        held += is_valid(&texts, row)
    return held


@cython.final
cdef class TextTable:
    # From Arrow's pool, which spares the page faults of a table made for each block.
    cdef object slot_buffer
    cdef Slot* slots
    cdef uint64_t capacity, filled, text_bytes
    cdef uint32_t stir
    # The longer texts, end to end.
    cdef uint8_t* store
    cdef uint64_t stored, store_capacity

    def __cinit__(self, uint64_t expected, bint in_hash_order=False):
        # Texts that came from one table would crowd into a few slots of another of the same order.
        self.stir = 1 if in_hash_order else 0x9E3779B1U
        # A sparse table is quicker, but a large one must spare memory.
        self.resize(min(3 * expected, 3 * expected // 2 + (1 << 20)) + 2 * GROUP)

    def __dealloc__(self):
        free(self.store)

    def count(self, arrays):
        for array in arrays:
            self.visit(view(array), COUNT, 0, NULL)

    def number(self, texts, int64_t first):
        if not 0 < first <= <int64_t>UINT32_MAX - len(texts):
            raise ValueError("the numbers must be positive and fit 32 bits")
        self.visit(view(texts), NUMBER, first, NULL)

    def __len__(self):
        return self.filled

    def find(self, texts):
        return self.numbers_of(texts, FIND)

    def add(self, texts):
        return self.numbers_of(texts, ADD)

    cdef numbers_of(self, texts, Action action):
        found = zeros(len(texts))
        cdef int64_t[::1] numbers = found
        if len(texts):
            self.visit(view(texts), action, 0, &numbers[0])
        return found

    def entries(self):
        if self.text_bytes > INT32_MAX:
            raise OverflowError("the texts do not fit one array")
        ends, data = np.zeros(self.filled + 1, np.int32), pa.allocate_buffer(self.text_bytes + 8)
        all_numbers, all_hashes = np.empty(self.filled, np.int64), np.empty(self.filled, np.uint32)
        cdef int32_t[::1] offsets = ends
        cdef int64_t[::1] numbers = all_numbers
        cdef uint32_t[::1] hashes = all_hashes
        cdef uint8_t* out = <uint8_t*>address(data)
        cdef uint64_t place, row = 0
        cdef Key key
        with nogil:
            for place in range(self.capacity):
                if self.slots[place].number:
                    self.key_of(&self.slots[place], &key)
                    if key.size <= INLINE_BYTES:
                        memcpy(out + offsets[row], key.text, INLINE_BYTES)
                    else:
                        memcpy(out + offsets[row], key.text, key.size)
                    offsets[row + 1] = offsets[row] + key.size
                    numbers[row], hashes[row] = self.slots[place].number, key.hash
                    row += 1
        texts = pa.Array.from_buffers(_STRING, self.filled, [None, pa.py_buffer(ends), data], 0)
        return texts, all_numbers, all_hashes

    cdef int visit(self, Texts texts, Action action, int64_t first, int64_t* found) except -1:
        cdef Key[GROUP] keys
        cdef Key* unsettled[GROUP]
        cdef int64_t row = 0, held, left, i
        cdef uint32_t number
        cdef int hit
        cdef Slot* slot
        with nogil:
            while row < texts.rows:
                if action != FIND and 4 * (self.filled + GROUP) > 3 * self.capacity:
                    with gil:
                        self.resize(3 * self.capacity)
                held = fetch_keys(texts, row, keys, self.slots, self.capacity, self.stir)
                row, left = row + GROUP, 0
                # Most keys are settled by their first slot, with no branch to mispredict.
                for i in range(held):
                    slot = keys[i].home
                    number = slot.number
                    hit = (number != 0) & is_inline_match(slot, &keys[i])
                    unsettled[left] = &keys[i]
                    if action == FIND:
                        found[keys[i].row] = number & -hit
                        left += (number != 0) - hit
                    elif action == ADD:
                        found[keys[i].row] = number
                        left += 1 - hit
                    else:
                        slot.number = number + (hit & (action == COUNT))
                        left += 1 - hit
                for i in range(left):
                    slot = self.probe(unsettled[i], unsettled[i].home)
                    if action == FIND:
                        found[unsettled[i].row] = slot.number
                    elif action == ADD:
                        if not slot.number:
                            self.claim(slot, unsettled[i], self.filled + 1)
                        found[unsettled[i].row] = slot.number
                    elif slot.number:
                        slot.number += action == COUNT
                    else:
                        number = 1 if action == COUNT else first + unsettled[i].row
                        self.claim(slot, unsettled[i], number)
        return 0

    cdef inline Slot* probe(self, const Key* key, Slot* slot) noexcept nogil:
        """From its home on, the key's slot or the free one where it belongs."""
        while slot.number and not self.holds(slot, key):
            slot += 1
            if slot == self.slots + self.capacity:
                slot = self.slots
        return slot

    cdef inline bint holds(self, const Slot* slot, const Key* key) noexcept nogil:
        if key.size <= INLINE_BYTES:
            return is_inline_match(slot, key)
        return (
            slot.size == key.size
            and slot.word & ~OFFSET_MASK == key.word
            and not memcmp(self.store + (slot.word & OFFSET_MASK), key.text, key.size)
        )

    cdef inline int claim(self, Slot* slot, const Key* key, uint32_t number) except -1 nogil:
        cdef uint64_t word = key.word
        cdef void* larger
        if key.size > INLINE_BYTES:
            if self.stored + key.size > self.store_capacity:
                larger = realloc(self.store, 2 * (self.stored + key.size))
                if larger == NULL:
                    raise MemoryError
                self.store, self.store_capacity = <uint8_t*>larger, 2 * (self.stored + key.size)
            memcpy(self.store + self.stored, key.text, key.size)
            word |= self.stored
            self.stored += key.size
        slot[0] = Slot(word, key.size, number)
        self.filled += 1
        self.text_bytes += key.size
        return 0

    cdef inline void key_of(self, const Slot* slot, Key* key) noexcept nogil:
        if slot.size <= INLINE_BYTES:
            fill_key(key, <const uint8_t*>&slot.word, slot.size, INLINE_BYTES)
        else:
            fill_key(key, self.store + (slot.word & OFFSET_MASK), slot.size, slot.size)

    cdef int resize(self, uint64_t capacity) except -1:
        if capacity > UINT32_MAX:
            raise OverflowError("the table is too large")
        cdef const Slot* old = self.slots
        cdef uint64_t place, old_capacity = self.capacity
        cdef Key key
        fresh = pa.allocate_buffer(capacity * sizeof(Slot))
        self.slots, self.capacity = <Slot*>address(fresh), capacity
        with nogil:
            memset(self.slots, 0, capacity * sizeof(Slot))
            for place in range(old_capacity):
                if old[place].number:
                    self.key_of(&old[place], &key)
                    self.probe(&key, home_of(&key, self.slots, capacity, self.stir))[0] = old[place]
        self.slot_buffer = fresh
        return 0


@cython.final
cdef class TextIndex:
    """Slower than `TextTable`, in 11 bytes for each text besides its own."""

    # A slot holds a text's number in its low bits, and some of its hash above.
    cdef uint32_t* slots
    cdef uint32_t number_mask
    cdef uint64_t capacity, room, filled
    # Where each text ends in the store, in END_BYTES bytes.
    cdef uint8_t* ends
    cdef uint8_t* store
    cdef uint64_t store_capacity

    def __cinit__(self, uint32_t room):
        self.room, self.capacity = room, min(<uint64_t>room * 4 // 3 + 2, UINT32_MAX)
        self.number_mask = (1 << (<object>room).bit_length()) - 1
        self.slots = <uint32_t*>calloc(self.capacity, sizeof(uint32_t))
        self.ends = <uint8_t*>calloc(self.room + 2, END_BYTES)
        if self.slots == NULL or self.ends == NULL:
            raise MemoryError

    def __dealloc__(self):
        free(self.slots)
        free(self.ends)
        free(self.store)

    def number(self, texts, int64_t first):
        if texts.null_count or first != <int64_t>self.filled + 1:
            raise ValueError("the numbers must follow each other")
        if self.filled + len(texts) > self.room:
            raise ValueError("the index is full")
        cdef Texts own = view(texts)
        if not own.rows:
            return
        cdef uint64_t wanted = self.end(self.filled) + own.offsets[own.rows] - own.offsets[0]
        cdef void* larger
        if wanted >= self.store_capacity:
            larger = realloc(self.store, 2 * wanted + 1)
            if larger == NULL:
                raise MemoryError
            self.store, self.store_capacity = <uint8_t*>larger, 2 * wanted + 1
        with nogil:
            self.visit(own, NULL)

    def find(self, texts):
        found = zeros(len(texts))
        cdef int64_t[::1] numbers = found
        cdef Texts own = view(texts)
        if own.rows:
            with nogil:
                self.visit(own, &numbers[0])
        return found

    cdef inline uint64_t end(self, uint64_t number) noexcept nogil:
        cdef uint64_t word
        memcpy(&word, self.ends + END_BYTES * number, 8)
        return word & OFFSET_MASK

    cdef void visit(self, Texts texts, int64_t* found) noexcept nogil:
        cdef Key[GROUP] keys
        cdef int64_t first = 0, held, i, start
        cdef uint32_t* slot
        while first < texts.rows:
            held = min(GROUP, texts.rows - first)
            for i in range(held):
                start = texts.offsets[first + i]
                fill_key(
                    &keys[i],
                    texts.data + start,
                    texts.offsets[first + i + 1] - start,
                    texts.data_bytes - start,
                )
                __builtin_prefetch(self.slots + (keys[i].hash * self.capacity >> 32))
            for i in range(held):
                slot = self.probe(&keys[i])
                if found == NULL:
                    self.append(slot, &keys[i])
                elif is_valid(&texts, first + i):
                    found[first + i] = slot[0] & self.number_mask
            first += held

    cdef inline uint32_t tag(self, const Key* key) noexcept nogil:
        # The high bits of the hash chose the slot, so they tell no neighbours apart.
        return <uint32_t>mix(key.hash) & ~self.number_mask

    cdef inline uint32_t* probe(self, const Key* key) noexcept nogil:
        cdef uint32_t* slot = self.slots + (key.hash * self.capacity >> 32)
        cdef uint32_t tag = self.tag(key), number
        cdef uint64_t start
        while slot[0]:
            if slot[0] & ~self.number_mask == tag:
                number = slot[0] & self.number_mask
                start = self.end(number - 1)
                if self.end(number) - start == key.size:
                    if not memcmp(self.store + start, key.text, key.size):
                        break
            slot += 1
            if slot == self.slots + self.capacity:
                slot = self.slots
        return slot

    cdef inline void append(self, uint32_t* slot, const Key* key) noexcept nogil:
        cdef uint64_t end = self.end(self.filled)
        memcpy(self.store + end, key.text, key.size)
        end += key.size
        self.filled += 1
        memcpy(self.ends + END_BYTES * self.filled, &end, END_BYTES)
        if not slot[0]:
            slot[0] = self.tag(key) | self.filled


def find_each(list tables, texts):
    cdef Texts part = view(texts)
    if not tables or part.rows % len(tables):
        raise ValueError("the texts do not make an equal part for each table")
    found = zeros(part.rows)
    cdef int64_t[::1] numbers = found
    cdef int64_t first = 0
    part.rows //= len(tables)
    for table in tables if part.rows else ():
        if isinstance(table, TextIndex):
            (<TextIndex>table).visit(part, &numbers[first])
        elif isinstance(table, TextTable):
            (<TextTable>table).visit(part, FIND, 0, &numbers[first])
        else:
            raise TypeError("expected tables of texts")
        first += part.rows
        part.offsets += part.rows
        part.shift += part.rows
    return found
