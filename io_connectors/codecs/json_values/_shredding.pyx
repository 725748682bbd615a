# cython: boundscheck=False, wraparound=False, cdivision=True
"""Parses lines of JSON once, straight into columns. It gives up at anything that it does not expect.

Each reader takes the place of a value and returns the place after it, or NULL to give up. The text
ends with a line feed, at which every reader stops, so none needs to check for the end.
"""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t, uintptr_t
from libc.stdlib cimport calloc, free, realloc
from libc.string cimport memchr, memcmp, memcpy, memset, strlen

import pyarrow as pa

include "_grammar.pxi"

cdef extern from "runs.h" nogil:
    int plain_run(const uint8_t* at)
    int digit_run(const uint8_t* at, uint64_t* value)
    int character_size(const uint8_t* at)

cpdef enum Role:
    INTEGERS = 0
    TEXTS = 1
    BOOLS = 2
    STRUCTS = 3
    LISTS = 4
    SPANS = 5

cpdef enum:
    PADDING = 64

cdef enum:
    MOST_OTHER_KEYS = 256

# By role, the bytes that one value takes.
cdef int64_t[6] WIDTHS = [8, 4, 1, 0, 4, 12]

cdef struct Node:
    Role role
    # The key with its quotes and colon, and its first 16 bytes as words.
    const uint8_t* key
    int64_t key_size
    uint64_t head[2]
    uint64_t head_mask[2]
    int64_t count, room, nulls, absent, padded
    uint8_t* valid
    uint8_t* values
    uint8_t* text
    int64_t text_size, text_room
    Node* children
    int64_t child_count
    # The children by their keys' hashes.
    Node** slots
    uint64_t slot_mask

cdef struct Source:
    const uint8_t* start
    const uint8_t* end
    # The node that may have keys beside its children's.
    Node* open


cdef bint resize(uint8_t** buffer, int64_t size) noexcept nogil:
    cdef uint8_t* moved = <uint8_t*>realloc(buffer[0], size)
    if moved != NULL:
        buffer[0] = moved
    return moved != NULL


cdef bint grow(Node* node) noexcept nogil:
    cdef int64_t room = max(64, 2 * node.room)
    if not (resize(&node.valid, room // 8) and resize(&node.values, WIDTHS[<int>node.role] * room + 4)):
        return False
    memset(node.valid + node.room // 8, 0xFF, (room - node.room) // 8)
    node.room = room
    return True


cdef bint grow_text(Node* node) noexcept nogil:
    cdef int64_t room = max(256, 2 * node.text_room)
    if not resize(&node.text, room):
        return False
    node.text_room = room
    return True


cdef bint add_missing(Node* node) noexcept nogil:
    cdef int64_t child, row = node.count
    if row == node.room and not grow(node):
        return False
    node.valid[row >> 3] &= ~(1 << (row & 7))
    node.count = row + 1
    if node.role == INTEGERS:
        (<int64_t*>node.values)[row] = 0
    elif node.role == TEXTS or node.role == LISTS:
        (<int32_t*>node.values)[row + 1] = (<int32_t*>node.values)[row]
    elif node.role == STRUCTS:
        for child in range(node.child_count):
            node.children[child].padded += 1
            if not add_missing(&node.children[child]):
                return False
    else:
        memset(node.values + WIDTHS[<int>node.role] * row, 0, WIDTHS[<int>node.role])
    return True


cdef inline const uint8_t* past_spaces(const uint8_t* at) noexcept nogil:
    while at[0] == c' ' or at[0] == c'\t':
        at += 1
    return at


cdef inline const uint8_t* read_integer(const uint8_t* at, int64_t* value) noexcept nogil:
    cdef uint64_t negative = at[0] == c'-', number
    at += negative
    cdef int64_t size = digit_run(at, &number)
    if size == 8:
        while size < 19 and c'0' <= at[size] <= c'9':
            number, size = number * 10 + at[size] - 48, size + 1
    # No digits, a leading zero, minus zero, or beyond int64.
    if (size == 0) | ((at[0] == c'0') & (size + negative > 1)) | (number >> 63):
        return NULL
    value[0] = (number ^ -negative) + negative
    return at + size


cdef inline const uint8_t* read_text(Node* node, const uint8_t* at, Source* source) noexcept nogil:
    cdef int64_t size = node.text_size
    cdef int run
    cdef Text escaped
    if at[0] != QUOTE:
        return NULL
    at += 1
    while True:
        if size + 32 > node.text_room and not grow_text(node):
            return NULL
        memcpy(node.text + size, at, 16)
        run = plain_run(at)
        if run == 16:
            at, size = at + 16, size + 16
            continue
        at, size = at + run, size + run
        if at[0] == QUOTE:
            node.text_size = size
            return at + 1
        if at[0] == BACKSLASH:
            escaped = Text(at + 1, source.end)
            run = take_escape(&escaped)
            if run < 0:
                return NULL
            at, size = escaped.at, size + put_character(node.text + size, run)
            continue
        while True:
            run = character_size(at)
            if not run:
                return NULL
            memcpy(node.text + size, at, 4)
            at, size = at + run, size + run
            if at[0] < 128 or size + 8 > node.text_room:
                break


cdef const uint8_t* read_any(const uint8_t* at, int depth, Source* source, int32_t* span) noexcept nogil:
    cdef Text text = Text(at, source.end)
    cdef Value value = take_value(&text, depth)
    cdef int run
    if value >= INVALID:
        return NULL
    span[0], span[1], span[2] = at - source.start, text.at - source.start, value
    # The grammar knows neither UTF-8 nor that a value must keep to its line.
    while value >= STRING:
        at += plain_run(at)
        if at >= text.at:
            break
        run = character_size(at) if at[0] >= 128 else at[0] != 10 and at[0] != 13
        if not run:
            return NULL
        at += run
    return text.at


cdef inline uint64_t hash_of(const uint8_t* key, int64_t size) noexcept nogil:
    cdef uint64_t mixed = 0
    cdef int64_t at
    for at in range(size):
        mixed = (mixed ^ key[at]) * 0x9E3779B97F4A7C15ULL
        mixed ^= mixed >> 32
    return mixed


cdef inline bint starts_with_key(const Node* node, const uint8_t* at, Source* source) noexcept nogil:
    if (word_at(at) ^ node.head[0]) & node.head_mask[0]:
        return False
    if node.key_size <= 16:
        return not (word_at(at + 8) ^ node.head[1]) & node.head_mask[1]
    return source.end - at >= node.key_size and not memcmp(at, node.key, node.key_size)


cdef Node* child_named(Node* node, const uint8_t* key, int64_t size, uint64_t slot) noexcept nogil:
    cdef Node* child = node.slots[slot & node.slot_mask]
    while child != NULL and (child.key_size != size + 1 or memcmp(child.key, key, size)):
        slot += 1
        child = node.slots[slot & node.slot_mask]
    return child


cdef const uint8_t* read_object(Node* node, const uint8_t* at, int depth, Source* source) noexcept nogil:
    cdef Node* child = node.children
    cdef Node* last = node.children + node.child_count
    cdef const uint8_t* key = NULL
    cdef int64_t found = 0, others = 0, size = 0, other
    cdef uint64_t[MOST_OTHER_KEYS] hashes
    cdef int32_t[3] span
    if at[0] != c'{' or depth <= 0:
        return NULL
    at = past_spaces(at + 1)
    while at[0] != c'}' or found + others:
        if child < last and starts_with_key(child, at, source):
            at += child.key_size
        else:
            key, at = at, read_any(at, 0, source, span)
            if at == NULL or span[2] != STRING or others == MOST_OTHER_KEYS:
                return NULL
            size, at = at - key, past_spaces(at)
            if at[0] != c':':
                return NULL
            at += 1
            hashes[others] = hash_of(key, size)
            child = child_named(node, key, size, hashes[others])
        at = past_spaces(at)
        if child != NULL:
            if child.count > node.count:
                return NULL
            at = read_value(child, at, depth - 1, source)
            child, found = child + 1, found + 1
        else:
            # With an escape, it could be another spelling of a key that has come or is wanted.
            if node != source.open or memchr(key, BACKSLASH, size):
                return NULL
            for other in range(others):
                if hashes[other] == hashes[others]:
                    return NULL
            at = read_any(at, depth - 1, source, span)
            child, others = last, others + 1
        if at == NULL:
            return NULL
        if at[0] != c',':
            at = past_spaces(at)
            if at[0] == c'}':
                break
            if at[0] != c',':
                return NULL
        at = past_spaces(at + 1)
    for other in range(node.child_count if found < node.child_count else 0):
        child = &node.children[other]
        if child.count == node.count:
            child.absent += 1
            if not add_missing(child):
                return NULL
    return at + 1


cdef const uint8_t* read_items(Node* node, const uint8_t* at, int depth, Source* source) noexcept nogil:
    if at[0] != c'[' or depth <= 0:
        return NULL
    at = past_spaces(at + 1)
    if at[0] == c']':
        return at + 1
    while True:
        at = read_value(node, at, depth - 1, source)
        if at == NULL:
            return NULL
        at = past_spaces(at)
        if at[0] != c',':
            return at + 1 if at[0] == c']' else NULL
        at = past_spaces(at + 1)


cdef inline const uint8_t* read_value(Node* node, const uint8_t* at, int depth, Source* source) noexcept nogil:
    cdef int64_t row = node.count
    if at[0] == c'n' and node.role != SPANS:
        node.nulls += 1
        return at + 4 if not memcmp(at, b"null", 4) and add_missing(node) else NULL
    if row == node.room and not grow(node):
        return NULL
    if node.role == TEXTS:
        at = read_text(node, at, source)
        (<int32_t*>node.values)[row + 1] = node.text_size
    elif node.role == INTEGERS:
        at = read_integer(at, <int64_t*>node.values + row)
    elif node.role == STRUCTS:
        at = read_object(node, at, depth, source)
    elif node.role == LISTS:
        at = read_items(node.children, at, depth, source)
        (<int32_t*>node.values)[row + 1] = node.children.count
    elif node.role == SPANS:
        at = read_any(at, depth, source, <int32_t*>node.values + 3 * row)
    elif not memcmp(at, b"true", 4):
        node.values[row], at = 1, at + 4
    else:
        node.values[row], at = 0, <const uint8_t*>NULL if memcmp(at, b"false", 5) else at + 5
    node.count = row + 1
    return at


cdef int describe(Node* node, tuple plan, int depth) except -1:
    cdef bytes key
    cdef int role
    cdef int64_t place
    cdef uint64_t slot
    cdef Node* child
    role, key, children = plan
    if not 0 <= role <= SPANS or depth > MAX_DEPTH or (role == LISTS and len(children) != 1):
        raise ValueError("the plan has no such role, or nests too deeply")
    if b"\n" in key or b"\r" in key:
        raise ValueError("a key holds a line break")
    node.role, node.key, node.key_size = <Role>role, key, len(key)
    memcpy(node.head, node.key, min(16, node.key_size))
    memset(node.head_mask, 0xFF, min(16, node.key_size))
    node.slot_mask = (4 << len(children).bit_length()) - 1
    node.children = <Node*>calloc(len(children) + 1, sizeof(Node))
    node.slots = <Node**>calloc(node.slot_mask + 1, sizeof(Node*))
    if node.children == NULL or node.slots == NULL or not (grow(node) and grow_text(node)):
        raise MemoryError
    memset(node.values, 0, 4)
    node.child_count = len(children)
    for place in range(node.child_count):
        child = &node.children[place]
        describe(child, children[place], depth + 1)
        slot = hash_of(child.key, child.key_size - 1)
        while node.slots[slot & node.slot_mask] != NULL:
            slot += 1
        node.slots[slot & node.slot_mask] = child
    return 0


cdef void clear(Node* node) noexcept nogil:
    cdef int64_t child
    memset(node.valid, 0xFF, (node.count + 7) // 8)
    node.count = node.nulls = node.absent = node.padded = node.text_size = 0
    for child in range(node.child_count):
        clear(&node.children[child])


cdef void release(Node* node) noexcept nogil:
    cdef int64_t child
    for child in range(node.child_count):
        release(&node.children[child])
    free(node.valid)
    free(node.values)
    free(node.text)
    free(node.children)
    free(node.slots)


cdef object copied(const uint8_t* data, int64_t size):
    buffer = pa.allocate_buffer(size)
    cdef uint8_t* out = <uint8_t*><uintptr_t>buffer.address
    if size < 1 << 16:
        memcpy(out, data, size)
    else:
        with nogil:
            memcpy(out, data, size)
    return buffer


cdef tuple found_in(Node* node):
    cdef int64_t child, missing = node.nulls + node.absent + node.padded
    cdef int64_t ends = 4 * (node.role == TEXTS or node.role == LISTS)
    buffers = [copied(node.valid, (node.count + 7) // 8) if missing else None]
    if node.role != STRUCTS:
        buffers.append(copied(node.values, WIDTHS[<int>node.role] * node.count + ends))
    if node.role == TEXTS:
        buffers.append(copied(node.text, node.text_size))
    children = [found_in(&node.children[child]) for child in range(node.child_count)]
    return node.count, missing, node.nulls, node.absent, buffers, children


cdef class Parser:
    cdef Node root
    cdef tuple plan
    cdef bint is_open

    def __cinit__(self, tuple members, bint is_open):
        # The nodes point into its keys.
        self.plan, self.is_open = (STRUCTS, b"", members), is_open
        describe(&self.root, self.plan, 0)

    def __dealloc__(self):
        release(&self.root)

    def parse(
        self, uint8_t[::1] window, int64_t size, int64_t stop, bint final,
        int64_t max_line, int depth, int64_t max_rows,
    ):
        if not 0 <= size <= min(window.shape[0], 1 << 31) - PADDING or depth > MAX_DEPTH:
            raise ValueError("the window is too short or too long, or the depth too great")
        cdef uint8_t* data = &window[0]
        cdef const uint8_t* at = data
        cdef const uint8_t* line
        cdef int64_t lines = 0
        memset(data + size, 10, PADDING)
        while size and not final and data[size - 1] != 10:
            size -= 1
        cdef Source source = Source(data, data + size, NULL)
        if self.is_open:
            source.open = &self.root
        with nogil:
            clear(&self.root)
            while at - data < min(size, stop):
                line, at = at, past_spaces(at)
                if at[0] == c'{' and self.root.count < max_rows:
                    at = read_value(&self.root, at, depth, &source)
                    if at == NULL:
                        break
                    at = past_spaces(at)
                if at - line > max_line or at[at[0] == 13] != 10:
                    at = NULL
                    break
                at, lines = at + 1 + (at[0] == 13), lines + 1
        if at == NULL or at == data:
            return None
        return min(at - data, size), lines, found_in(&self.root)
