/* The grid of a summary, and its bins as bytes. Readers and writers point into the caller's memory. */
#pragma once

#include "base/fail.h"
#include "kernels/count.h"

#include <math.h>
#include <quantd/summary.h>

constexpr int QD_KEY_SHIFT = 12; /* from a value's bits to its key */
constexpr int QD_KEY_SIGN = 1 << 19;
constexpr int QD_KEYS = 1 << 20;
constexpr int QD_KEYS_IN_COARSE_BIN = 16;
constexpr int QD_KEYS_IN_POWER = 1 << 11;

/* The least key, without its sign, that keeps all its bits in a tensor with this range. */
static inline uint32_t qd_fine_floor(float min, float max) {
    const uint32_t exponent = qd_float_bits(QD_MAX(fabsf(min), fabsf(max))) >> 23;
    return exponent < QD_FINE_POWERS ? 0 : (exponent + 1 - QD_FINE_POWERS) * QD_KEYS_IN_POWER;
}

static inline bool qd_key_is_fine(uint32_t key, uint32_t fine_floor) {
    return key % QD_KEY_SIGN >= fine_floor;
}

/* The key of the bin that a full 20-bit key falls in. */
static inline uint32_t qd_key_on_grid(uint32_t key, uint32_t fine_floor) {
    return qd_key_is_fine(key, fine_floor) ? key : key - key % QD_KEYS_IN_COARSE_BIN;
}

typedef struct {
    const uint8_t *at, *end;
    uint32_t key; /* QD_KEYS once there are no more */
    int64_t count;
} qd_bin_reader;

static inline qd_bin_reader qd_bins_of(const qd_summary *summary) {
    return (qd_bin_reader){.at = summary->bins,
                           .end = summary->bins_size ? summary->bins + summary->bins_size : summary->bins};
}

/* A number that is cut short, padded or longer than 56 bits reads as -1. */
static inline int64_t qd_read_leb128(qd_bin_reader *reader) {
    int64_t number = 0;
    for (int shift = 0; shift < 56 && reader->at != reader->end; shift += 7) {
        const uint8_t byte = *reader->at++;
        number |= (int64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return byte || !shift ? number : -1;
    }
    return -1;
}

/* Moves to the next bin of a checked summary, and tells whether there is one. */
static inline bool qd_next_bin(qd_bin_reader *reader) {
    if (reader->at == reader->end) {
        reader->key = QD_KEYS;
        return false;
    }
    reader->key += (uint32_t)qd_read_leb128(reader);
    reader->count = qd_read_leb128(reader);
    return true;
}

typedef struct {
    uint8_t *at;
    uint32_t key;
} qd_bin_writer;

static inline void qd_write_leb128(qd_bin_writer *writer, uint64_t number) {
    for (; number >= 0x80; number >>= 7)
        *writer->at++ = (uint8_t)(number | 0x80);
    *writer->at++ = (uint8_t)number;
}

static inline void qd_write_bin(qd_bin_writer *writer, uint32_t key, int64_t count) {
    qd_write_leb128(writer, key - writer->key);
    qd_write_leb128(writer, (uint64_t)count);
    writer->key = key;
}

/* Writes full keys that do not fall, each with its count or, with null, once. */
static inline void qd_write_keys(qd_bin_writer *writer, const uint32_t *keys, const int64_t *counts,
                                 size_t size, uint32_t fine_floor) {
    for (size_t index = 0; index < size;) {
        const uint32_t key = qd_key_on_grid(keys[index], fine_floor);
        int64_t count = 0;
        for (; index < size && qd_key_on_grid(keys[index], fine_floor) == key; index++)
            count += counts ? counts[index] : 1;
        if (count)
            qd_write_bin(writer, key, count);
    }
}

/* "axis 1" or "axis -1", whichever is known, for messages. */
static inline int qd_known_axis(const qd_channels *channels) {
    return channels->axis >= 0 ? channels->axis : channels->axis_from_end;
}
