/* The primitives in plain C, on vectors of one lane. This file says what each of them means. Beside them,
 * bodies use C's own operators on vectors. */
#include "base/fail.h"
#include "kernels/small_float.h"

#define KERNELS qd_scalar_kernels
#define NAME "scalar"
#define LANES 1

typedef float floats;
typedef uint32_t words;
typedef bool mask;

/* Here and in exceeds, lanes are in two's complement. */
static inline words signed_minimum(words a, words b) { return (int32_t)a < (int32_t)b ? a : b; }
static inline words signed_maximum(words a, words b) { return (int32_t)a > (int32_t)b ? a : b; }
static inline words unsigned_maximum(words a, words b) { return a > b ? a : b; }

/* Rounds once. */
static inline floats multiply_add(floats a, floats b, floats c) { return fmaf(a, b, c); }

/* Up to 2^22, a number that rounds to even as `a` rounds away from zero. An infinity may become a NaN, if
 * to_integers makes that INT32_MIN and a sum keeps its sign. */
static inline floats break_ties(floats a) { return truncf(a + copysignf(0x1.fffffep-2F, a)); }

/* To the nearest, ties to even. A quiet NaN and what is too low give INT32_MIN; what is too high gives either
 * end. */
static inline words to_integers(floats a) {
    return (words)(fabsf(a) < 0x1p31F ? (int32_t)rintf(a) : INT32_MIN);
}

static inline mask exceeds(words a, words b) { return (int32_t)a > (int32_t)b; }
static inline mask equal(words a, words b) { return a == b; }
static inline mask either_is_nan(floats a, floats b) { return isunordered(a, b); }
static inline bool any(mask a, mask b) { return a || b; }
static inline bool any_bit(words a, words bits) { return a & bits; }
static inline floats choose(mask which, floats set, floats clear) { return which ? set : clear; }
static inline words increment(words counts, mask which) { return counts + which; }

/* Both take lanes in two's complement. */
static inline floats to_floats(words a) { return (floats)(int32_t)a; }
static inline words shift_in_sign(words a, int bits) { return (words)((int32_t)a >> bits); }

/* Half of the lanes of `a` and of `b`: those whose number, in the vectors that round 0 was given, has the bit
 * `round` clear, or set. A round for each bit, on neighbouring pairs, leaves one lane of each of those
 * vectors, in order. */
static inline words even_lanes(words a, words, int) { return a; }
static inline words odd_lanes(words, words b, int) { return b; }

/* Lane i takes the lane of `a` that lane i of `lanes` names, modulo the number of lanes. */
static inline floats permute(floats a, words) { return a; }

/* Each lane takes one element. */
static inline words load_u8(const void *data) { return *(const uint8_t *)data; }
static inline words load_i8(const void *data) { return (words) * (const int8_t *)data; }

static inline words load_u16(const void *data) {
    uint16_t value;
    memcpy(&value, data, sizeof value);
    return value;
}

static inline words load_i16(const void *data) { return (words)(int16_t)load_u16(data); }

static inline floats load_bf16(const void *data) { return qd_bits_float(load_u16(data) << 16); }

static inline floats load_f16(const void *data) {
    return (floats)qd_small_float_value(qd_small_float_of(QD_F16), load_u16(data));
}

/* One of four vectors of packed 2- or 4-bit codes. Each code is at the top of its lane, above any bits. */
static inline words load_packed(int bits, const uint8_t *data, int vector) {
    return (words)data[vector * bits / 8] << (32 - bits - vector * bits % 8);
}

/* From here to to_nibbles, a vector is cut into signed lanes of 8 or 16 `bits`. */
#define EACH_NARROW(bits, at) _Pragma("GCC unroll 4") for (int(at) = 0; (at) < 32; (at) += (bits))

static inline int32_t lane(int bits, words a, int at) {
    return (int32_t)(a << (32 - bits - at)) >> (32 - bits);
}

static inline words as_lane(int bits, int32_t value, int at) {
    return ((words)value & ((1U << bits) - 1)) << at;
}

static inline int32_t saturated(int bits, int32_t value) {
    return QD_MIN(QD_MAX(value, -(1 << (bits - 1))), (1 << (bits - 1)) - 1);
}

#define RETURN_LANES(bits, value)           \
    words result = 0;                       \
    EACH_NARROW (bits, at)                  \
        result |= as_lane(bits, value, at); \
    return result

static inline words load_i8_as_i16(const void *data) { RETURN_LANES(16, ((const int8_t *)data)[at / 16]); }
static inline words splat_narrow(int bits, int value) { RETURN_LANES(bits, value); }
static inline words narrow_minimum(int bits, words a, words b) {
    RETURN_LANES(bits, QD_MIN(lane(bits, a, at), lane(bits, b, at)));
}
static inline words narrow_maximum(int bits, words a, words b) {
    RETURN_LANES(bits, QD_MAX(lane(bits, a, at), lane(bits, b, at)));
}
static inline words saturating_sum(int bits, words a, words b) {
    RETURN_LANES(bits, saturated(bits, lane(bits, a, at) + lane(bits, b, at)));
}

/* How many bytes lie in lanes that are equal. */
static inline int equal_bytes(int bits, words a, words b) {
    int count = 0;
    EACH_NARROW (bits, at)
        count += lane(bits, a, at) == lane(bits, b, at) ? bits / 8 : 0;
    return count;
}

/* The lanes of `a` and `b`, which are twice as wide, in any order that the next three put right.
 */
static inline words saturate(int bits, words a, words b) {
    RETURN_LANES(bits, saturated(bits, lane(2 * bits, at < 16 ? a : b, at % 16 * 2)));
}

/* From 16-bit lanes that are from 0 to 255. */
static inline words to_bytes(words a, words b) { RETURN_LANES(8, lane(16, at < 16 ? a : b, at % 16 * 2)); }

/* Packs the low 2 or 4 `bits` of each byte. The last argument asks for the way of store_past_cache. */
static inline void store_packed(int bits, void *data, words bytes, bool) {
    words packed = 0;
    EACH_NARROW (8, at)
        packed |= as_lane(bits, lane(8, bytes, at), at / 8 * bits);
    memcpy(data, &packed, (size_t)bits / 2);
}

/* What store_packed makes of the low 4 bits of `a`, and then of `b`. */
static inline words to_nibbles(words a, words b) {
    uint16_t first, second;
    store_packed(4, &first, a, false);
    store_packed(4, &second, b, false);
    return first | (words)second << 16;
}

/* A half of each lane, or each lane as an f16, side by side in one vector. */
static inline words low_halves(words a, words b) { return (a & 0xffff) | b << 16; }
static inline words high_halves(words a, words b) { return a >> 16 | (b & 0xffff0000); }

static inline words narrow_to_f16(floats a, floats b) {
    const qd_small_float f16 = qd_small_float_of(QD_F16);
    return low_halves(qd_small_float_pattern(f16, a), qd_small_float_pattern(f16, b));
}

/* A store that need not go through the cache, to memory aligned to 16 bytes; and the fence that ends a
 * series. */
static inline void store_past_cache(void *data, words a) { memcpy(data, &a, sizeof a); }
static void fence() {}

#include "kernels/body/table.h"
