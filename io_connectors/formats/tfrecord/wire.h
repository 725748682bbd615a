/* Unaligned words and protobuf varints: the bit tricks behind the kernels. */
#ifndef RECORDMILL_WIRE_H
#define RECORDMILL_WIRE_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "recordmill's kernels need a little-endian CPU"
#endif

#define HIGH_BITS 0x8080808080808080ull

static inline uint64_t load64(const uint8_t *p) { uint64_t v; memcpy(&v, p, 8); return v; }
static inline uint32_t load32(const uint8_t *p) { uint32_t v; memcpy(&v, p, 4); return v; }
static inline void store64(uint8_t *p, uint64_t v) { memcpy(p, &v, 8); }
static inline void store32(uint8_t *p, uint32_t v) { memcpy(p, &v, 4); }

static inline int64_t varint_size(uint64_t v) {
    return ((63 ^ __builtin_clzll(v | 1)) * 9 + 73) >> 6;
}

/* Returns the varint's end, and may scribble on up to 7 bytes after it. Has no branch on the
   size of everyday values, which a CPU cannot predict. */
static inline uint8_t *put_varint(uint8_t *p, uint64_t v) {
    int64_t size = varint_size(v);
    uint64_t x = (v & 0x0fffffffull) | ((v & 0x00fffffff0000000ull) << 4);
    x = (x & 0x00003fff00003fffull) | ((x & 0x0fffc0000fffc000ull) << 2);
    x += x & 0x3f803f803f803f80ull;
    if (__builtin_expect(size > 8, 0)) {
        store64(p, x | HIGH_BITS);
        p[8] = (uint8_t)(v >> 56);
        p[9] = 1;
    } else {
        store64(p, x | (0x0080808080808080ull >> (64 - 8 * size)));
    }
    return p + size;
}

/* Returns the varint's end, or NULL if it passes `end` or is longer than ten bytes. */
static inline const uint8_t *get_varint(const uint8_t *p, const uint8_t *end, uint64_t *out) {
    uint64_t v = 0;
    for (int shift = 0; shift < 70 && p < end; shift += 7) {
        uint64_t byte = *p++;
        v |= (byte & 127) << shift;
        if (byte < 128) {
            *out = v;
            return p;
        }
    }
    return NULL;
}

/* The value of the varint in the first `size` (1 to 8) bytes of a word. */
static inline uint64_t varint_in_word(uint64_t word, int64_t size) {
    uint64_t x = word & (0x7f7f7f7f7f7f7f7full >> (64 - 8 * size));
    x = (x & 0x007f007f007f007full) | ((x & 0x7f007f007f007f00ull) >> 1);
    x = (x & 0x00003fff00003fffull) | ((x & 0x3fff00003fff0000ull) >> 2);
    return (x & 0x0fffffffull) | ((x >> 32) << 28);
}

/* Decodes the packed varints in [p, end) and returns their count, or -1 if they are malformed.
   `out` has room for one value per byte. Memory is readable up to `limit`, at or after `end`. */
static inline int64_t get_varints(const uint8_t *p, const uint8_t *end, const uint8_t *limit,
                                  int64_t *out) {
    int64_t *first = out;
    uint64_t v;
    /* Finding every end in 64 bytes first lets the CPU decode several values at once. */
    while (end - p >= 8 && limit - p >= 72) {
        int64_t span = end - p < 64 ? end - p : 64, start = 0;
        uint64_t whole = ~0ull >> (64 - span), ends = 0;
        for (int i = 0; i < 8; i++)
            ends |= ((~load64(p + 8 * i) & HIGH_BITS) * 0x0002040810204081ull >> 56) << 8 * i;
        ends &= whole;
        if (!ends) return -1;
        /* After the last value of several bytes come masks or padding, of one byte each. */
        uint64_t several = ends ^ whole;
        int64_t singles = several ? 65 - __builtin_clzll(several) : 0;
        if (singles < 64) ends &= (1ull << singles) - 1;
        for (; ends; ends &= ends - 1) {
            int64_t stop = __builtin_ctzll(ends) + 1;
            if (__builtin_expect(stop - start <= 3, 1)) {
                uint32_t x = load32(p + start) & (0x7f7f7fu >> (24 - 8 * (stop - start)));
                v = (x & 0x7f) | (x >> 1 & 0x3f80) | (x >> 2 & 0x1fc000);
            } else if (stop - start <= 8) {
                v = varint_in_word(load64(p + start), stop - start);
            } else if (!get_varint(p + start, end, &v)) {
                return -1;
            }
            *out++ = (int64_t)v;
            start = stop;
        }
        if (start == singles)
            for (; start < span; start++) *out++ = p[start];
        p += start;
    }
    while (p < end) {
        if (!(p = get_varint(p, end, &v))) return -1;
        *out++ = (int64_t)v;
    }
    return out - first;
}

/* Whether [p, end) is UTF-8, with no overlong form, surrogate or code point past U+10FFFF. */
static inline int is_utf8(const uint8_t *p, const uint8_t *end) {
    while (p < end) {
        if (end - p >= 8 && !(load64(p) & HIGH_BITS)) {
            p += 8;
            continue;
        }
        uint8_t lead = *p++;
        if (lead < 0x80) continue;
        int more = lead >= 0xf0 ? 3 : lead >= 0xe0 ? 2 : 1;
        if (lead < 0xc2 || lead > 0xf4 || end - p < more) return 0;
        if (*p < (lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80)) return 0;
        if (*p > (lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf)) return 0;
        while (more--)
            if ((*p++ & 0xc0) != 0x80) return 0;
    }
    return 1;
}

#endif
