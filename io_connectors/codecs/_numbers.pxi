# The spellings of a number. Part of _cells.pyx.

cdef inline int64_t take_digits(Text* text) noexcept nogil:
    cdef const uint8_t* first = text.at
    while is_digit(text):
        text.at += 1
    return text.at - first


cdef inline uint8_t take_separator(Text* text) noexcept nogil:
    """A point or a comma as itself, and any other mark between thousands as a space."""
    if take(text, c'.'):
        return c'.'
    if take(text, c','):
        return c','
    if take(text, c"'") or take_word(text, b"\xc2\xa0") or take_word(text, b"\xe2\x80\xaf"):
        return c' '
    return 0


cdef Kind integer_kind(const uint8_t* digits, int64_t size, uint8_t sign) noexcept nogil:
    cdef const char* limit = b"9223372036854775807"
    if sign == c'-':
        limit = b"9223372036854775808"
    # A plus before many digits is a telephone number.
    if size > 19 or (sign == c'+' and size > 7):
        return DIGITS
    if size == 19 and memcmp(digits, limit, 19) > 0:
        return DIGITS
    if size > 16 or (size == 16 and memcmp(digits, b"9007199254740992", 16) > 0):
        return WIDE_INT
    return INT


cdef bint ends_as_float(Text text, int64_t whole_digits) noexcept nogil:
    """Whether all that is left is an exponent that a float64 can hold, or nothing."""
    cdef int64_t exponent = 0
    cdef bint negative
    if text.at == text.end:
        return whole_digits <= 309
    if not take_word(&text, b"e"):
        return False
    negative = take(&text, c'-')
    if not negative:
        take(&text, c'+')
    if not is_digit(&text):
        return False
    while is_digit(&text) and exponent < 1000:
        exponent = exponent * 10 + text.at[0] - 48
        text.at += 1
    return text.at == text.end and (exponent <= 324 if negative else exponent + whole_digits <= 309)


cdef Kind grouped_kind(Text text) noexcept nogil:
    """Reads on from the first separator of a number such as 1,234,567.5."""
    cdef uint8_t mark = take_separator(&text), following = mark
    cdef int64_t groups = 0
    if not mark:
        return WORD
    while following == mark:
        if take_digits(&text) != 3:
            return WORD
        groups += 1
        following = take_separator(&text)
    if groups > 4:
        return WORD
    if following:
        if following == c' ' or not take_digits(&text) or text.at != text.end:
            return WORD
        return COMMA_FLOAT if following == c',' else COMMA_GROUPS_FLOAT
    if text.at != text.end:
        return WORD
    if mark == c' ':
        return SPACE_GROUPS
    if mark == c',':
        return COMMA_THREE if groups == 1 else COMMA_GROUPS
    return POINT_THREE if groups == 1 else POINT_GROUPS


cdef Kind number_kind(Text text) noexcept nogil:
    cdef uint8_t sign = 0, mark
    cdef int64_t whole, fraction = 0
    cdef const uint8_t* digits
    cdef Kind kind
    if take(&text, c'-') or take_word(&text, b"\xe2\x88\x92"):
        sign = c'-'
    elif take(&text, c'+'):
        sign = c'+'
    digits = text.at
    whole = take_digits(&text)
    if not whole and (equals(text, b"nan") or equals(text, b"inf") or equals(text, b"infinity")):
        return NOT_FINITE
    if whole and text.at == text.end:
        return DIGITS if whole > 1 and digits[0] == c'0' else integer_kind(digits, whole, sign)
    if 1 <= whole <= 3 and digits[0] != c'0':
        kind = grouped_kind(text)
        if kind != WORD:
            return kind
    mark = take_separator(&text)
    if mark:
        fraction = take_digits(&text)
    if mark == c' ' or not (whole or fraction) or (mark == c',' and not (whole and fraction)):
        return WORD
    if not ends_as_float(text, whole):
        return WORD
    if whole > 1 and digits[0] == c'0':
        return DIGITS
    return COMMA_FLOAT if mark == c',' else FLOAT
