# cython: boundscheck=False, wraparound=False, initializedcheck=False, cdivision=True
"""Hashes of runs of words, without regard to case, accents or punctuation.

Which documents a job drops follows from these values: never change them.
"""

import numpy as np

from libc.string cimport memcpy, memmove

include "_characters.pxi"

cdef extern from "minhash.h" nogil:
    void lower_minima(
        uint32_t* minima, const uint32_t* factors, const uint32_t* terms, int64_t count,
        const uint64_t* hashes, int64_t size,
    )

cdef enum:
    IGNORED = 0
    SEPARATOR = 1
    OPERATOR = 2
    LONGEST_GRAM = 128
    BLOCK = 256

cdef struct Word:
    uint64_t hash
    int32_t start
    int32_t end

cdef struct Reader:
    const uint8_t* data
    const uint32_t* folds
    const uint16_t* classes
    int64_t n
    uint64_t leaving_factor
    int64_t begin
    int64_t at
    int64_t end
    int64_t seen
    int64_t held
    # The last n - 1 words of the block before come first. Gram i starts with word i.
    Word words[LONGEST_GRAM + BLOCK]
    uint64_t grams[BLOCK]

cdef struct Span:
    int64_t first
    int64_t last

cdef struct Table:
    const uint64_t* hashes
    const int64_t* index
    int64_t size
    int shift


cdef inline int side_of(const Reader* reader, int64_t at, int step) noexcept nogil:
    """From beside an operator outwards: 1 for an operand, 2 for one after a space, or else 0."""
    cdef int kind = 1
    cdef uint8_t byte
    if reader.begin <= at < reader.end and reader.data[at] < 128:
        # The other half of one such as `<=`.
        at += step if reader.folds[reader.data[at]] == OPERATOR else 0
    if reader.begin <= at < reader.end and reader.data[at] == 32:
        at, kind = at + step, 2
    if not reader.begin <= at < reader.end:
        return 0
    byte = reader.data[at]
    if byte >= 128 or reader.folds[byte] > OPERATOR:
        return kind
    return kind if byte == (40 if step > 0 else 41) or (step > 0 and byte == 45) else 0


cdef inline bint is_between_operands(const Reader* reader, int64_t start, int64_t end) noexcept nogil:
    """A bullet, a rule or the stars of emphasis are not."""
    cdef int left = side_of(reader, start - 1, -1)
    return left != 0 and left == side_of(reader, end, 1)


cdef inline void read_words(Reader* reader) noexcept nogil:
    """A script without spaces is cut where two neighbours say so, which no edit elsewhere moves.

    Where a word ends cannot be predicted, so for ASCII there is no branch on that.
    """
    cdef const uint8_t* data = reader.data
    cdef const uint32_t* folds = reader.folds
    cdef Word* word = reader.words + reader.held
    cdef Word* last = reader.words + reader.n - 1 + BLOCK
    cdef int64_t at = reader.at, end = reader.end, before
    cdef uint64_t state = 0, folded, previous = 0, is_letter, goes_on, start = 0, stop = 0
    cdef uint32_t point
    cdef uint16_t script = 0, own
    while at < end and word < last:
        before, point = at, data[at]
        if point < 128 and not script:
            folded = folds[point]
            at += 1
        else:
            point = in_tables(next_character(data, &at, end))
            folded, own = folds[point], reader.classes[point] & (DENSE | UNSPACED)
            if state and folded > OPERATOR and (
                own != script or (own and not mixed(previous * ODD + folded) & (1 if own & DENSE else 3))
            ):
                folded, at = SEPARATOR, before
            if folded != IGNORED:
                script, previous = own if folded > OPERATOR else 0, folded
        if folded == IGNORED:
            continue
        if folded == OPERATOR:
            folded = SEPARATOR
            if state:
                at = before
            elif is_between_operands(reader, before, at):
                word[0] = Word(point, <int32_t>before, <int32_t>at)
                word += 1
        is_letter, goes_on = -<uint64_t>(folded > SEPARATOR), -<uint64_t>(state != 0)
        word[0] = Word(state, <int32_t>start, <int32_t>stop)
        word += goes_on & ~is_letter & 1
        start, stop = (start & goes_on) | (before & ~goes_on), at
        state = (state * ODD + folded) & is_letter
    if state:
        word[0] = Word(state, <int32_t>start, <int32_t>stop)
        word += 1
    reader.at, reader.held = at, word - reader.words


cdef int64_t read_grams(Reader* reader) noexcept nogil:
    """How many there are in the next block. None means that the text has ended."""
    cdef int64_t kept = min(reader.held, reader.n - 1), at
    cdef uint64_t gram = 0
    memmove(reader.words, reader.words + reader.held - kept, kept * sizeof(Word))
    reader.held = kept
    read_words(reader)
    reader.seen += reader.held - kept
    for at in range(kept, reader.held):
        reader.words[at].hash = mixed(reader.words[at].hash)
    for at in range(reader.held):
        gram = gram * ODD + reader.words[at].hash
        if at >= reader.n - 1:
            reader.grams[at - reader.n + 1] = mixed(gram)
            gram -= reader.words[at - reader.n + 1].hash * reader.leaving_factor
    return max(reader.held - reader.n + 1, 0)


cdef inline bint holds(const Table* table, uint64_t hash) noexcept nogil:
    cdef int64_t at, slot = hash >> table.shift
    for at in range(table.index[slot], min(table.index[slot + 1], table.size)):
        if table.hashes[at] == hash:
            return True
    return False


cdef inline Span earlier_short(
    const Reader* reader, const Table* wholes, int64_t min_words, uint64_t leaving_factor,
    int64_t first_new, Span match,
) noexcept nogil:
    """A short text that ends before `match` does, or else `match`.

    One look-up for each word, of the last `min_words`, spares one for each length.
    """
    cdef int64_t start = max(first_new - min_words + 1, 0), first, last
    cdef uint64_t ending = 0, gram, factor
    for last in range(start, match.last):
        ending = ending * ODD + reader.words[last].hash
        if last - start < min_words - 1:
            continue
        if holds(wholes, ~mixed(ending)):
            gram, factor = 0, 1
            for first in range(last, max(last - reader.n + 1, -1), -1):
                gram += reader.words[first].hash * factor
                factor *= ODD
                if holds(wholes, mixed(gram)):
                    match = Span(first, last)
            if match.last == last:
                break
        ending -= reader.words[last - min_words + 1].hash * leaving_factor
    return match


cdef class HashSet:
    """Keeps alive the arrays that its table points into."""

    cdef const uint64_t[::1] hashes
    cdef const int64_t[::1] index
    cdef Table table

    def __init__(self, hashes, index, int shift):
        self.hashes, self.index = hashes, index
        if not 0 < shift < 64 or self.index.shape[0] != (1 << <object>(64 - shift)) + 1:
            raise ValueError("the index does not fit the shift")
        self.table = Table(&self.hashes[0], &self.index[0], self.hashes.shape[0], shift)


cdef class Grams:
    """The runs of `n` words in a column of texts."""

    cdef const uint8_t[::1] data
    cdef const int32_t[::1] offsets
    cdef const uint32_t[::1] folds
    cdef const uint16_t[::1] classes
    cdef int64_t rows
    cdef Reader reader

    def __init__(self, data, offsets, int64_t n, folds, classes):
        self.data, self.offsets, self.folds, self.classes = data, offsets, folds, classes
        self.rows = self.offsets.shape[0] - 1
        check_texts(self.data, self.offsets)
        if not 1 <= n <= LONGEST_GRAM or not self.folds.shape[0] == self.classes.shape[0] == KNOWN:
            raise ValueError("n or a table is out of range")
        self.reader.data, self.reader.n = &self.data[0], n
        self.reader.folds, self.reader.classes = &self.folds[0], &self.classes[0]
        self.reader.leaving_factor = pow(<object>ODD, n - 1, 1 << 64)

    cdef inline Reader* start(self, int64_t row) noexcept nogil:
        self.reader.at, self.reader.end = self.offsets[row], self.offsets[row + 1]
        self.reader.begin = self.reader.at
        self.reader.seen = self.reader.held = 0
        return &self.reader

    def hashes(self):
        """Those of all the texts, and how many words each text has."""
        cdef uint64_t[::1] found = np.empty(self.offsets[self.rows] - self.offsets[0] + 1, np.uint64)
        cdef int64_t[::1] words = np.empty(self.rows, np.int64)
        cdef int64_t row, size, count = 0
        cdef Reader* reader
        with nogil:
            for row in range(self.rows):
                reader = self.start(row)
                while size := read_grams(reader):
                    memcpy(&found[count], reader.grams, size * sizeof(uint64_t))
                    count += size
                words[row] = reader.seen
        return np.asarray(found[:count]), np.asarray(words)

    def first_matches(self, known, short_texts=None, int64_t min_words=0):
        """Where each text's first match starts and ends in the data. Equal if it has none.

        `known` holds grams. `short_texts` holds the hashes of texts of `min_words` to n - 1 words,
        and the complement of that of the last `min_words` words of each. Both are a sorted array,
        an index of where each value of its top bits starts, and the shift that gives those bits.
        The first match is the one that ends first, and of those the longest.
        """
        cdef int32_t[::1] spans = np.repeat(self.offsets[:self.rows], 2)
        cdef HashSet grams = HashSet(*known), wholes = HashSet(*(short_texts or known))
        cdef bint has_short = short_texts is not None
        cdef int64_t row, size, number, seen, first_new
        cdef uint64_t leaving_factor
        cdef Span match
        cdef Reader* reader
        if has_short and not 1 <= min_words < self.reader.n:
            raise ValueError("min_words is out of range")
        leaving_factor = pow(<object>ODD, max(min_words - 1, 0), 1 << 64)
        with nogil:
            for row in range(self.rows):
                reader, seen = self.start(row), -1
                while reader.seen > seen:
                    seen = reader.seen
                    size = read_grams(reader)
                    match = Span(-1, reader.held)
                    for number in range(size):
                        if holds(&grams.table, reader.grams[number]):
                            match = Span(number, number + reader.n - 1)
                            break
                    if has_short:
                        first_new = reader.held - (reader.seen - seen)
                        match = earlier_short(reader, &wholes.table, min_words, leaving_factor, first_new, match)
                    if match.first >= 0:
                        spans[2 * row] = reader.words[match.first].start
                        spans[2 * row + 1] = reader.words[match.last].end
                        break
        return np.asarray(spans)

    def bands(self, int64_t bands, int64_t rows):
        """The numbers of the texts that have a gram, and two hashes of each band of their MinHash."""
        cdef int64_t count = bands * rows, row, size, band, at, found = 0
        cdef uint32_t[:, ::1] own = np.empty((3, count), np.uint32)
        cdef uint64_t[:, :, ::1] keys = np.empty((2, self.rows, bands), np.uint64)
        cdef int64_t[::1] numbers = np.empty(self.rows, np.int64)
        cdef uint64_t one, other
        cdef Reader* reader
        with nogil:
            for at in range(count):
                one = mixed((at + 1) * ODD)
                own[1, at], own[2, at] = <uint32_t>one | 1, <uint32_t>(one >> 32)
            for row in range(self.rows):
                reader = self.start(row)
                own[0, :] = 0xFFFFFFFFU
                while size := read_grams(reader):
                    lower_minima(&own[0, 0], &own[1, 0], &own[2, 0], count, reader.grams, size)
                if reader.seen < reader.n:
                    continue
                for band in range(bands):
                    one, other = mixed(2 * band + 1), mixed(2 * band + 2)
                    for at in range(band * rows, (band + 1) * rows):
                        one, other = mixed(one + own[0, at]), mixed(other ^ (own[0, at] * ODD))
                    keys[0, found, band], keys[1, found, band] = one, other
                numbers[found] = row
                found += 1
        return np.asarray(numbers[:found]), np.asarray(keys)[:, :found].reshape(2, -1)
