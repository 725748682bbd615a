# cython: boundscheck=False, wraparound=False, initializedcheck=False, cdivision=True
"""Estimates from a page's tags what tree a parser would build, without building it."""

import numpy as np

from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memchr

cdef enum:
    # It has no content.
    VOID = 1
    # Its content is no markup.
    RAW = 2
    # The end of an inline element does not reach through it.
    BLOCK = 4
    # A like start tag ends it.
    UNCLOSED = 8
    # If something else ends it, the parser opens it again.
    FORMATTING = 16
    # No end reaches through it but a table's.
    SCOPE = 32
    TABLE = 64
    # Inside it, `/>` ends an element.
    FOREIGN = 128
    # Something else has ended it, so each later block gets a copy.
    REOPENED = 256
    # Any heading's end tag ends it.
    HEADS = 512
    SLOTS = 1024

cdef struct Open:
    uint64_t name
    uint64_t tag
    int kind

cdef uint64_t NAMES[SLOTS]
cdef int KINDS[SLOTS]


cdef inline uint64_t extended(uint64_t bits, uint8_t byte) noexcept nogil:
    return (bits + (byte | 32)) * 0x9E3779B97F4A7C15ULL


cdef inline int slot_of(uint64_t name) noexcept nogil:
    cdef int slot = name >> 54
    while NAMES[slot] and NAMES[slot] != name:
        slot = (slot + 1) % SLOTS
    return slot


cdef uint64_t declare(bytes names, int kind):
    cdef uint64_t name = 0
    for word in names.split():
        name = 0
        for byte in word:
            name = extended(name, byte)
        NAMES[slot_of(name)] = name
        KINDS[slot_of(name)] |= kind
    return name


declare(b"area base basefont br col embed frame hr img input link meta param source track wbr", VOID)
declare(b"html head body form", VOID)
declare(b"iframe noembed noframes script style textarea title xmp", RAW)
declare(b"b big code em font i nobr s small strike strong tt u", FORMATTING)
declare(b"address article aside blockquote center details dir div dl fieldset figure footer", BLOCK)
declare(b"button header main menu nav ol pre section select ul", BLOCK)
declare(b"li", BLOCK | UNCLOSED)
declare(b"a nobr", UNCLOSED)
declare(b"applet marquee object template", BLOCK | SCOPE)
declare(b"caption colgroup tbody td tfoot th thead tr", BLOCK | SCOPE | TABLE | UNCLOSED)
declare(b"math svg", FOREIGN)
cdef uint64_t TABLE_ITSELF = declare(b"table", BLOCK | SCOPE | TABLE)
cdef uint64_t OPTION = declare(b"option", UNCLOSED)
cdef uint64_t HEADING = declare(b"h1", BLOCK | HEADS)
declare(b"h2 h3 h4 h5 h6", BLOCK | HEADS)
cdef uint64_t TERM = declare(b"dt", BLOCK | UNCLOSED), DEFINITION = declare(b"dd", BLOCK | UNCLOSED)
cdef Open PARAGRAPH = Open(declare(b"p", BLOCK), 0, BLOCK)
cdef uint64_t DIV = declare(b"div", BLOCK)


cdef inline int64_t find(const uint8_t* data, int64_t at, int64_t end, int byte) noexcept nogil:
    cdef const uint8_t* found = <const uint8_t*>memchr(data + at, byte, end - at) if at < end else NULL
    return found - data if found else end


cdef inline int64_t read_name(const uint8_t* data, int64_t at, int64_t end, uint64_t* name) noexcept nogil:
    name[0] = 0
    while at < end and data[at] > 32 and data[at] != 47 and data[at] != 62:
        name[0] = extended(name[0], data[at])
        at += 1
    return at


cdef int64_t after_raw(const uint8_t* data, int64_t at, int64_t end, uint64_t name) noexcept nogil:
    cdef uint64_t other = 0
    while other != name and at < end:
        at = find(data, at, end, 60) + 1
        if at < end and data[at] == 47:
            read_name(data, at + 1, min(end, at + 12), &other)
    return at


cdef bint in_table(const Open* stack, int64_t depth) noexcept nogil:
    while depth and stack[depth - 1].name != TABLE_ITSELF:
        depth -= 1
    return depth > 0


cdef int64_t closing(const Open* stack, int64_t depth, Open own, bint by_start) noexcept nogil:
    """The place of the element that this tag ends, or -1."""
    cdef int stops = 0 if own.kind & TABLE else SCOPE if own.kind & BLOCK else BLOCK
    cdef int64_t place
    if by_start and own.name == OPTION:
        return depth - 1 if depth and stack[depth - 1].name == OPTION else -1
    if own.kind & FORMATTING or (own.kind & UNCLOSED and not own.kind & BLOCK):
        stops = SCOPE
    for place in range(depth - 1, -1, -1):
        if stack[place].name == own.name:
            return place
        if stack[place].kind & stops or stack[place].name == TABLE_ITSELF:
            break
        # A list within an item has items of its own.
        if by_start and own.kind & BLOCK and not own.kind & TABLE and stack[place].name != DIV:
            if stack[place].kind & BLOCK:
                break
    return -1


cdef int64_t close(Open* stack, int64_t depth, int64_t place, int64_t* elements) noexcept nogil:
    """The new depth. Of what was open inside, some stays open."""
    if place < 0:
        return depth
    cdef int ended = stack[place].kind
    cdef int64_t kept = place, inner, other
    cdef bint stays
    for inner in range(place + 1, place + 1 if ended & SCOPE else depth):
        stays = stack[inner].kind & BLOCK and not ended & BLOCK
        if stack[inner].kind & FORMATTING:
            # The parser forgets all but a few that are exactly alike.
            other = kept - 1
            while other >= 0 and not (stack[other].tag == stack[inner].tag and stack[other].kind & REOPENED):
                other -= 1
            stays = other < 0
        if stays:
            stack[kept] = stack[inner]
            stack[kept].kind |= REOPENED * (stack[kept].kind & FORMATTING != 0)
            kept += 1
    for inner in range(kept):
        elements[0] += stack[inner].kind & REOPENED != 0
    return kept


def measure(const uint8_t[::1] page, int64_t most_depth, int64_t most_elements):
    """Its depth, its elements, one tag's most attributes, and its options. It stops at a limit."""
    cdef uint64_t[:, ::1] room = np.empty((most_depth + 1, 3), np.uint64)
    cdef Open* stack = <Open*>&room[0, 0]
    cdef const uint8_t* data = &page[0] if page.shape[0] else NULL
    cdef int64_t end = page.shape[0], at = 0, depth = 0, start, place, attributes
    cdef int64_t deepest = 0, elements = 0, widest = 0, options = 0
    cdef bint is_end, has_content
    cdef Open own
    with nogil:
        while deepest <= most_depth and elements <= most_elements:
            at = find(data, at, end, 60) + 1
            if at + 2 >= end:
                break
            if data[at] == 33 and data[at + 1] == 45 and data[at + 2] == 45:
                at = find(data, at, end, 62)
                while at < end and not (data[at - 1] == 45 and data[at - 2] == 45):
                    at = find(data, at + 1, end, 62)
                continue
            is_end = data[at] == 47
            if not 97 <= data[at + is_end] | 32 <= 122:
                continue
            start = at = read_name(data, at + is_end, end, &own.name)
            own.kind, own.tag, attributes = KINDS[slot_of(own.name)], own.name, 0
            if own.kind & HEADS:
                own.name = HEADING
            elif own.name == DEFINITION:
                own.name = TERM
            while at < end and data[at] != 62:
                attributes += data[at] > 32 and (data[at - 1] <= 32 or data[at - 1] == 34)
                if data[at - 1] == 61 and (data[at] == 34 or data[at] == 39):
                    at = find(data, at + 1, end, data[at])
                at += 1
            if at >= end:
                break
            widest, elements = max(widest, attributes), elements + (not is_end)
            if own.kind & FOREIGN or (depth and stack[depth - 1].kind & FOREIGN):
                if data[at - 1] == 47 and not own.kind & (BLOCK | FORMATTING):
                    continue
                if not own.kind & (BLOCK | FORMATTING | VOID | RAW) or own.kind & TABLE:
                    own.kind = FOREIGN
            if own.kind & RAW and not is_end:
                at = after_raw(data, at, end, own.name)
            if own.kind & (VOID | RAW):
                continue
            if own.kind & TABLE and own.name != TABLE_ITSELF and not in_table(stack, depth):
                continue
            if own.kind & BLOCK and not is_end:
                depth = close(stack, depth, closing(stack, depth, PARAGRAPH, False), &elements)
            if is_end or own.kind & UNCLOSED:
                depth = close(stack, depth, closing(stack, depth, own, not is_end), &elements)
            has_content = at + 1 < end and data[at + 1] != 60 if is_end else not own.kind & BLOCK
            # What is opened again outside a block stays open.
            place = depth - 1
            while has_content and place >= 0 and stack[place].kind & REOPENED:
                stack[place].kind = FORMATTING
                place -= 1
            if is_end:
                continue
            if own.kind & FORMATTING:
                for place in range(start, at):
                    own.tag = extended(own.tag, data[place])
            options += own.name == OPTION
            stack[depth] = own
            depth += 1
            deepest = max(deepest, depth)
    return deepest, elements, widest, options
