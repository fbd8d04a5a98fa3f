/* Loops over elements of any dtype, in plain C, which the compiler vectorises for each instruction set. */
#pragma once

#include "kernels/body/stages.h"

#define INTEGERS(X)     \
    X(QD_I8, int8_t)    \
    X(QD_U8, uint8_t)   \
    X(QD_BOOL, uint8_t) \
    X(QD_I16, int16_t)  \
    X(QD_U16, uint16_t) \
    X(QD_I32, int32_t)  \
    X(QD_U32, uint32_t) \
    X(QD_I64, int64_t)  \
    X(QD_U64, uint64_t)
#define REALS(X) X(QD_F32, float) X(QD_F64, double)
#define HALVES(X) X(QD_F16, uint16_t) X(QD_BF16, uint16_t)
#define PACKED(X) X(QD_I2, 2, 2) X(QD_U2, 2, 0) X(QD_I4, 4, 8) X(QD_U4, 4, 0)

#define READ_AS(dtype, type, expression)                                                     \
    case dtype:                                                                              \
        for (int64_t i = 0; i < count; i++) {                                                \
            type element;                                                                    \
            memcpy(&element, (const char *)data + (first + i) * sizeof(type), sizeof(type)); \
            values[i] = (typeof(*values))(expression);                                       \
        }                                                                                    \
        break;
#define READ(dtype, type) READ_AS(dtype, type, element)
#define READ_SMALL(dtype, type) READ_AS(dtype, type, qd_small_float_value(qd_small_float_of(dtype), element))
#define READ_FLOAT8(dtype, ...) READ_SMALL(dtype, uint8_t)
#define READ_PACKED(dtype, bits, sign)                               \
    case dtype:                                                      \
        for (int64_t i = 0; i < count; i++)                          \
            values[i] = packed_element(bits, sign, data, first + i); \
        break;

#define WRITE_AS(dtype, type, expression)                                              \
    case dtype:                                                                        \
        for (int64_t i = 0; i < count; i++) {                                          \
            const type element = (type)(expression);                                   \
            memcpy((char *)data + (first + i) * sizeof(type), &element, sizeof(type)); \
        }                                                                              \
        break;
#define WRITE(dtype, type) WRITE_AS(dtype, type, values[i])
#define WRITE_SMALL(dtype, type) \
    WRITE_AS(dtype, type, qd_small_float_pattern(qd_small_float_of(dtype), values[i]))
#define WRITE_FLOAT8(dtype, ...) WRITE_SMALL(dtype, uint8_t)
#define WRITE_PACKED(dtype, bits, sign)                                           \
    case dtype:                                                                   \
        pack_elements(bits, (uint8_t *)data + first * (bits) / 8, count, values); \
        break;

STAGE int packed_element(int bits, int sign, const uint8_t *data, int64_t index) {
    const uint64_t bit = (uint64_t)index * (uint64_t)bits;
    return ((data[bit / 8] >> bit % 8 & ((1 << bits) - 1)) ^ sign) - sign;
}

STAGE void pack_elements(int bits, uint8_t *data, int64_t count, const double *values) {
    for (int64_t first = 0; first < count; first += 8 / bits) {
        int byte = 0;
        for (int i = 0; i < 8 / bits && first + i < count; i++)
            byte |= ((int)values[first + i] & ((1 << bits) - 1)) << i * bits;
        *data++ = (uint8_t)byte;
    }
}

static void read_doubles(qd_dtype dtype, const void *data, int64_t first, int64_t count, void *doubles) {
    double *restrict values = doubles;
    switch (dtype) {
        INTEGERS(READ)
        REALS(READ)
        HALVES(READ_SMALL)
        QD_FLOAT8S(READ_FLOAT8)
        PACKED(READ_PACKED)
    default:
        break;
    }
}

static void read_scales(qd_dtype dtype, const void *data, int64_t first, int64_t count, void *singles) {
    float *restrict values = singles;
    for (; dtype != QD_F64 && count >= LANES; count -= LANES) {
        prefetch((uintptr_t)data + first * real_bytes(dtype) + QD_AHEAD / 4);
        store(values, load_reals(dtype, data, first));
        values += LANES;
        first += LANES;
    }
    switch (dtype) {
        REALS(READ)
        HALVES(READ_SMALL)
    default:
        break;
    }
}

static void read_zero_points(qd_dtype dtype, const void *data, int64_t first, int64_t count, void *integers) {
    int32_t *restrict values = integers;
    switch (dtype) {
        INTEGERS(READ)
    default:
        break;
    }
}

static void read_integers(qd_dtype dtype, const void *data, int64_t first, int64_t count,
                          int64_t *restrict values) {
    switch (dtype) {
        INTEGERS(READ)
        PACKED(READ_PACKED)
    default:
        break;
    }
}

/* Values that an f32 holds exactly can take the vectors' way to a 16-bit float. Returns how many did. */
STAGE int64_t narrow_singles(qd_dtype dtype, char *output, int64_t count, const double *values) {
    int64_t done = 0;
    for (; done + GROUP <= count; done += GROUP) {
        float singles[GROUP];
        int64_t inexact = 0;
#pragma GCC unroll 1
        for (int i = 0; i < GROUP; i++) {
            singles[i] = (float)values[done + i];
            inexact |= -(int64_t)(singles[i] != values[done + i]);
        }
        if (inexact)
            break;
        floats group[VECTORS];
        load_real_group(QD_F32, (const char *)singles, group);
        store_real_group(dtype, group, output + done * 2, false);
    }
    return done;
}

static void write_doubles(qd_dtype dtype, void *data, int64_t first, int64_t count,
                          const double *restrict values) {
    if (dtype == QD_F16 || dtype == QD_BF16) {
        const int64_t done = narrow_singles(dtype, (char *)data + first * 2, count, values);
        first += done;
        count -= done;
        values += done;
    }
    switch (dtype) {
        INTEGERS(WRITE)
        REALS(WRITE)
        HALVES(WRITE_SMALL)
        QD_FLOAT8S(WRITE_FLOAT8)
        PACKED(WRITE_PACKED)
    default:
        break;
    }
}

#define ANY_OUTSIDE(type)                                                          \
    case sizeof(type) * 8: {                                                       \
        type outside = 0;                                                          \
        for (int64_t i = first; i < end; i++) {                                    \
            type element;                                                          \
            memcpy(&element, (const char *)data + i * sizeof(type), sizeof(type)); \
            outside |= (type)(element - (type)min) > (type)span;                   \
        }                                                                          \
        return outside;                                                            \
    }

static bool any_outside(int bits, const void *data, int64_t first, int64_t end, uint64_t min, uint64_t span) {
    switch (bits) {
        ANY_OUTSIDE(uint8_t)
        ANY_OUTSIDE(uint16_t)
        ANY_OUTSIDE(uint32_t)
    default:
        ANY_OUTSIDE(uint64_t)
    }
}

static int64_t find_outside(int bits, const void *data, int64_t count, uint64_t min, uint64_t span) {
    if (!any_outside(bits, data, 0, count, min, span))
        return count;
    int64_t first = 0;
    for (int64_t end = count; end - first > 1;) {
        const int64_t middle = first + (end - first) / 2;
        if (any_outside(bits, data, first, middle, min, span))
            end = middle;
        else
            first = middle;
    }
    return first;
}
