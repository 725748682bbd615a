# Reading protobuf fields and finding feature names. Every read is checked against its end.

cdef enum:
    VARINT = 0
    FIXED64 = 1
    DELIMITED = 2
    GROUP_START = 3
    GROUP_END = 4
    FIXED32 = 5
    MAX_GROUP_DEPTH = 96

cdef struct Field:
    uint64_t tag
    # The content, after any length.
    Bytes start
    Bytes end


cdef inline Bytes next_field(Bytes p, Bytes end, Field* field) noexcept nogil:
    """Reads the field at `p` and returns its end, or NULL if it is malformed."""
    if end - p >= 2 and (p[0] == FIELD_1 or p[0] == FIELD_2) and p[1] < 128:
        if p[1] > end - p - 2:
            return NULL
        field.tag = p[0]
        field.start = p + 2
        field.end = p + 2 + p[1]
        return field.end
    p = any_field(p, end, field, 0)
    if p == NULL or field.tag & 7 == GROUP_END:
        return NULL
    return p


cdef Bytes any_field(Bytes p, Bytes end, Field* field, int depth) noexcept nogil:
    cdef uint64_t size = 0, value
    cdef Field inner
    p = get_varint(p, p + min(end - p, 5), &field.tag)
    if p == NULL or field.tag < 8 or field.tag >> 32:
        return NULL
    cdef int wire_type = field.tag & 7
    field.start = p
    if wire_type == DELIMITED:
        p = field.start = get_varint(p, end, &size)
    elif wire_type == VARINT:
        p = get_varint(p, end, &value)
    elif wire_type == FIXED64:
        size = 8
    elif wire_type == FIXED32:
        size = 4
    elif wire_type == GROUP_START and depth < MAX_GROUP_DEPTH:
        inner.tag = 0
        while p != NULL and inner.tag & 7 != GROUP_END:
            p = any_field(p, end, &inner, depth + 1)
        if inner.tag != field.tag + 1:
            return NULL
    elif wire_type != GROUP_END:
        return NULL
    if p == NULL or size > <uint64_t> (end - p):
        return NULL
    field.end = p + size
    return field.end


cdef inline bint read_key(const Field* entry, Field* key) noexcept nogil:
    """Finds a map entry's last key, which is empty if it has none. False if it is malformed."""
    cdef Bytes p = entry.start
    cdef Field field
    key.start = key.end = p
    while p < entry.end:
        p = next_field(p, entry.end, &field)
        if p == NULL:
            return False
        if field.tag == FIELD_1:
            if not is_utf8(field.start, field.end):
                return False
            key[0] = field
    return True


cdef struct Slot:
    Bytes key
    int64_t size
    # The first 8 bytes, which settle most comparisons.
    uint64_t head
    int64_t index

cdef struct Names:
    # An open-addressing hash table that is never more than half full.
    Slot* slots
    uint64_t mask


cdef inline uint64_t head_of(Bytes key, int64_t size, Bytes limit) noexcept nogil:
    cdef uint64_t word = 0
    cdef int64_t i
    if size and limit - key >= 8:
        return load64(key) & (~(<uint64_t> 0) >> (64 - 8 * min(size, 8)))
    for i in range(size):
        word |= (<uint64_t> key[i]) << (8 * i)
    return word


cdef inline Slot* find_slot(const Names* names, Bytes key, int64_t size,
                            Bytes limit) noexcept nogil:
    """The slot that holds `key`, or else the free one (whose `key` is NULL) where it belongs."""
    cdef uint64_t head = head_of(key, size, limit)
    cdef uint64_t code = (head + size) * 0x9E3779B97F4A7C15ULL
    cdef int64_t i = 8
    cdef Slot* slot
    while i < size:
        code = ((code >> 29) ^ code ^ load64(key + min(i, size - 8))) * 0x9E3779B97F4A7C15ULL
        i += 8
    code = ((code ^ (code >> 32)) * 0x9E3779B97F4A7C15ULL) >> 32
    while True:
        slot = &names.slots[code & names.mask]
        if slot.key == NULL:
            return slot
        if slot.head == head and slot.size == size:
            if size <= 8 or memcmp(slot.key + 8, key + 8, size - 8) == 0:
                return slot
        code += 1


cdef inline void fill_slot(Slot* slot, Bytes key, int64_t size, int64_t index) noexcept nogil:
    slot[0] = Slot(key, size, head_of(key, size, key + size), index)


cdef object zeros(int64_t size):
    buffer = pa.allocate_buffer(size)
    memset(address(buffer), 0, size)
    return buffer


cdef object new_names(Names* names, int64_t capacity):
    """Makes `names` an empty table. Returns its memory, for the caller to keep."""
    names.mask = 15
    while names.mask < <uint64_t> (2 * capacity):
        names.mask = 2 * names.mask + 1
    memory = zeros((names.mask + 1) * sizeof(Slot))
    names.slots = <Slot*> address(memory)
    return memory
