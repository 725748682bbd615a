# JSON's grammar, with the NaN and Infinity that Python writes.

cpdef enum Value:
    NONE = 0
    BOOL = 1
    INT = 2
    WIDE_INT = 3
    HUGE = 4
    FLOAT = 5
    STRING = 6
    ARRAY = 7
    OBJECT = 8
    INVALID = 9
    TOO_DEEP = 10
    TOO_LONG = 11

cdef enum:
    MAX_DEPTH = 256
    QUOTE = 34
    BACKSLASH = 92
    # A value that is cut short looks wrong at most this far before the cut: a surrogate pair.
    LONGEST_TOKEN = 12

cdef struct Text:
    const uint8_t* at
    const uint8_t* end


cdef inline int64_t find(const uint8_t* data, int64_t at, int64_t size, int byte) noexcept nogil:
    cdef const uint8_t* found = <const uint8_t*>memchr(data + at, byte, size - at)
    return size if found == NULL else found - data


cdef inline bint take(Text* text, uint8_t byte) noexcept nogil:
    if text.at < text.end and text.at[0] == byte:
        text.at += 1
        return True
    return False


cdef inline bint take_word(Text* text, const char* word) noexcept nogil:
    cdef int64_t size = strlen(word)
    if text.end - text.at >= size and memcmp(text.at, word, size) == 0:
        text.at += size
        return True
    return False


cdef inline void skip_spaces(Text* text) noexcept nogil:
    while text.at < text.end and text.at[0] <= c' ' and text.at[0] in b" \t\n\r":
        text.at += 1


cdef inline int64_t take_digits(Text* text) noexcept nogil:
    cdef const uint8_t* first = text.at
    while text.at < text.end and c'0' <= text.at[0] <= c'9':
        text.at += 1
    return text.at - first


cdef int take_hex(Text* text) noexcept nogil:
    cdef int code = 0, byte
    if text.end - text.at < 4:
        return -1
    for _ in range(4):
        byte = text.at[0]
        if c'0' <= byte <= c'9':
            code = code * 16 + byte - 48
        elif c'a' <= byte | 32 <= c'f':
            code = code * 16 + (byte | 32) - 87
        else:
            return -1
        text.at += 1
    return code


cdef int take_escape(Text* text) noexcept nogil:
    """The code point of what follows a backslash, or -1. Half a surrogate pair is not one."""
    cdef const char* letters = b'"\\/bfnrt'
    cdef const char* meanings = b'"\\/\b\f\n\r\t'
    cdef int code, low
    for code in range(8):
        if take(text, letters[code]):
            return meanings[code]
    code = take_hex(text) if take(text, c'u') else -1
    if not 0xD800 <= code <= 0xDFFF:
        return code
    low = take_hex(text) if code < 0xDC00 and take_word(text, b"\\u") else -1
    return 0x10000 + ((code - 0xD800) << 10) + low - 0xDC00 if 0xDC00 <= low <= 0xDFFF else -1


cdef inline uint64_t any_below(uint64_t word, uint8_t limit) noexcept nogil:
    return (word - 0x0101010101010101ULL * limit) & ~word & 0x8080808080808080ULL


cdef inline uint64_t word_at(const uint8_t* at) noexcept nogil:
    cdef uint64_t word
    memcpy(&word, at, 8)
    return word


cdef inline uint64_t holds(const uint8_t* at, uint8_t byte) noexcept nogil:
    """Not zero if one of eight bytes is this one."""
    return any_below(word_at(at) ^ (0x0101010101010101ULL * byte), 1)


cdef inline bint take_string(Text* text) noexcept nogil:
    cdef const uint8_t* at
    if not take(text, QUOTE):
        return False
    while True:
        at = text.at
        while text.end - at >= 8 and not (holds(at, QUOTE) | holds(at, BACKSLASH)):
            at += 8
        while at < text.end and at[0] != QUOTE and at[0] != BACKSLASH:
            at += 1
        text.at = at
        if not take(text, BACKSLASH):
            return take(text, QUOTE)
        if take_escape(text) < 0:
            return False


cdef inline int64_t put_character(uint8_t* out, int code) noexcept nogil:
    cdef int64_t place, tail = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
    out[0] = <uint8_t>(0xFF80 >> tail | code >> 6 * tail) if tail else code
    for place in range(1, tail + 1):
        out[place] = 0x80 | (code >> 6 * (tail - place) & 63)
    return 1 + tail


cdef Value take_number(Text* text) noexcept nogil:
    cdef const char* limit = b"9223372036854775807"
    if take(text, c'-'):
        limit = b"9223372036854775808"
    cdef const uint8_t* digits = text.at
    cdef int64_t size = take_digits(text)
    cdef bint whole = True
    if not size:
        return FLOAT if take_word(text, b"Infinity") or take_word(text, b"NaN") else INVALID
    if size > 1 and digits[0] == c'0':
        return INVALID
    if take(text, c'.'):
        whole = False
        if not take_digits(text):
            return INVALID
    if take(text, c'e') or take(text, c'E'):
        whole = False
        if not take(text, c'-'):
            take(text, c'+')
        if not take_digits(text):
            return INVALID
    if not whole:
        return FLOAT
    if size > 19 or (size == 19 and memcmp(digits, limit, 19) > 0):
        return HUGE
    if size > 16 or (size == 16 and memcmp(digits, b"9007199254740992", 16) > 0):
        return WIDE_INT
    return INT


cdef Value take_value(Text* text, int depth) noexcept nogil:
    cdef Value inner
    if text.at == text.end:
        return INVALID
    cdef uint8_t first = text.at[0]
    if first == QUOTE:
        return STRING if take_string(text) else INVALID
    if first != c'{' and first != c'[':
        if first < c'a':
            return take_number(text)
        if take_word(text, b"null"):
            return NONE
        return BOOL if take_word(text, b"true") or take_word(text, b"false") else INVALID
    if depth <= 0:
        return TOO_DEEP
    cdef bint is_object = first == c'{'
    cdef uint8_t closer = c'}' if is_object else c']'
    text.at += 1
    skip_spaces(text)
    if take(text, closer):
        return OBJECT if is_object else ARRAY
    while True:
        if is_object:
            if not take_string(text):
                return INVALID
            skip_spaces(text)
            if not take(text, c':'):
                return INVALID
            skip_spaces(text)
        inner = take_value(text, depth - 1)
        if inner >= INVALID:
            return inner
        skip_spaces(text)
        if take(text, closer):
            return OBJECT if is_object else ARRAY
        if not take(text, c','):
            return INVALID
        skip_spaces(text)
