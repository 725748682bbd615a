# Between a JSON string's content and UTF-8. Part of _spans.pyx.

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


cdef int64_t escape(Text text, uint8_t* out) noexcept nogil:
    """Writes UTF-8 as a string's content, which is at most six times as long."""
    cdef const char* letters = b"uuuuuuuubtnufruuuuuuuuuuuuuuuuuu"
    cdef const char* digits = b"0123456789abcdef"
    cdef uint8_t* at = out
    cdef uint8_t byte
    while text.at < text.end:
        if text.end - text.at >= 8 and not (
            any_below(word_at(text.at), 32) | holds(text.at, QUOTE) | holds(text.at, BACKSLASH)
        ):
            memcpy(at, text.at, 8)
            text.at, at = text.at + 8, at + 8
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
