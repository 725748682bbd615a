# cython: boundscheck=False, wraparound=False, initializedcheck=False, cdivision=True
"""Measures documents for each set of quality rules. quality_rules.py names the columns."""

import numpy as np

from libc.math cimport NAN
from libc.string cimport memcpy, memset, strchr

include "_characters.pxi"
include "_words.pxi"

cdef struct Entry:
    uint64_t key
    int32_t count
    int32_t first

cdef struct Repeats:
    double pieces
    double repeated
    double characters

cdef struct Line:
    int64_t start
    int64_t end
    int64_t next


cdef inline int64_t slots_for(int64_t entries) noexcept nogil:
    cdef int64_t slots = 16
    while slots < entries + entries // 2 + 1:
        slots *= 2
    return slots


cdef inline Line line_at(const Text* text, int64_t start) noexcept nogil:
    """Stripped of spaces, and ended by any of Unicode's line breaks."""
    cdef Line line = Line(start, start, 0)
    while line.end < text.length and not text.flags[line.end] & LINE_BREAK:
        line.end += 1
    line.next = line.end + 1
    if line.next < text.length and text.points[line.end] == 13 and text.points[line.next] == 10:
        line.next += 1
    strip(text, &line)
    return line


cdef inline void strip(const Text* text, Line* line) noexcept nogil:
    while line.start < line.end and text.flags[line.start] & SPACE:
        line.start += 1
    while line.start < line.end and text.flags[line.end - 1] & SPACE:
        line.end -= 1


cdef inline bint has_at(const Text* text, int64_t at, int64_t end, const char* phrase) noexcept nogil:
    while phrase[0] and at < end and ascii_lower(text.points[at]) == <uint32_t>phrase[0]:
        at += 1
        phrase += 1
    return not phrase[0]


cdef inline bint ends_in_dots(const Text* text, Line line) noexcept nogil:
    return line.end - line.start >= 3 and has_at(text, line.end - 3, line.end, "...")


cdef bint is_unspaced(const Text* text) noexcept nogil:
    cdef int64_t at, letters = 0, unspaced = 0
    for at in range(text.length):
        letters += text.flags[at] & LETTER != 0
        unspaced += (text.flags[at] & UNSPACED != 0) + 2 * (text.flags[at] & DENSE != 0)
    return 2 * unspaced > letters


cdef int64_t citation_length(const Text* text, int64_t at, int64_t end) noexcept nogil:
    cdef int64_t stop = at + 1
    while stop < end and text.flags[stop] & DIGIT:
        stop += 1
    if stop < end and text.points[stop] == 93:
        return stop + 1 - at
    if at + 1 < end and text.flags[at + 1] & LOWER:
        if has_at(text, at, end, "[edit]"):
            return 6
        if has_at(text, at, end, "[citation needed]"):
            return 17
    return 0


cdef void remove_citations(Text* text, Line* line) noexcept nogil:
    cdef int64_t at = line.start, kept = line.start, length
    while at < line.end:
        length = citation_length(text, at, line.end) if text.points[at] == 91 else 0
        if not length:
            text.points[kept], text.flags[kept] = text.points[at], text.flags[at]
            kept += 1
        at += max(length, 1)
    line.end = kept


cdef bint has_enough_words(const Text* text, Line line, double fewest, double longest) noexcept nogil:
    """Here only spaces part words, and none may be longer than `longest`."""
    cdef int64_t at, length = 0
    cdef double words = 0
    for at in range(line.start, line.end):
        if text.flags[at] & (SPACE | UNSPACED):
            length = 0
            if text.flags[at] & UNSPACED:
                words += 1.0 / (DENSE_WORD if text.flags[at] & DENSE else UNSPACED_WORD)
        else:
            words += length == 0
            length += 1
            if length > longest:
                return False
    return words >= fewest


cdef bint ends_like_prose(const Text* text, Line line) noexcept nogil:
    if line.end == line.start or ends_in_dots(text, line):
        return False
    cdef uint32_t last = text.points[line.end - 1]
    if last == 0x300D or last == 0x300F or text.flags[line.end - 1] & ENDS_SENTENCE:
        return True
    if last == 0x201D and line.end - line.start > 1 and text.points[line.end - 2] >= 0x3000:
        return True
    return last == 34 or last == 39


cdef enum:
    LOREM_IPSUM = 1
    JAVASCRIPT = 2
    CURLY_BRACKET = 4
    POLICY = 8


cdef int mentions(const Text* text, Line line) noexcept nogil:
    cdef int64_t at, end = line.end
    cdef int found = 0
    cdef uint32_t point
    for at in range(line.start, end):
        point = text.points[at] | 32
        if point == 123:
            found |= CURLY_BRACKET * (text.points[at] == 123)
        elif point == 108:
            found |= LOREM_IPSUM * has_at(text, at, end, "lorem ipsum")
        elif point == 106:
            found |= JAVASCRIPT * has_at(text, at, end, "javascript")
        elif point == 116:
            found |= POLICY * has_at(text, at, end, "terms of use")
        elif point == 112:
            found |= POLICY * has_at(text, at, end, "privacy policy")
        elif point == 99:
            found |= POLICY * has_at(text, at, end, "cookie policy")
        elif point == 117 and has_at(text, at, end, "use"):
            found |= POLICY * (
                has_at(text, at, end, "uses cookies")
                or has_at(text, at, end, "use of cookies")
                or has_at(text, at, end, "use cookies")
            )
    return found


cdef int64_t count_sentences(Text* text, Line line) noexcept nogil:
    cdef int64_t sentences, number
    cdef bint ended = False
    cdef Word word
    find_words(text, line.start, line.end)
    sentences = text.count > 0
    for number in range(text.count):
        word = text.words[number]
        if word.length == 1 and text.flags[word.start] & ENDS_SENTENCE:
            ended = True
        elif ended and not text.flags[word.start] & text.flags[word.start + word.length - 1] & PUNCTUATION:
            sentences += 1
            ended = False
    return sentences


cdef inline int64_t write_character(uint8_t* out, uint32_t point) noexcept nogil:
    if point < 0x80:
        out[0] = point
        return 1
    cdef int length = 2 + (point >= 0x800) + (point >= 0x10000), at
    for at in range(length - 1, 0, -1):
        out[at] = 0x80 | (point & 0x3F)
        point >>= 6
    out[0] = ((0xF00 >> length) & 0xFF) | point
    return length


cdef class Documents:
    """A column of texts. Only those that are `wanted` are measured, and the others get NaN."""

    cdef const uint8_t[::1] data
    cdef const int32_t[::1] offsets
    cdef const uint8_t[::1] wanted
    cdef const uint16_t[::1] classes
    cdef uint32_t[::1] points
    cdef uint16_t[::1] flags
    cdef uint8_t[::1] cuts
    cdef uint64_t[::1] words, grams, entries
    cdef int64_t rows, slots
    cdef Text text

    def __init__(self, data, offsets, wanted, classes):
        self.data, self.offsets, self.wanted, self.classes = data, offsets, wanted, classes
        self.rows = self.offsets.shape[0] - 1
        check_texts(self.data, self.offsets)
        if self.wanted.shape[0] != self.rows or self.classes.shape[0] != KNOWN:
            raise ValueError("the arrays differ in length")
        # Room for the worst case takes no memory until it is used.
        room = int(np.diff(offsets).max(initial=0, where=wanted != 0)) + 2
        self.points, self.flags = np.empty(room, np.uint32), np.empty(room, np.uint16)
        self.cuts, self.words = np.empty(room, np.uint8), np.empty(2 * room, np.uint64)
        self.grams, self.entries = np.empty(room, np.uint64), np.empty(2 * slots_for(room), np.uint64)
        self.text = Text(&self.points[0], &self.flags[0], &self.cuts[0], <Word*>&self.words[0], 0, 0)

    cdef bint load(self, int64_t row) noexcept nogil:
        cdef int64_t at = self.offsets[row], end = self.offsets[row + 1], length = 0
        cdef uint32_t point
        cdef const uint8_t* data = &self.data[0]
        cdef const uint16_t* classes = &self.classes[0]
        cdef Text text = self.text
        if not self.wanted[row]:
            return False
        while at < end:
            point = next_character(data, &at, end)
            text.points[length], text.flags[length] = point, classes[in_tables(point)]
            length += 1
        self.text.length = length
        return True

    cdef void forget(self, int64_t entries) noexcept nogil:
        self.slots = slots_for(entries)
        memset(&self.entries[0], 0, self.slots * sizeof(Entry))

    cdef inline Entry* meet(self, uint64_t key, int64_t place) noexcept nogil:
        cdef Entry* entries = <Entry*>&self.entries[0]
        cdef int64_t slot = (key >> 24) & (self.slots - 1)
        while entries[slot].count and entries[slot].key != key:
            slot = (slot + 1) & (self.slots - 1)
        if not entries[slot].count:
            entries[slot].key, entries[slot].first = key, <int32_t>place
        entries[slot].count += 1
        return entries + slot

    def survey(self):
        """Whether each text is blank, and whether it is mostly in a script without spaces."""
        cdef uint8_t[:, ::1] found = np.zeros((self.rows, 2), np.uint8)
        cdef int64_t row
        cdef Line whole
        with nogil:
            for row in range(self.rows):
                if self.load(row):
                    whole = Line(0, self.text.length, 0)
                    strip(&self.text, &whole)
                    found[row, 0], found[row, 1] = whole.start == whole.end, is_unspaced(&self.text)
        return np.asarray(found).view(bool).T

    def word_hashes(self):
        """Of each whole text, as if it were a word."""
        cdef int64_t row
        hashes = np.zeros(self.rows, np.uint64)
        for row in range(self.rows):
            if self.load(row):
                hashes[row] = hash_of(&self.text, 0, self.text.length)
        return hashes

    def gopher(self, const uint64_t[::1] stop_words):
        cdef double[:, ::1] out = np.full((self.rows, 8), NAN)
        cdef int64_t row
        with nogil:
            for row in range(self.rows):
                if self.load(row):
                    find_words(&self.text, 0, self.text.length)
                    self.measure_words(&out[row, 0], stop_words)
                    self.measure_marks(&out[row, 2])
        return np.asarray(out)

    cdef void measure_words(self, double* out, const uint64_t[::1] stop_words) noexcept nogil:
        cdef Text* text = &self.text
        cdef int64_t number, at, real = 0, characters = 0, with_letter = 0, stops = 0
        cdef uint16_t all_have, any_has
        cdef Word word
        for number in range(text.count):
            word, all_have, any_has = text.words[number], SYMBOL, 0
            for at in range(word.start, word.start + word.length):
                all_have &= text.flags[at]
                any_has |= text.flags[at]
                if any_has & LETTER:
                    break
            real += not all_have
            characters += 0 if all_have else word.length
            with_letter += any_has & LETTER != 0
        for at in range(stop_words.shape[0]):
            for number in range(text.count):
                if text.words[number].hash == stop_words[at]:
                    stops += 1
                    break
        out[0], out[1] = real, <double>characters / real
        out[6], out[7] = <double>with_letter / text.count, stops

    cdef void measure_marks(self, double* out) noexcept nogil:
        cdef Text* text = &self.text
        cdef double hashes = 0, ellipses = 0, lines = 0, bullets = 0, trailing = 0
        cdef int64_t at, dots = 0
        cdef Line line = Line(0, 0, 0)
        for at in range(text.length):
            dots = dots % 3 + 1 if text.points[at] == DOT else 0
            if text.flags[at] & PUNCTUATION:
                hashes += text.points[at] == 35
                ellipses += dots == 3 or text.points[at] == ELLIPSIS
        while line.next < text.length:
            line = line_at(text, line.next)
            lines += 1
            if line.start < line.end:
                bullets += text.points[line.start] == 45 or text.points[line.start] == 0x2022
                trailing += ends_in_dots(text, line) or text.points[line.end - 1] == ELLIPSIS
        out[0], out[1] = hashes / text.count, ellipses / text.count
        out[2], out[3] = bullets / lines, trailing / lines

    def gopher_repetition(self):
        cdef double[:, ::1] out = np.full((self.rows, 13), NAN)
        cdef int64_t row
        cdef Line whole
        cdef Repeats paragraphs, lines
        with nogil:
            for row in range(self.rows):
                if not self.load(row):
                    continue
                whole = Line(0, self.text.length, 0)
                lines = self.repeats(whole, 1)
                strip(&self.text, &whole)
                paragraphs = self.repeats(whole, 2)
                out[row, 0] = paragraphs.repeated / paragraphs.pieces
                out[row, 1] = paragraphs.characters / self.text.length
                out[row, 2] = lines.repeated / lines.pieces
                out[row, 3] = lines.characters / self.text.length
                find_words(&self.text, 0, self.text.length)
                self.measure_grams(&out[row, 4])
        return np.asarray(out)

    cdef int64_t newlines(self) noexcept nogil:
        cdef int64_t at, count = 0
        for at in range(self.text.length):
            count += self.text.points[at] == 10
        return count

    cdef Repeats repeats(self, Line whole, int64_t newlines) noexcept nogil:
        """Of the pieces between runs of at least so many newlines."""
        cdef Repeats found = Repeats(0, 0, 0)
        cdef int64_t start = whole.start, at = whole.start, stop
        cdef const uint32_t* points = self.text.points
        self.forget(self.newlines() + 1)
        while True:
            while at < whole.end and points[at] != 10:
                at += 1
            stop = at
            while at < whole.end and points[at] == 10:
                at += 1
            if at - stop >= newlines or stop == whole.end:
                found.pieces += 1
                if self.meet(hash_of(&self.text, start, stop), 0).count > 1:
                    found.repeated += 1
                    found.characters += stop - start
                start = at
            if stop == whole.end:
                return found

    cdef int64_t length_of(self, int64_t first, int64_t words) noexcept nogil:
        cdef int64_t number, length = 0
        for number in range(first, first + words):
            length += self.text.words[number].length
        return length

    cdef void measure_grams(self, double* out) noexcept nogil:
        cdef uint64_t* grams = &self.grams[0]
        cdef const Word* words = self.text.words
        cdef int64_t n, at, count, characters = 1
        cdef Entry top
        cdef Entry* entry
        for at in range(self.text.count):
            grams[at] = words[at].hash
        for n in range(2, 11):
            count = self.text.count - n + 1
            # Where no gram repeats, no longer one does.
            if count <= 0 or not characters:
                out[n - 2] = 0
                continue
            for at in range(count):
                grams[at] = grams[at] * ODD + words[at + n - 1].hash
            self.forget(count)
            if n <= 4:
                top = Entry(0, 0, 0)
                for at in range(count):
                    entry = self.meet(grams[at], at)
                    if entry.count > top.count or (entry.count == top.count and entry.first < top.first):
                        top = entry[0]
                characters = top.count * (self.length_of(top.first, n) + n - 1)
            else:
                at = characters = 0
                while at < count:
                    if self.meet(grams[at], at).count > 1:
                        characters += self.length_of(at, n)
                        at += n - 1
                    at += 1
            out[n - 2] = <double>characters / self.text.length

    def fineweb(self, double short_line):
        cdef double[:, ::1] out = np.full((self.rows, 4), NAN)
        cdef Text* text = &self.text
        cdef int64_t row, start, end, newlines, width
        cdef double lines, punctuated, short, repeated
        cdef uint16_t all_have
        with nogil:
            for row in range(self.rows):
                if not self.load(row):
                    continue
                newlines = self.newlines()
                self.forget(newlines + 1)
                start = 0
                lines = punctuated = short = repeated = 0
                while start < text.length:
                    end, all_have, width = start, SPACE, 0
                    while end < text.length and text.points[end] != 10:
                        all_have &= text.flags[end]
                        # One such character says about as much as three letters.
                        width += 3 if text.flags[end] & DENSE else 1
                        end += 1
                    if not all_have:
                        lines += 1
                        punctuated += text.flags[end - 1 - (text.points[end - 1] == 13)] & ENDS_SENTENCE != 0
                        short += width <= short_line
                        if self.meet(hash_of(text, start, end), 0).count > 1:
                            repeated += end - start
                    start = end + 1
                find_words(text, 0, text.length)
                out[row, 0], out[row, 1] = punctuated / lines, short / lines
                out[row, 2] = repeated / (text.length - newlines)
                out[row, 3] = <double>newlines / text.count
        return np.asarray(out)

    def c4(
        self, double fewest_words, double longest_word, bint removes_citations,
        bint needs_end_punctuation, bint removes_javascript, bint removes_policy,
    ):
        """The measures, and the bytes and offsets of the texts without the lines that C4 removes."""
        cdef double[:, ::1] out = np.full((self.rows, 3), NAN)
        cdef int32_t[::1] offsets = np.zeros(self.rows + 1, np.int32)
        cdef uint8_t[::1] data = np.empty(self.offsets[self.rows] - self.offsets[0] + 8, np.uint8)
        cdef Text* text = &self.text
        cdef int64_t row, at, size = 0, last_printed
        cdef int found
        cdef Line line
        with nogil:
            for row in range(self.rows):
                line, last_printed = Line(0, 0, 0), size
                if self.load(row):
                    out[row, 0] = out[row, 1] = out[row, 2] = 0
                while self.wanted[row] and line.next < text.length:
                    line = line_at(text, line.next)
                    if not has_enough_words(text, line, fewest_words, longest_word):
                        continue
                    if removes_citations:
                        remove_citations(text, &line)
                    if needs_end_punctuation and not ends_like_prose(text, line):
                        continue
                    found = mentions(text, line)
                    out[row, 0] += found & LOREM_IPSUM != 0
                    if removes_javascript and found & JAVASCRIPT:
                        continue
                    out[row, 1] += found & CURLY_BRACKET != 0
                    if removes_policy and found & POLICY:
                        continue
                    out[row, 2] += count_sentences(text, line)
                    if size > offsets[row]:
                        data[size] = 10
                        size += 1
                    for at in range(line.start, line.end):
                        if size + 4 > data.shape[0]:
                            break
                        if not text.flags[at] & SPACE:
                            size = last_printed = size + write_character(&data[size], text.points[at])
                        elif size > offsets[row]:
                            size += write_character(&data[size], text.points[at])
                    size = min(size, data.shape[0] - 1)
                size = offsets[row + 1] = last_printed
        return np.asarray(out), np.asarray(data[:size]), np.asarray(offsets)
