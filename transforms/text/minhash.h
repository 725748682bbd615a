/* MinHash's inner loop, for up to 256 hashes. The loader chooses the build for its CPU. */
#include <stdint.h>

#if defined(__x86_64__) && defined(__GLIBC__) && defined(__GNUC__)
__attribute__((target_clones("avx512f", "avx2", "sse4.1", "default")))
#endif
static void lower_minima(uint32_t *restrict minima, const uint32_t *restrict factors,
                         const uint32_t *restrict terms, int64_t count,
                         const uint64_t *restrict hashes, int64_t size) {
    uint32_t halves[2][256];
    for (int64_t at = 0; at < size; at++) {
        halves[0][at] = (uint32_t)hashes[at];
        halves[1][at] = (uint32_t)(hashes[at] >> 32);
    }
    /* Using both halves keeps grams apart that agree in one. */
    for (int64_t function = 0; function < count; function++) {
        const uint32_t *values = halves[function & 1];
        uint32_t least = minima[function], factor = factors[function], term = terms[function];
        for (int64_t at = 0; at < size; at++) {
            uint32_t value = values[at] * factor + term;
            least = value < least ? value : least;
        }
        minima[function] = least;
    }
}
