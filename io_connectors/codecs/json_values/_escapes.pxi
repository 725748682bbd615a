# Between a JSON string's content and UTF-8. Part of _spans.pyx.

cdef extern from *:
    int __builtin_ctzll(unsigned long long) nogil


cdef int64_t unescape(Text text, uint8_t* out) noexcept nogil:
    """Writes a string's content as UTF-8, which is never longer than its escapes."""
    cdef int64_t written = 0, plain
    cdef int code
    while True:
        plain = find(text.at, 0, text.end - text.at, BACKSLASH)
        memcpy(out + written, text.at, plain)
        written += plain
        text.at += plain
        code = take_escape(&text) if take(&text, BACKSLASH) else -1
        if code < 0:
            return written
        written += put_character(out + written, code)


cdef inline int64_t escape(Text text, const uint8_t* readable, uint8_t* out) noexcept nogil:
    """Writes UTF-8 as a string's content, which is at most six times as long, and 8 more bytes."""
    cdef const char* letters = b"uuuuuuuubtnufruuuuuuuuuuuuuuuuuu"
    cdef const char* digits = b"0123456789abcdef"
    cdef uint8_t* at = out
    cdef uint8_t byte
    cdef uint64_t marks
    cdef int64_t plain
    while text.at < text.end:
        if readable - text.at >= 8:
            marks = any_below(word_at(text.at), 32) | holds(text.at, QUOTE) | holds(text.at, BACKSLASH)
            plain = min(__builtin_ctzll(marks) >> 3 if marks else 8, text.end - text.at)
            memcpy(at, text.at, 8)
            text.at, at = text.at + plain, at + plain
            if plain == 8 or text.at == text.end:
                continue
        byte = text.at[0]
        text.at += 1
        if byte >= 32 and byte != QUOTE and byte != BACKSLASH:
            at[0] = byte
            at += 1
            continue
        at[0], at[1] = BACKSLASH, letters[byte] if byte < 32 else byte
        if at[1] == c'u':
            at[2], at[3], at[4], at[5] = c'0', c'0', digits[byte >> 4], digits[byte & 15]
            at += 4
        at += 2
    return at - out
