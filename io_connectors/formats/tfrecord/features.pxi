# Reading one Feature by protobuf's rules: runs of one kind join, and a new kind starts afresh.

from cpython.ref cimport PyObject

cdef enum Fault:
    NONE, MALFORMED, UNKNOWN_FEATURE, WRONG_KIND, WRONG_COUNT, NOT_TEXT, OUT_OF_RANGE

cdef struct Growing:
    # A resizable Arrow buffer, which the caller keeps alive.
    PyObject* buffer
    uint8_t* data
    int64_t size
    int64_t capacity

cdef struct Values:
    int kind
    # Numbers, or for bytes the int32 offset of each value's end in `data`.
    Growing items
    Growing data

cdef struct Feature:
    int kind
    int64_t count
    bint check_text
    bint is_text
    # Where this feature's values begin in `Values`.
    int64_t items_mark
    int64_t data_mark


cdef int grow(Growing* growing, int64_t more) except -1 with gil:
    buffer = <object> growing.buffer
    cdef int64_t capacity = max(2 * growing.capacity, growing.size + more)
    buffer.resize(capacity)
    growing.data, growing.capacity = address(buffer), capacity
    return 0


cdef inline int reserve(Growing* growing, int64_t more) except -1 nogil:
    return grow(growing, more) if growing.capacity - growing.size < more else 0


cdef inline int append(Growing* growing, const void* source, int64_t size) except -1 nogil:
    reserve(growing, size)
    memcpy(growing.data + growing.size, source, size)
    growing.size += size
    return 0


cdef inline int append_offset(Growing* growing, int64_t offset) except -1 nogil:
    cdef int32_t narrow = <int32_t> offset
    return append(growing, &narrow, 4)


cdef inline Feature new_feature(const Values* values, bint check_text) noexcept nogil:
    if values == NULL:
        return Feature(NO_KIND, 0, check_text, True, 0, 0)
    return Feature(NO_KIND, 0, check_text, True, values.items.size, values.data.size)


cdef int64_t count_varints(Bytes p, Bytes end) noexcept nogil:
    cdef int64_t count = 0
    cdef uint64_t value
    while p < end:
        p = get_varint(p, end, &value)
        if p == NULL:
            return -1
        count += 1
    return count


cdef int read_list(Bytes p, Bytes end, Bytes limit, Feature* feature,
                   Values* values) except -1 nogil:
    cdef Field field
    cdef int64_t size, count
    while p < end:
        p = next_field(p, end, &field)
        if p == NULL:
            return MALFORMED
        size = field.end - field.start
        if feature.kind == BYTES_LIST and field.tag == FIELD_1:
            feature.count += 1
            if feature.check_text and feature.is_text:
                feature.is_text = is_utf8(field.start, field.end)
            if values != NULL:
                append(&values.data, field.start, size)
                append_offset(&values.items, values.data.size)
        elif feature.kind == FLOAT_LIST and (field.tag == FIELD_1 or field.tag == 8 | FIXED32):
            if size % 4:
                return MALFORMED
            feature.count += size // 4
            if values != NULL:
                append(&values.items, field.start, size)
        elif feature.kind == INT64_LIST and (field.tag == FIELD_1 or field.tag == 8 | VARINT):
            if values == NULL:
                count = count_varints(field.start, field.end)
            else:
                reserve(&values.items, 8 * size)
                count = get_varints(field.start, field.end, limit,
                                    <int64_t*> (values.items.data + values.items.size))
                values.items.size += 8 * max(count, 0)
            if count < 0:
                return MALFORMED
            feature.count += count
    return NONE


cdef int read_feature(const Field* message, Bytes limit, Feature* feature,
                      Values* values) except -1 nogil:
    """Merges a Feature message into `feature`. Appends to `values`, if given and of its kind."""
    cdef Bytes p = message.start
    cdef Field field
    cdef int kind
    while p < message.end:
        p = next_field(p, message.end, &field)
        if p == NULL:
            return MALFORMED
        if field.tag & 7 != DELIMITED or field.tag >> 3 > INT64_LIST:
            continue
        kind = field.tag >> 3
        if kind != feature.kind:
            feature.kind, feature.count, feature.is_text = kind, 0, True
            if values != NULL:
                values.items.size, values.data.size = feature.items_mark, feature.data_mark
        if read_list(field.start, field.end, limit, feature,
                     values if values != NULL and values.kind == kind else NULL):
            return MALFORMED
    return NONE


cdef struct Features:
    # A cursor over the Features in one map entry, which `read_key` has already checked.
    Bytes next_value
    Bytes entry_end
    Bytes next_step
    Bytes steps_end
    bint in_steps
    bint done
    bint malformed


cdef inline Features features_of(const Field* entry, bint in_steps) noexcept nogil:
    return Features(entry.start, entry.end, entry.start, entry.start, in_steps, False, False)


cdef int next_feature(Features* cursor, Bytes limit, Feature* feature,
                      Values* values) except -1 nogil:
    """Reads the entry's one Feature, or its next step. Returns whether there was one."""
    cdef Field field
    while not cursor.done:
        if cursor.next_step < cursor.steps_end:
            cursor.next_step = next_field(cursor.next_step, cursor.steps_end, &field)
            if cursor.next_step == NULL:
                break
            if field.tag == FIELD_1:
                if read_feature(&field, limit, feature, values):
                    break
                return True
        elif cursor.next_value < cursor.entry_end:
            cursor.next_value = next_field(cursor.next_value, cursor.entry_end, &field)
            if cursor.next_value == NULL:
                break
            if field.tag == FIELD_2 and cursor.in_steps:
                cursor.next_step, cursor.steps_end = field.start, field.end
            elif field.tag == FIELD_2 and read_feature(&field, limit, feature, values):
                break
        else:
            cursor.done = True
            return not cursor.in_steps
    cursor.malformed |= not cursor.done
    cursor.done = True
    return False
