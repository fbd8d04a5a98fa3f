/* The floats of 16 and 8 bits, one value at a time. The vector kernels give the same bits. */
#pragma once

#include <quantd/types.h>

#include <math.h>
#include <string.h>

typedef struct {
    int bits, fraction_bits, bias;
    uint32_t largest; /* the pattern of the largest finite value */
    bool has_infinity;
} qd_small_float;

static inline qd_small_float qd_small_float_of(qd_dtype dtype) {
    switch (dtype) {
    case QD_F16:
        return (qd_small_float){16, 10, 15, 0x7bff, true};
    case QD_BF16:
        return (qd_small_float){16, 7, 127, 0x7f7f, true};
    case QD_F8E4M3FN:
        return (qd_small_float){8, 3, 7, 0x7e, false};
    default:
        return (qd_small_float){8, 2, 15, 0x7b, true};
    }
}

static inline uint64_t qd_double_bits(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline double qd_bits_double(uint64_t bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* For exponents from -1022 to 1023. */
static inline double qd_power_of_two(int exponent) {
    return qd_bits_double((uint64_t)(exponent + 1023) << 52);
}

/* A NaN keeps its sign and comes back quiet, with no payload. */
static inline double qd_small_float_value(qd_small_float format, uint32_t pattern) {
    const uint32_t sign = 1U << (format.bits - 1), magnitude = pattern & (sign - 1);
    const int exponent = (int)(magnitude >> format.fraction_bits);
    double value;
    if (magnitude > format.largest)
        value = format.has_infinity && magnitude == format.largest + 1 ? INFINITY : NAN;
    else if (exponent == 0)
        value = magnitude * qd_power_of_two(1 - format.bias - format.fraction_bits);
    else
        value = qd_bits_double(((uint64_t)magnitude << (52 - format.fraction_bits)) +
                               ((uint64_t)(1023 - format.bias) << 52));
    return copysign(value, -(double)(pattern & sign) + 0.5);
}

/* Rounds once, ties to even. What is too large becomes infinity, or NaN where there is none. */
static inline uint32_t qd_small_float_pattern(qd_small_float format, double value) {
    const uint32_t sign = (uint32_t)(qd_double_bits(value) >> 63) << (format.bits - 1);
    const double magnitude = fabs(value);
    if (isnan(value))
        return sign | (format.largest + 1) | 1U << (format.fraction_bits - 1);
    if (magnitude < qd_power_of_two(1 - format.bias)) {
        /* The sum's last place is the format's smallest subnormal. */
        const double shifter = qd_power_of_two(53 - format.bias - format.fraction_bits);
        return sign | (uint32_t)(qd_double_bits(magnitude + shifter) - qd_double_bits(shifter));
    }
    const int dropped = 52 - format.fraction_bits;
    const uint64_t bits = qd_double_bits(magnitude) - ((uint64_t)(1023 - format.bias) << 52);
    const uint64_t rounded = (bits + ((uint64_t)1 << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
    return sign | (rounded > format.largest ? format.largest + 1 : (uint32_t)rounded);
}
