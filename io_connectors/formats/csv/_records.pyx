# cython: boundscheck=False, wraparound=False, cdivision=True
"""Finds where CSV records end and checks their shape, so that the parser sees only sound ones.

Arrow's parser forgives stray quotes, which merges rows, and it does not know line numbers.
"""

from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memchr, memcmp, memcpy

import numpy as np

cdef extern from "marks.h":
    int64_t next_mark(
        const uint8_t* data, int64_t at, int64_t size, uint8_t one, uint8_t two, uint8_t three
    ) nogil

cdef enum:
    LF = 10
    CR = 13
    QUOTE = 34
    SPACE = 32
    TAB = 9

cpdef enum Fault:
    NONE = 0
    WRONG_WIDTH = 1
    STRAY_QUOTE = 2
    OPEN_QUOTE = 3
    LONG_CELL = 4
    LONG_LINE = 5
    # The record is kept, but each of its lines would also pass for a whole row.
    MAYBE_MERGED = 6
    UNFINISHED = 7
    HOLDS_CELL_END = 8

cdef struct Rules:
    const uint8_t* separator
    int64_t separator_size
    # What is written for it: itself, if it is one byte.
    uint8_t cell_end
    bint quoting
    bint skip_space
    bint final
    int64_t width
    int64_t spare
    int64_t max_cell

cdef struct Record:
    int64_t end  # Of the content, before the line end.
    int64_t cells
    int64_t written
    int64_t breaks  # Line breaks inside quotes.


cdef inline int64_t find(const uint8_t* data, int64_t at, int64_t size, int byte) noexcept nogil:
    cdef const uint8_t* found = <const uint8_t*>memchr(data + at, byte, size - at)
    return size if found == NULL else found - data


cdef inline int64_t count(const uint8_t* data, int64_t size, uint8_t byte) noexcept nogil:
    # A one-byte sum lets the compiler use whole vector registers.
    cdef int64_t total = 0, step, i
    cdef uint8_t part
    while size > 0:
        step = min(size, 240)
        part = 0
        for i in range(step):
            part += data[i] == byte
        total += part
        data += step
        size -= step
    return total


cdef int64_t count_breaks(const uint8_t* data, int64_t size) noexcept nogil:
    cdef int64_t total = count(data, size, LF), at = find(data, 0, size, CR)
    while at < size:
        total += at + 1 == size or data[at + 1] != LF
        at = find(data, at + 1, size, CR)
    return total


cdef inline bint is_blank(const uint8_t* data, int64_t size, uint8_t delimiter) noexcept nogil:
    cdef int64_t i
    for i in range(size):
        if data[i] != delimiter and data[i] != SPACE and data[i] != TAB:
            return False
    return True


cdef inline bint is_separator(
    const uint8_t* data, int64_t at, int64_t size, const Rules* rules
) noexcept nogil:
    if at >= size or data[at] != rules.separator[0]:
        return False
    return rules.separator_size == 1 or (
        at + rules.separator_size <= size
        and not memcmp(data + at, rules.separator, rules.separator_size)
    )


cdef int64_t count_separators(
    const uint8_t* data, int64_t size, const Rules* rules, bint* only_those
) noexcept nogil:
    """Of any length. `only_those` tells whether there is nothing else but white space."""
    cdef int64_t at = 0, total = 0
    only_those[0] = True
    while at < size:
        if is_separator(data, at, size, rules):
            at, total = at + rules.separator_size, total + 1
        else:
            only_those[0] &= data[at] == SPACE or data[at] == TAB
            at += 1
    return total


cdef inline bint holds_no_value(const uint8_t* data, int64_t size, Rules* rules) noexcept nogil:
    cdef bint blank = False
    if rules.separator_size == 1:
        return is_blank(data, size, rules.cell_end)
    if not size or data[0] == SPACE or data[0] == TAB or data[0] == rules.separator[0]:
        count_separators(data, size, rules, &blank)
    return blank


cdef bint lines_look_whole(const uint8_t* data, int64_t size, Rules* rules) noexcept nogil:
    cdef int64_t at = 0, end
    cdef bint blank
    while at < size:
        end = at
        while end < size and data[end] != LF and data[end] != CR:
            end += 1
        if end > at and count_separators(data + at, end - at, rules, &blank) + 1 != rules.width:
            return False
        at = end + 1
    return True


cdef inline int64_t needless_quote_end(
    const uint8_t* data, int64_t opening, int64_t size, uint8_t delimiter
) noexcept nogil:
    """Where a short cell's quotes close, if it means the same without them. Otherwise 0."""
    cdef int64_t at = opening + 1, limit = min(size - 1, opening + 64)
    while at < limit and data[at] != QUOTE and data[at] != delimiter and data[at] > CR:
        at += 1
    if at >= limit or at == opening + 1 or data[at] != QUOTE:
        return 0
    return at if data[at + 1] == delimiter or data[at + 1] == LF or data[at + 1] == CR else 0


cdef inline bint ends_cell(
    const uint8_t* data, int64_t at, int64_t size, const Rules* rules
) noexcept nogil:
    return data[at] == LF or data[at] == CR or is_separator(data, at, size, rules)


cdef Fault copy_cells(
    const uint8_t* data, int64_t at, int64_t size, Rules* rules, uint8_t* out, Record* record
) noexcept nogil:
    """Copies one record cell by cell, less padding, needless quotes and spare cells."""
    cdef int64_t first, last
    cdef bint quoted, cut_short
    cdef uint8_t delimiter = rules.separator[0]
    cdef bint one_byte = rules.separator_size == 1
    cdef Fault fault = NONE
    record.cells = record.written = record.breaks = 0
    while True:
        if rules.skip_space:
            while at < size and data[at] == SPACE:
                at += 1
        first = at
        quoted = rules.quoting and at < size and data[at] == QUOTE
        last = needless_quote_end(data, at, size, delimiter) if quoted and one_byte else 0
        if last:
            first, at = at + 1, last + 1
        elif quoted:
            while True:
                at = next_mark(data, at + 1, size, QUOTE, QUOTE, QUOTE)
                if at == size:
                    return OPEN_QUOTE if rules.final else UNFINISHED
                at += 1
                if at == size or data[at] != QUOTE:
                    break
            last = at
            if next_mark(data, first, min(last + 16, size), LF, CR, CR) < last:
                record.breaks += count_breaks(data + first, last - first)
            while at < size and data[at] == SPACE and not is_separator(data, at, size, rules):
                at += 1
            if at < size and not ends_cell(data, at, size, rules):
                cut_short = not rules.final and size - at < rules.separator_size
                return UNFINISHED if cut_short else STRAY_QUOTE
        else:
            at = next_mark(data, at, size, delimiter, LF, CR)
            while at < size and not ends_cell(data, at, size, rules):
                at = next_mark(data, at + 1, size, delimiter, LF, CR)
            last = at
            if not one_byte and find(data, first, last, rules.cell_end) < last:
                fault = HOLDS_CELL_END
        if last - first > rules.max_cell:
            fault = LONG_CELL
        if record.cells < rules.width:
            if record.cells:
                out[record.written] = rules.cell_end
                record.written += 1
            # The output is longer than the input, and never ahead of it.
            if last - first <= 32 <= size - first:
                memcpy(out + record.written, data + first, 32)
            else:
                memcpy(out + record.written, data + first, last - first)
            record.written += last - first
        elif not is_blank(data + first, last - first, QUOTE):
            fault = WRONG_WIDTH
        record.cells += 1
        if not is_separator(data, at, size, rules):
            break
        at += rules.separator_size
    record.end = at
    if record.cells < rules.width or record.cells > rules.width + rules.spare:
        return WRONG_WIDTH
    return fault


def scan(
    const uint8_t[::1] block,
    uint8_t[::1] output,
    *,
    int64_t stop,
    bint final,
    bytes separator,
    uint8_t cell_end,
    bint quoting,
    bint skip_space,
    bint keep_blank,
    int64_t width,
    int64_t spare,
    int64_t max_line,
    int64_t max_cell,
):
    cdef int64_t size = block.shape[0]
    if output.shape[0] <= size or width < 1 or not separator:
        raise ValueError("the output must be longer than the block, and the width positive")
    # A sound record holds a byte for each cell but the last, and one to end it.
    rows_array = np.empty((size // width + 2, 2), np.int64)
    cdef int64_t[:, ::1] rows = rows_array
    cdef Rules rules = Rules(
        separator, len(separator), cell_end, quoting, skip_space, final, width, spare, max_cell
    )
    cdef uint8_t delimiter = rules.separator[0]
    cdef const uint8_t* data = &block[0] if size else <const uint8_t*>b""
    cdef uint8_t* out = &output[0]
    cdef int64_t at = 0, written = 0, kept = 0, line = 0, emptied = 0, line_end, after, i
    cdef int64_t next_lf = -1, next_cr = -1, next_quote = -1 if quoting else size
    cdef uint8_t bits = 0
    cdef Record record
    cdef Fault fault
    faults = []
    with nogil:
        while at < size and at < stop:
            if next_lf < at:
                next_lf = find(data, at, size, LF)
            if next_cr < at:
                next_cr = find(data, at, size, CR)
            if next_quote < at:
                next_quote = find(data, at, size, QUOTE)
            line_end = min(next_lf, next_cr)
            record = Record(line_end, 0, line_end - at, 0)
            fault = NONE
            if line_end - at > max_line:
                fault = LONG_LINE
            elif not keep_blank and holds_no_value(data + at, line_end - at, &rules):
                record.written = -1
            elif (
                next_quote >= line_end
                and not skip_space
                and rules.separator_size == 1
                and line_end - at <= max_cell
                and count(data + at, line_end - at, delimiter) + 1 == width
            ):
                memcpy(out + written, data + at, line_end - at)
            else:
                fault = copy_cells(data, at, size, &rules, out + written, &record)
                if fault == UNFINISHED:
                    if size - at <= max_line:
                        break
                    fault = OPEN_QUOTE
                if record.end - at > max_line:
                    fault = OPEN_QUOTE
                if fault == STRAY_QUOTE or fault == OPEN_QUOTE:
                    # Only the line with the quote is bad. Those that it swallowed are rows.
                    record.end, record.breaks = line_end, 0
                elif fault == NONE and record.breaks and width > 1:
                    if lines_look_whole(data + at, record.end - at, &rules):
                        fault = MAYBE_MERGED

            after = min(record.end + 1, size)
            if not final and fault != LONG_LINE:
                if record.end == size or (after == size and data[record.end] == CR):
                    break
            if after < size and data[record.end] == CR and data[after] == LF:
                after += 1
            if fault != NONE:
                with gil:
                    faults.append((fault, line, at, record.end, record.cells))
                if fault == LONG_LINE:
                    break
            if record.written < 0:
                emptied += width == 1 or find(data, at, line_end, delimiter) < line_end
            elif fault == NONE or fault == MAYBE_MERGED:
                rows[kept, 0], rows[kept, 1] = line, written
                written += record.written + 1
                out[written - 1] = LF
                kept += 1
            line += 1 + record.breaks
            at = after
        rows[kept, 0], rows[kept, 1] = line, written
        for i in range(written):
            bits |= out[i]
    return at, rows_array[: kept + 1], faults, emptied, bits < 128
