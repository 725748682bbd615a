/* CRC-32C, on the CPU's own instruction where it has one. Call crc_init() once before use. */
#ifndef RECORDMILL_CHECKSUM_H
#define RECORDMILL_CHECKSUM_H

#include "wire.h"

#if defined(__x86_64__)
#include <nmmintrin.h>
#define CRC_TARGET __attribute__((target("sse4.2")))
#define CRC_WORD(crc, word) _mm_crc32_u64(crc, word)
#define CRC_BYTE(crc, byte) _mm_crc32_u8((uint32_t)(crc), byte)
#define CRC_AVAILABLE() __builtin_cpu_supports("sse4.2")
#elif defined(__aarch64__) && (defined(__linux__) || defined(__APPLE__))
#if defined(__clang__)
#define CRC_TARGET __attribute__((target("crc")))
#define CRC_WORD(crc, word) __builtin_arm_crc32cd((uint32_t)(crc), word)
#define CRC_BYTE(crc, byte) __builtin_arm_crc32cb((uint32_t)(crc), byte)
#else
#include <arm_acle.h>
#define CRC_TARGET __attribute__((target("+crc")))
#define CRC_WORD(crc, word) __crc32cd((uint32_t)(crc), word)
#define CRC_BYTE(crc, byte) __crc32cb((uint32_t)(crc), byte)
#endif
#if defined(__APPLE__)
#define CRC_AVAILABLE() 1
#else
#include <asm/hwcap.h>
#include <sys/auxv.h>
#define CRC_AVAILABLE() (getauxval(AT_HWCAP) & HWCAP_CRC32)
#endif
#endif

enum { CRC_LONG_LANE = 1024, CRC_SHORT_LANE = 64 };

static uint32_t crc_slices[8][256];
/* What each byte of a CRC becomes after one lane of zero bytes. */
static uint32_t crc_long_shift[4][256], crc_short_shift[4][256];
static int crc_in_hardware;

static uint32_t crc_by_table(uint32_t crc, const uint8_t *p, size_t size) {
    for (; size >= 8; p += 8, size -= 8) {
        uint64_t word = load64(p) ^ crc;
        crc = 0;
        for (int i = 0; i < 8; i++) crc ^= crc_slices[7 - i][(word >> 8 * i) & 255];
    }
    while (size--) crc = crc_slices[0][(crc ^ *p++) & 255] ^ (crc >> 8);
    return crc;
}

#ifdef CRC_TARGET
static inline uint32_t crc_shift(uint32_t shift[4][256], uint32_t crc) {
    return shift[0][crc & 255] ^ shift[1][(crc >> 8) & 255] ^ shift[2][(crc >> 16) & 255] ^
           shift[3][crc >> 24];
}

/* The instruction takes three cycles but can start every cycle, so three lanes run at once. */
CRC_TARGET static inline uint32_t crc_lanes(uint64_t a, const uint8_t *p, size_t lane,
                                            uint32_t shift[4][256]) {
    uint64_t b = 0, c = 0;
    for (size_t i = 0; i < lane; i += 8) {
        a = CRC_WORD(a, load64(p + i));
        b = CRC_WORD(b, load64(p + lane + i));
        c = CRC_WORD(c, load64(p + 2 * lane + i));
    }
    return crc_shift(shift, crc_shift(shift, (uint32_t)a) ^ (uint32_t)b) ^ (uint32_t)c;
}

CRC_TARGET static uint32_t crc_by_instruction(uint64_t crc, const uint8_t *p, size_t size) {
    for (; size >= 3 * CRC_LONG_LANE; p += 3 * CRC_LONG_LANE, size -= 3 * CRC_LONG_LANE)
        crc = crc_lanes(crc, p, CRC_LONG_LANE, crc_long_shift);
    for (; size >= 3 * CRC_SHORT_LANE; p += 3 * CRC_SHORT_LANE, size -= 3 * CRC_SHORT_LANE)
        crc = crc_lanes(crc, p, CRC_SHORT_LANE, crc_short_shift);
    for (; size >= 8; p += 8, size -= 8) crc = CRC_WORD(crc, load64(p));
    while (size--) crc = CRC_BYTE(crc, *p++);
    return (uint32_t)crc;
}
#endif

static void crc_init_shift(uint32_t shift[4][256], size_t lane) {
    static const uint8_t zeros[CRC_LONG_LANE] = {0};
    for (int byte = 0; byte < 4; byte++)
        for (uint32_t value = 0; value < 256; value++) {
            /* A CRC is linear, so only single bits need computing. */
            uint32_t rest = value & (value - 1);
            shift[byte][value] = rest ? shift[byte][rest] ^ shift[byte][value ^ rest]
                                      : crc_by_table(value << 8 * byte, zeros, lane);
        }
}

static void crc_init(void) {
    for (uint32_t value = 0; value < 256; value++) {
        uint32_t crc = value;
        for (int bit = 0; bit < 8; bit++) crc = (crc >> 1) ^ (crc & 1 ? 0x82f63b78u : 0);
        crc_slices[0][value] = crc;
    }
    for (int slice = 1; slice < 8; slice++)
        for (int value = 0; value < 256; value++) {
            uint32_t crc = crc_slices[slice - 1][value];
            crc_slices[slice][value] = crc_slices[0][crc & 255] ^ (crc >> 8);
        }
    crc_init_shift(crc_long_shift, CRC_LONG_LANE);
    crc_init_shift(crc_short_shift, CRC_SHORT_LANE);
#ifdef CRC_TARGET
    crc_in_hardware = CRC_AVAILABLE() != 0;
#endif
}

static inline uint32_t crc_of(const uint8_t *p, size_t size) {
#ifdef CRC_TARGET
    if (crc_in_hardware) return ~crc_by_instruction(0xffffffffu, p, size);
#endif
    return ~crc_by_table(0xffffffffu, p, size);
}

/* The form in which TFRecord stores a CRC. */
static inline uint32_t masked_crc(const uint8_t *p, size_t size) {
    uint32_t crc = crc_of(p, size);
    return ((crc >> 15) | (crc << 17)) + 0xa282ead8u;
}

/* Writes the length and both checksums around the `size` bytes of payload at `frame + 12`. */
static inline void seal_frame(uint8_t *frame, size_t size) {
    store64(frame, size);
    store32(frame + 8, masked_crc(frame, 8));
    store32(frame + 12 + size, masked_crc(frame + 12, size));
}

#endif
