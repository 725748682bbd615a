# The spellings of a date and a time. Part of _cells.pyx.

cdef const char* MONTHS[12]
MONTHS[:] = [
    b"january", b"february", b"march", b"april", b"may", b"june", b"july", b"august",
    b"september", b"october", b"november", b"december",
]
cdef const char* SHORT_MONTHS[12]
SHORT_MONTHS[:] = [
    b"jan", b"feb", b"mar", b"apr", b"may", b"jun", b"jul", b"aug", b"sep", b"oct", b"nov", b"dec",
]


cdef int take_number(Text* text, int fewest, int most) noexcept nogil:
    """A number of that many digits, or -1."""
    cdef int value = 0, size = 0
    while size < most and is_digit(text):
        value = value * 10 + text.at[0] - 48
        text.at += 1
        size += 1
    return value if size >= fewest else -1


cdef int take_month_name(Text* text) noexcept nogil:
    cdef int month
    for month in range(12):
        if take_word(text, MONTHS[month]) or take_word(text, SHORT_MONTHS[month]):
            return month + 1
    return -1


cdef bint is_date(int year, int month, int day) noexcept nogil:
    if year < 1 or not 1 <= month <= 12 or day < 1:
        return False
    if month == 2:
        return day <= 28 + (year % 4 == 0 and (year % 100 != 0 or year % 400 == 0))
    return day <= (30 if month in (4, 6, 9, 11) else 31)


cdef int64_t days_since_1970(int year, int month, int day) noexcept nogil:
    # Years that begin in March end with the leap day.
    year -= month <= 2
    month = (month + 9) % 12
    cdef int leap_days = year // 4 - year // 100 + year // 400
    return 365 * year + leap_days + (153 * month + 2) // 5 + day - 719469


cdef Kind take_date(Text* text, bint month_first, int64_t* days) noexcept nogil:
    cdef const uint8_t* first = text.at
    cdef int year, month, day = take_number(text, 1, 4)
    cdef int64_t digits = text.at - first
    cdef uint8_t mark
    cdef Kind kind = DATE
    if not digits:
        month = take_month_name(text)
        if month < 0 or not take(text, c' '):
            return WORD
        day = take_number(text, 1, 2)
        take(text, c',')
        year = take_number(text, 4, 4) if take(text, c' ') else -1
    else:
        if digits == 3 or text.at == text.end or text.at[0] not in b"-/. ":
            return WORD
        mark = text.at[0]
        text.at += 1
        if is_digit(text) and mark != c' ':
            month = take_number(text, 1, 2)
            kind = DATE if digits == 4 else EITHER_FIRST
        else:
            month = take_month_name(text)
        if not take(text, mark):
            return WORD
        if digits == 4:
            # 2024.1.2 is more often a version than a date.
            year, day = day, take_number(text, 1 + (mark == c'.'), 2)
        else:
            year = take_number(text, 4, 4)
        if kind == EITHER_FIRST:
            if day == month:
                kind = DATE
            elif day > 12:
                kind = DAY_FIRST
            elif month > 12:
                kind = MONTH_FIRST
            elif mark == c'.':
                kind = DAY_FIRST
            if kind == MONTH_FIRST or (kind == EITHER_FIRST and month_first):
                day, month = month, day
    if not is_date(year, month, day):
        return WORD
    days[0] = days_since_1970(year, month, day)
    return kind


cdef bint take_time(Text* text, int64_t* micros) noexcept nogil:
    """A time of day with any zone, as microseconds after midnight in UTC."""
    cdef int hour = take_number(text, 1, 2), minute, second = 0, east, hours, minutes = 0
    cdef int64_t fraction = 0, worth = 100000
    minute = take_number(text, 2, 2) if take(text, c':') else -1
    if take(text, c':'):
        second = take_number(text, 2, 2)
        if take(text, c'.'):
            while is_digit(text):
                if not worth and text.at[0] != c'0':
                    return False
                fraction += worth * (text.at[0] - 48)
                worth //= 10
                text.at += 1
    if not (0 <= hour < 24 and 0 <= minute < 60 and 0 <= second < 60):
        return False
    take(text, c' ')
    if 1 <= hour <= 12 and take_word(text, b"am"):
        hour %= 12
    elif 1 <= hour <= 12 and take_word(text, b"pm"):
        hour = hour % 12 + 12
    east = 1 if take(text, c'+') else -1 if take(text, c'-') else 0
    if east:
        hours = take_number(text, 2, 2)
        if take(text, c':') or is_digit(text):
            minutes = take_number(text, 2, 2)
        if not (0 <= hours < 24 and 0 <= minutes < 60):
            return False
        minute -= east * (hours * 60 + minutes)
    elif not take_word(text, b"z"):
        take_word(text, b"utc")
    micros[0] = <int64_t>((hour * 60 + minute) * 60 + second) * 1000000 + fraction
    return True


cdef inline bint parse_usual_time(Text text, int64_t* micros) noexcept nogil:
    """The commonest spelling, 2024-01-31 12:00:00 or with T and Z, with no branch on its digits."""
    cdef const uint8_t* at = text.at
    cdef uint64_t date, clock, size = text.end - at
    if not (size == 19 or (size == 20 and at[19] == c'Z')):
        return False
    memcpy(&date, at, 8)
    memcpy(&clock, at + 11, 8)
    # Digits become their values, and the marks between them zero.
    date, clock = date ^ 0x2D30302D30303030ULL, clock ^ 0x30303A30303A3030ULL
    cdef uint64_t odd = ((date + 0x7F76767F76767676ULL) | date | (clock + 0x76767F76767F7676ULL) | clock)
    cdef unsigned tens = at[8] - 48, ones = at[9] - 48
    if odd & 0x8080808080808080ULL or tens > 9 or ones > 9 or at[10] not in b" T":
        return False
    date, clock = date * 10 + (date >> 8), clock * 10 + (clock >> 8)
    cdef int year = (date & 255) * 100 + (date >> 16 & 255), month = date >> 40 & 255
    cdef int hour = clock & 255, minute = clock >> 24 & 255, second = clock >> 48 & 255
    if not (is_date(year, month, 10 * tens + ones) and hour < 24 and minute < 60 and second < 60):
        return False
    second += (hour * 60 + minute) * 60
    micros[0] = (days_since_1970(year, month, 10 * tens + ones) * 86400 + second) * 1000000
    return True


cdef Kind parse_moment(Text text, bint month_first, int64_t* micros) noexcept nogil:
    if parse_usual_time(text, micros):
        return TIME
    cdef int64_t days = 0, time = 0
    cdef Kind kind = take_date(&text, month_first, &days)
    if kind == WORD:
        return WORD
    if text.at != text.end:
        if not (take(&text, c'T') or take(&text, c' ')):
            return WORD
        if not take_time(&text, &time) or text.at != text.end:
            return WORD
        kind = <Kind>(<int>kind + <int>TIME - <int>DATE)
    micros[0] = days * 86400 * 1000000 + time
    return kind
