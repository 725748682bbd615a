# Reads Thrift's compact protocol, as far as a page's header needs it. Part of _pages.pyx.

cdef enum:
    TRUE = 1
    FALSE = 2
    BYTE = 3
    I64 = 6
    DOUBLE = 7
    BINARY = 8
    LIST = 9
    SET = 10
    STRUCT = 12
    MAX_DEPTH = 8

cdef struct Cursor:
    Bytes at
    Bytes end


cdef inline Bytes get_varint(Bytes at, Bytes end, uint64_t* value) noexcept nogil:
    """Returns its end, or NULL."""
    cdef int shift = 0
    value[0] = 0
    while shift < 64 and at != NULL and at < end:
        value[0] |= <uint64_t>(at[0] & 127) << shift
        if at[0] < 128:
            return at + 1
        at, shift = at + 1, shift + 7
    return NULL


cdef Bytes skip(Cursor* cursor, uint64_t size) except NULL:
    if size > <uint64_t>(cursor.end - cursor.at):
        raise EOFError
    cursor.at += size
    return cursor.at - size


cdef uint64_t next_varint(Cursor* cursor) except? 0:
    cdef uint64_t value
    cursor.at = get_varint(cursor.at, cursor.end, &value)
    if cursor.at == NULL:
        raise EOFError
    return value


cdef object next_value(Cursor* cursor, int kind, int depth):
    """An integer, a truth or a struct. Anything else is passed over."""
    cdef uint64_t number
    cdef uint8_t head
    if kind == TRUE or kind == FALSE:
        return kind == TRUE
    if BYTE < kind <= I64:
        number = next_varint(cursor)
        return <int64_t>(number >> 1) ^ -<int64_t>(number & 1)
    if kind == STRUCT and depth < MAX_DEPTH:
        return next_struct(cursor, depth + 1)
    if kind == BYTE or kind == DOUBLE or kind == BINARY:
        skip(cursor, next_varint(cursor) if kind == BINARY else 1 if kind == BYTE else 8)
    elif (kind == LIST or kind == SET) and depth < MAX_DEPTH:
        head = skip(cursor, 1)[0]
        for _ in range(head >> 4 if head < 0xF0 else next_varint(cursor)):
            # In a list, a truth takes a byte.
            next_value(cursor, max(head & 15, BYTE), depth + 1)
    else:
        raise pa.ArrowInvalid("a page's header cannot be read")


cdef dict next_struct(Cursor* cursor, int depth):
    cdef uint8_t head = skip(cursor, 1)[0]
    fields, number = {}, 0
    while head:
        number = number + (head >> 4) if head >> 4 else next_value(cursor, I64, depth)
        fields[number] = next_value(cursor, head & 15, depth)
        head = skip(cursor, 1)[0]
    return fields


def read_header(content):
    cdef Bytes start = address(content)
    cdef Cursor cursor = Cursor(start, start + <int64_t>content.size)
    return next_struct(&cursor, 0), cursor.at - start
