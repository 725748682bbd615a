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
    int64_t at
    int64_t end
    int64_t seen
    int64_t held
    # The last n - 1 words of the block before come first. Gram i starts with word i.
    Word words[LONGEST_GRAM + BLOCK]
    uint64_t grams[BLOCK]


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
            if state and folded > SEPARATOR and (
                own != script or (own and not mixed(previous * ODD + folded) & (1 if own & DENSE else 3))
            ):
                folded, at = SEPARATOR, before
            if folded != IGNORED:
                script, previous = own if folded > SEPARATOR else 0, folded
        if folded == IGNORED:
            continue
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

    def first_matches(self, const uint64_t[::1] known, const int64_t[::1] index, int shift):
        """Where each text's first known gram starts and ends in the data. Equal if it has none.

        `known` is sorted, and `index` says where each value of its hashes' top bits starts in it.
        """
        cdef int32_t[::1] spans = np.repeat(self.offsets[:self.rows], 2)
        cdef int64_t row, at, size, number
        cdef uint64_t gram
        cdef Reader* reader
        if not 0 < shift < 64 or index.shape[0] != (1 << <object>(64 - shift)) + 1:
            raise ValueError("the index does not fit the shift")
        with nogil:
            for row in range(self.rows):
                reader = self.start(row)
                while spans[2 * row] == spans[2 * row + 1] and (size := read_grams(reader)):
                    for number in range(size - 1, -1, -1):
                        gram = reader.grams[number]
                        for at in range(index[gram >> shift], min(index[(gram >> shift) + 1], known.shape[0])):
                            if known[at] == gram:
                                spans[2 * row] = reader.words[number].start
                                spans[2 * row + 1] = reader.words[number + reader.n - 1].end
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
