/* Finding the bytes that end or quote a cell, 16 at a time. */
#ifndef RECORDMILL_MARKS_H
#define RECORDMILL_MARKS_H

#include <stdint.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

/* A bit for each of 16 bytes that is one of three. */
static inline uint32_t marks_in(const uint8_t *at, uint8_t one, uint8_t two, uint8_t three) {
#ifdef __SSE2__
    __m128i bytes = _mm_loadu_si128((const __m128i *)at);
    __m128i found = _mm_or_si128(_mm_cmpeq_epi8(bytes, _mm_set1_epi8(one)),
                                 _mm_cmpeq_epi8(bytes, _mm_set1_epi8(two)));
    return _mm_movemask_epi8(_mm_or_si128(found, _mm_cmpeq_epi8(bytes, _mm_set1_epi8(three))));
#else
    uint32_t bits = 0;
    for (int i = 0; i < 16; i++) bits |= (uint32_t)(at[i] == one || at[i] == two || at[i] == three) << i;
    return bits;
#endif
}

/* The place of the first from `at` on, or else `size`. Cells are too short to repay memchr. */
static inline int64_t next_mark(const uint8_t *data, int64_t at, int64_t size, uint8_t one,
                                uint8_t two, uint8_t three) {
    for (; at + 16 <= size; at += 16) {
        uint32_t bits = marks_in(data + at, one, two, three);
        if (bits) return at + __builtin_ctz(bits);
    }
    while (at < size && data[at] != one && data[at] != two && data[at] != three) at++;
    return at;
}

#endif
