/* Parquet's mix of runs and bit-packed groups, for levels and dictionary codes. */
#ifndef RECORDMILL_HYBRID_H
#define RECORDMILL_HYBRID_H

#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))

/* Both take numbers of `size` bytes, 1 or 4. The compiler makes a version for each. */
INLINE uint64_t number_at(const void *numbers, int size, int64_t i) {
    return size == 1 ? ((const uint8_t *)numbers)[i] : ((const uint32_t *)numbers)[i];
}

/* Packs 8 numbers into `width` bytes, and may scribble on 32. */
INLINE void pack_group(const void *numbers, int size, int64_t at, int width, uint8_t *out) {
    uint64_t pairs[4];
    for (int i = 0; i < 4; i++)
        pairs[i] = number_at(numbers, size, at + 2 * i) |
                   number_at(numbers, size, at + 2 * i + 1) << width;
    if (width <= 8) {
        uint64_t all = pairs[0] | pairs[1] << 2 * width;
        all |= (pairs[2] | pairs[3] << 2 * width) << 4 * width;
        memcpy(out, &all, 8);
        return;
    }
    /* Four numbers take whole bytes, or half a byte more, which the next four start with. */
    unsigned __int128 low = pairs[0] | (unsigned __int128)pairs[1] << 2 * width;
    unsigned __int128 high = pairs[2] | (unsigned __int128)pairs[3] << 2 * width;
    if (width & 1) high = high << 4 | low >> (4 * width - 4);
    memcpy(out, &low, 16);
    memcpy(out + width / 2, &high, 16);
}

/* `width` is from 1 to 24. `out` has room for `width + 1` bytes for each 8 numbers, and 64 more. */
INLINE int64_t put_hybrid(const void *numbers, int size, int64_t count, int width, uint8_t *out) {
    uint8_t *start = out, *header = NULL;
    const uint8_t *bytes = numbers;
    /* A shorter run would take more room than it spares. */
    int64_t at = 0, shortest = width < 4 ? 32 : 8;
    while (at < count) {
        int64_t span = count - at < shortest ? count - at : shortest;
        const uint8_t *here = bytes + at * size;
        /* Comparisons of a constant length need no call. */
        int differs = span == 32 ? memcmp(here, here + size, 31 * size) != 0
                      : span == 8 ? memcmp(here, here + size, 7 * size) != 0
                                  : memcmp(here, here + size, (span - 1) * size) != 0;
        if (!differs) {
            uint64_t value = number_at(numbers, size, at);
            int64_t end = at + span;
            while (end + 32 <= count && !memcmp(bytes + end * size, bytes + (end - 1) * size, 32 * size))
                end += 32;
            while (end < count && number_at(numbers, size, end) == value) end++;
            uint64_t length = (end - at) << 1;
            for (; length >= 128; length >>= 7) *out++ = length | 128;
            *out++ = length;
            memcpy(out, &value, 4);
            out += (width + 7) / 8;
            at = end, header = NULL;
            continue;
        }
        if (!header || *header == 127) *(header = out++) = 1;
        *header += 2;
        if (count - at >= 8) {
            pack_group(numbers, size, at, width, out);
        } else {
            uint32_t last[8] = {0};
            for (int i = 0; i < count - at; i++) last[i] = number_at(numbers, size, at + i);
            pack_group(last, 4, 0, width, out);
        }
        at += 8, out += width;
    }
    return out - start;
}

#endif
