/* Runs of plain text and of digits in JSON. Both read up to 16 bytes past what they take. */
#ifndef RECORDMILL_RUNS_H
#define RECORDMILL_RUNS_H

#include <stdint.h>
#include <string.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

/* How many of 16 bytes come before a quote, a backslash, a control character or non-ASCII. */
static inline int plain_run(const uint8_t *at) {
#ifdef __SSE2__
    __m128i bytes = _mm_loadu_si128((const __m128i *)at);
    __m128i marks = _mm_or_si128(_mm_cmpeq_epi8(bytes, _mm_set1_epi8('"')),
                                 _mm_cmpeq_epi8(bytes, _mm_set1_epi8('\\')));
    marks = _mm_or_si128(marks, _mm_cmplt_epi8(bytes, _mm_set1_epi8(' ')));
    return __builtin_ctz(_mm_movemask_epi8(marks) | 1 << 16);
#else
    const uint64_t ones = 0x0101010101010101ull;
    for (int half = 0; half < 16; half += 8) {
        uint64_t word;
        memcpy(&word, at + half, 8);
        /* A borrow can only mark a byte that follows a true mark. */
        uint64_t marks = ((word ^ ones * '"') - ones) | ((word ^ ones * '\\') - ones);
        marks = (marks | (word - ones * ' ') | word) & ones << 7;
        if (marks) return half + __builtin_ctzll(marks) / 8;
    }
    return 16;
#endif
}

/* Reads up to 8 digits with no branch on how many, and returns their number. */
static inline int digit_run(const uint8_t *at, uint64_t *value) {
    uint64_t digits;
    memcpy(&digits, at, 8);
    digits ^= 0x3030303030303030ull;
    uint64_t others = ((digits + 0x7676767676767676ull) | digits) & 0x8080808080808080ull;
    int size = others ? __builtin_ctzll(others) / 8 : 8;
    /* Two shifts, since one of 64 bits is undefined. */
    digits = digits << (32 - 4 * size) << (32 - 4 * size);
    digits = (digits * 10 + (digits >> 8)) & 0x00ff00ff00ff00ffull;
    digits = (digits * 100 + (digits >> 16)) & 0x0000ffff0000ffffull;
    *value = (digits * 10000 + (digits >> 32)) & 0xffffffffull;
    return size;
}

/* The size of the character that starts at a byte above 127, or 0 if it is not UTF-8. */
static inline int character_size(const uint8_t *at) {
    uint8_t lead = at[0];
    if (lead < 0xc2 || lead > 0xf4) return 0;
    if (at[1] < (lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80)) return 0;
    if (at[1] > (lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf)) return 0;
    if (lead < 0xe0) return 2;
    if ((at[2] & 0xc0) != 0x80) return 0;
    return lead < 0xf0 ? 3 : (at[3] & 0xc0) == 0x80 ? 4 : 0;
}

#endif
