# Finding a document's words as the quality rules count them: a mark of punctuation is one too.
# The published thresholds were tuned on spaCy's English words, so these rules come close to its.

cdef struct Word:
    uint64_t hash
    int32_t start
    int32_t length

cdef struct Text:
    uint32_t* points
    uint16_t* flags
    uint8_t* cuts
    Word* words
    int64_t length
    int64_t count

cdef enum:
    DOT = 46
    ELLIPSIS = 0x2026
    # The usual length of a word in scripts that have no spaces.
    DENSE_WORD = 2
    UNSPACED_WORD = 4


cdef inline bint is_one_of(uint32_t point, const char* choices) noexcept nogil:
    return 0 < point < 128 and strchr(choices, point) != NULL


cdef inline uint32_t ascii_lower(uint32_t point) noexcept nogil:
    return point + 32 if 65 <= point <= 90 else point


cdef bint is_listed(const Text* text, int64_t start, int64_t end, const char* listed) noexcept nogil:
    """Whether the characters are one of the space-ended entries."""
    cdef int64_t at
    while listed[0]:
        at = start
        while at < end and text.points[at] == <uint32_t>listed[at - start]:
            at += 1
        if at == end and listed[end - start] == 32:
            return True
        listed = strchr(listed, 32) + 1
    return False


cdef inline bint is_abbreviation(const Text* text, int64_t start, int64_t end) noexcept nogil:
    if end - start == 2:
        return 97 <= text.points[start] <= 122
    return end - start <= 5 and is_listed(
        text, start, end,
        "Mr. Mrs. Ms. Dr. Prof. St. Jr. Gen. Gov. Rep. Rev. Sen. Inc. Co. Corp. Ltd. Mt. vs. e.g. "
        "i.e. a.m. p.m. Ph.D. Jan. Feb. Mar. Apr. Jun. Jul. Aug. Sep. Sept. Oct. Nov. Dec. ",
    )


cdef inline int64_t prefix_length(const Text* text, int64_t start, int64_t end) noexcept nogil:
    cdef int64_t at = start
    if text.flags[start] & OPENS:
        return 1
    if text.points[start] == 43:
        return not (start + 1 < end and text.flags[start + 1] & DIGIT)
    while at < end and text.points[at] == DOT:
        at += 1
    return at - start if at - start > 1 else 0


cdef inline int64_t contraction_length(const Text* text, int64_t start, int64_t end) noexcept nogil:
    cdef int64_t length
    for length in range(2, min(4, end - start)):
        if text.points[end - length] == 39 or text.points[end - length] == 0x2019:
            if length == 2 and text.points[end - 1] == 116 and text.points[end - 3] == 110:
                return 3 if end - start > 3 else 0
            if is_listed(text, end - length + 1, end, "s S m d ll ve re "):
                return length
    return 0


cdef inline int64_t suffix_length(const Text* text, int64_t start, int64_t end) noexcept nogil:
    cdef uint32_t last = text.points[end - 1]
    cdef int64_t at = end - 1
    if text.flags[at] & CLOSES:
        return 1
    if at == start:
        return 0
    if last == DOT:
        while at > start and text.points[at - 1] == DOT:
            at -= 1
        if end - at > 1:
            return end - at
        if text.flags[at - 1] & (DIGIT | LOWER | CLOSES) or is_one_of(text.points[at - 1], "%-+"):
            return not is_abbreviation(text, start, end)
        return at - 1 > start and text.flags[at - 1] & text.flags[at - 2] & UPPER != 0
    if text.flags[at - 1] & DIGIT and (text.flags[at] & CURRENCY or is_one_of(last, "+%")):
        return 1
    while at > start and end - at < 4 and text.flags[at] & LETTER:
        if text.flags[at - 1] & DIGIT and is_listed(
            text, at, end, "km m cm mm nm in ft kg g mg t lb oz mph KB MB GB TB kb mb gb K M G T am pm "
        ):
            return end - at
        at -= 1
    return contraction_length(text, start, end)


cdef bint is_address(const Text* text, int64_t start, int64_t end) noexcept nogil:
    """A URL, or a host name that may have a path."""
    cdef int64_t at = start, dot = -1
    while at < end and not is_one_of(text.points[at], "/:?#"):
        if text.points[at] == DOT:
            dot = at
        elif not (text.flags[at] & (LETTER | DIGIT) or is_one_of(text.points[at], "-_@")):
            return False
        at += 1
    if at + 3 < end and is_listed(text, at, at + 3, ":// "):
        return True
    if dot <= start or at - dot < 3:
        return False
    for dot in range(dot + 1, at):
        if not text.flags[dot] & LOWER:
            return False
    return True


cdef inline int64_t infix_length(const Text* text, int64_t at, int64_t end) noexcept nogil:
    cdef uint32_t point = text.points[at]
    cdef uint16_t before = text.flags[at - 1]
    cdef uint16_t after = text.flags[at + 1] if at + 1 < end else 0
    cdef int64_t stop = at + 1
    if text.flags[at] & ICON or point == ELLIPSIS:
        return 1
    if point == DOT or point == 45:
        while stop < end and text.points[stop] == point:
            stop += 1
    if point == DOT:
        if stop - at > 1:
            return stop - at
        return before & (LOWER | QUOTE) != 0 and after & (UPPER | QUOTE) != 0
    if before & DIGIT and is_one_of(point, "+-*^") and after & DIGIT:
        return 1
    if not before & (LETTER | DIGIT) or stop - at > 3:
        return 0
    if stop == end or not text.flags[stop] & LETTER:
        return 0
    if point == 44:
        return before & LETTER != 0
    return stop - at if is_one_of(point, "-~:<>=/") or 0x2013 <= point <= 0x2014 else 0


cdef void cut_spaced(Text* text, int64_t start, int64_t end) noexcept nogil:
    cdef int64_t length, at
    text.cuts[start] = True
    while start < end and (length := prefix_length(text, start, end)):
        start += length
        text.cuts[start] = True
    while start < end and (length := suffix_length(text, start, end)):
        end -= length
        text.cuts[end] = True
    if is_address(text, start, end) or is_listed(text, start, end, "and/or w/o "):
        return
    at = start + 1
    while at < end:
        length = 0 if text.flags[at] & (LETTER | DIGIT) else infix_length(text, at, end)
        if length:
            text.cuts[at] = text.cuts[at + length] = True
        at += max(length, 1)


cdef void cut_run(Text* text, int64_t start, int64_t end) noexcept nogil:
    """Marks where words start in characters that have no space between them."""
    cdef int64_t at, step
    cdef uint16_t script
    memset(text.cuts + start, 0, end - start)
    while start < end:
        at, script = start, text.flags[start] & (DENSE | UNSPACED)
        while at < end and text.flags[at] & (DENSE | UNSPACED) == script:
            at += 1
        if not script:
            cut_spaced(text, start, at)
        else:
            step = DENSE_WORD if script & DENSE else UNSPACED_WORD
            while start < at:
                text.cuts[start] = True
                start += step
        start = at


cdef inline uint64_t hash_of(const Text* text, int64_t start, int64_t end) noexcept nogil:
    cdef uint64_t state = ODD
    cdef int64_t at
    for at in range(start, end):
        state = (state ^ text.points[at]) * ODD
        state ^= state >> 32
    return mixed(state)


cdef inline void add_word(Text* text, int64_t start, int64_t end) noexcept nogil:
    text.words[text.count] = Word(hash_of(text, start, end), <int32_t>start, <int32_t>(end - start))
    text.count += 1


cdef void find_words(Text* text, int64_t start, int64_t end) noexcept nogil:
    cdef int64_t stop, at
    cdef uint16_t all_have, any_has
    text.count = 0
    while start < end:
        stop, all_have, any_has = start, LETTER, 0
        while stop < end and not text.flags[stop] & SPACE:
            all_have &= text.flags[stop]
            any_has |= text.flags[stop]
            stop += 1
        if stop > start:
            if not all_have or any_has & UNSPACED:
                cut_run(text, start, stop)
                for at in range(start + 1, stop):
                    if text.cuts[at]:
                        add_word(text, start, at)
                        start = at
            add_word(text, start, stop)
        start = stop + 1
