# cython: boundscheck=False, wraparound=False, initializedcheck=False, cdivision=True
"""Hashes of runs of words, without regard to case, accents or punctuation.

Which documents a job drops follows from these values: never change them.
"""

import numpy as np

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

cdef struct Reader:
    const uint8_t* data
    const uint32_t* folds
    const uint16_t* classes
    int64_t n
    uint64_t leaving_factor
    int64_t at
    int64_t end
    int64_t words
    int64_t word_end
    uint64_t gram
    uint64_t hashes[LONGEST_GRAM]
    int64_t starts[LONGEST_GRAM]


cdef inline bint next_word(Reader* reader, uint64_t* hash, int64_t* start) noexcept nogil:
    """A script without spaces is cut where two neighbours say so, which no edit elsewhere moves."""
    cdef uint64_t state = ODD
    cdef uint32_t point, folded, previous = 0
    cdef uint16_t script = 0, own
    cdef int64_t at = reader.at, before
    while at < reader.end:
        before = at
        point = in_tables(next_character(reader.data, &at, reader.end))
        folded = reader.folds[point]
        if folded <= SEPARATOR:
            if previous and folded == SEPARATOR:
                break
            continue
        own = reader.classes[point] & (DENSE | UNSPACED) if point > 127 else 0
        if not previous:
            start[0], script = before, own
        elif own != script or (own and not mixed(previous * ODD + folded) & (1 if own & DENSE else 3)):
            at = before
            break
        state, previous, reader.word_end = with_character(state, folded), folded, at
    reader.at, hash[0] = at, mixed(state)
    return previous != 0


cdef inline bint next_gram(Reader* reader, uint64_t* gram) noexcept nogil:
    cdef uint64_t hash
    cdef int64_t start = 0
    while next_word(reader, &hash, &start):
        if reader.words >= reader.n:
            reader.gram -= reader.hashes[(reader.words - reader.n) & (LONGEST_GRAM - 1)] * reader.leaving_factor
        reader.gram = reader.gram * ODD + hash
        reader.hashes[reader.words & (LONGEST_GRAM - 1)] = hash
        reader.starts[reader.words & (LONGEST_GRAM - 1)] = start
        reader.words += 1
        if reader.words >= reader.n:
            gram[0] = mixed(reader.gram)
            return True
    return False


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
        self.reader.words = self.reader.gram = 0
        return &self.reader

    def hashes(self):
        """Those of all the texts, and how many words each text has."""
        cdef uint64_t[::1] found = np.empty(self.offsets[self.rows] - self.offsets[0] + 1, np.uint64)
        cdef int64_t[::1] words = np.empty(self.rows, np.int64)
        cdef int64_t row, count = 0
        cdef Reader* reader
        with nogil:
            for row in range(self.rows):
                reader = self.start(row)
                while next_gram(reader, &found[count]):
                    count += 1
                words[row] = reader.words
        return np.asarray(found[:count]), np.asarray(words)

    def first_matches(self, const uint64_t[::1] known, const int64_t[::1] index, int shift):
        """Where each text's first known gram starts and ends in the data. Equal if it has none.

        `known` is sorted, and `index` says where each value of its hashes' top bits starts in it.
        """
        cdef int32_t[::1] spans = np.repeat(self.offsets[:self.rows], 2)
        cdef int64_t row, at
        cdef uint64_t gram
        cdef Reader* reader
        if not 0 < shift < 64 or index.shape[0] != (1 << <object>(64 - shift)) + 1:
            raise ValueError("the index does not fit the shift")
        with nogil:
            for row in range(self.rows):
                reader = self.start(row)
                while spans[2 * row] == spans[2 * row + 1] and next_gram(reader, &gram):
                    for at in range(index[gram >> shift], min(index[(gram >> shift) + 1], known.shape[0])):
                        if known[at] == gram:
                            spans[2 * row] = <int32_t>reader.starts[(reader.words - reader.n) & (LONGEST_GRAM - 1)]
                            spans[2 * row + 1] = <int32_t>reader.word_end
        return np.asarray(spans)

    def bands(self, int64_t bands, int64_t rows):
        """The numbers of the texts that have a gram, and two hashes of each band of their MinHash."""
        cdef int64_t count = bands * rows, row, size, band, at, found = 0
        cdef uint32_t[:, ::1] own = np.empty((3, count), np.uint32)
        cdef uint64_t[:, :, ::1] keys = np.empty((2, self.rows, bands), np.uint64)
        cdef int64_t[::1] numbers = np.empty(self.rows, np.int64)
        cdef uint64_t block[BLOCK]
        cdef uint64_t one, other
        cdef Reader* reader
        with nogil:
            for at in range(count):
                one = mixed((at + 1) * ODD)
                own[1, at], own[2, at] = <uint32_t>one | 1, <uint32_t>(one >> 32)
            for row in range(self.rows):
                reader, size = self.start(row), BLOCK
                own[0, :] = 0xFFFFFFFFU
                while size == BLOCK:
                    size = 0
                    while size < BLOCK and next_gram(reader, &block[size]):
                        size += 1
                    lower_minima(&own[0, 0], &own[1, 0], &own[2, 0], count, block, size)
                if reader.words < reader.n:
                    continue
                for band in range(bands):
                    one, other = mixed(2 * band + 1), mixed(2 * band + 2)
                    for at in range(band * rows, (band + 1) * rows):
                        one, other = mixed(one + own[0, at]), mixed(other ^ (own[0, at] * ODD))
                    keys[0, found, band], keys[1, found, band] = one, other
                numbers[found] = row
                found += 1
        return np.asarray(numbers[:found]), np.asarray(keys)[:, :found].reshape(2, -1)
