/* The primitives in plain C, on vectors of one lane. This file says what each of them means. Beside them,
 * bodies use C's own operators on vectors. */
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

static inline floats round_to_zero(floats a) { return truncf(a); }

static inline mask exceeds(words a, words b) { return (int32_t)a > (int32_t)b; }
static inline mask equal(words a, words b) { return a == b; }
static inline mask either_is_nan(floats a, floats b) { return isunordered(a, b); }
static inline bool any(mask a, mask b) { return a || b; }
static inline bool any_bit(words a, words bits) { return a & bits; }
static inline floats choose(mask which, floats set, floats clear) { return which ? set : clear; }
static inline words increment(words counts, mask which) { return counts + which; }

/* The even, or odd, lanes of `a` and then of `b`. */
static inline words even_lanes(words a, words) { return a; }
static inline words odd_lanes(words, words b) { return b; }

/* Lane i takes the lane of `a` that lane i of `lanes` names, or any value if there is none. */
static inline floats permute(floats a, words) { return a; }

/* Each lane takes one unsigned byte, 16-bit integer or f16. */
static inline words load_8(const void *data) { return *(const uint8_t *)data; }

static inline words load_16(const void *data) {
    uint16_t value;
    memcpy(&value, data, sizeof value);
    return value;
}

static inline floats load_f16(const void *data) {
    return (floats)qd_small_float_value(qd_small_float_of(QD_F16), load_16(data));
}

/* The low 8 or 16 bits of each lane, or each lane as an f16, side by side in one vector. */
static inline words narrow_to_8(words a, words b, words c, words d) {
    return (a & 0xff) | (b & 0xff) << 8 | (c & 0xff) << 16 | d << 24;
}

static inline words narrow_to_16(words a, words b) { return (a & 0xffff) | b << 16; }

static inline words narrow_to_f16(floats a, floats b) {
    const qd_small_float f16 = qd_small_float_of(QD_F16);
    return narrow_to_16(qd_small_float_pattern(f16, a), qd_small_float_pattern(f16, b));
}

/* A store that need not go through the cache, to memory aligned to 16 bytes; and the fence that ends a
 * series. */
static inline void store_past_cache(void *data, words a) { memcpy(data, &a, sizeof a); }
static void fence() {}

#include "kernels/body/table.h"
