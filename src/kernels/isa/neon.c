/* The primitives of scalar.c in the NEON of 64-bit Arm. */
#include <arm_neon.h>
#include <string.h>

#define KERNELS qd_neon_kernels
#define NAME "neon"
#define LANES 4

typedef float32x4_t floats;
typedef uint32x4_t words;
typedef uint32x4_t mask;

static inline words signed_minimum(words a, words b) { return (words)vminq_s32((int32x4_t)a, (int32x4_t)b); }
static inline words signed_maximum(words a, words b) { return (words)vmaxq_s32((int32x4_t)a, (int32x4_t)b); }
static inline words unsigned_maximum(words a, words b) { return vmaxq_u32(a, b); }
static inline floats multiply_add(floats a, floats b, floats c) { return vfmaq_f32(c, a, b); }
static inline floats break_ties(floats a) { return vrndaq_f32(a); }
static inline mask exceeds(words a, words b) { return vcgtq_s32((int32x4_t)a, (int32x4_t)b); }
static inline mask equal(words a, words b) { return vceqq_u32(a, b); }
static inline mask either_is_nan(floats a, floats b) { return ~(vceqq_f32(a, a) & vceqq_f32(b, b)); }
static inline bool any(mask a, mask b) { return vmaxvq_u32(a | b); }
static inline bool any_bit(words a, words bits) { return vmaxvq_u32(a & bits); }
static inline floats choose(mask which, floats set, floats clear) { return vbslq_f32(which, set, clear); }
static inline words increment(words counts, mask which) { return counts - which; }
static inline floats to_floats(words a) { return vcvtq_f32_s32((int32x4_t)a); }
static inline words to_integers(floats a) {
    return (words)vcvtnq_s32_f32(vmaxnmq_f32(a, vdupq_n_f32(-0x1p31F)));
}
static inline words shift_in_sign(words a, int bits) { return (words)((int32x4_t)a >> bits); }
static inline words even_lanes(words a, words b, int) { return vuzp1q_u32(a, b); }
static inline words odd_lanes(words a, words b, int) { return vuzp2q_u32(a, b); }
static inline floats permute(floats a, words lanes) {
    return (floats)vqtbl1q_u8((uint8x16_t)a, (uint8x16_t)(lanes % LANES * 0x04040404 + 0x03020100));
}

static inline uint8x8_t load_4_bytes(const void *data) {
    uint32_t bytes;
    memcpy(&bytes, data, sizeof bytes);
    return vcreate_u8(bytes);
}

static inline words load_packed(int bits, const uint8_t *data, int vector) {
    const words numbers = {0, 1, 2, 3};
    const int first = vector * LANES * bits;
    uint32_t word;
    memcpy(&word, data + first / 32 * sizeof word, sizeof word);
    return word << (32 - bits - first % 32 - numbers * bits);
}

static inline words load_u8(const void *data) {
    return vmovl_u16(vget_low_u16(vmovl_u8(load_4_bytes(data))));
}
static inline words load_i8(const void *data) {
    return (words)vmovl_s16(vget_low_s16(vmovl_s8((int8x8_t)load_4_bytes(data))));
}
static inline words load_i8_as_i16(const void *data) { return (words)vmovl_s8(vld1_s8(data)); }
static inline words load_u16(const void *data) { return vmovl_u16((uint16x4_t)vld1_u8(data)); }
static inline words load_i16(const void *data) { return (words)vmovl_s16((int16x4_t)vld1_u8(data)); }
static inline floats load_f16(const void *data) { return vcvt_f32_f16((float16x4_t)vld1_u8(data)); }
static inline floats load_bf16(const void *data) {
    return (floats)vshll_n_u16((uint16x4_t)vld1_u8(data), 16);
}
static inline words high_halves(words a, words b) { return (words)vuzp2q_u16((uint16x8_t)a, (uint16x8_t)b); }
static inline words low_halves(words a, words b) { return (words)vuzp1q_u16((uint16x8_t)a, (uint16x8_t)b); }
static inline words narrow_to_f16(floats a, floats b) { return (words)vcvt_high_f16_f32(vcvt_f16_f32(a), b); }

#define OF_WIDTH(bits, name, a, b)                                  \
    ((bits) == 8 ? (words)name##_s8((int8x16_t)(a), (int8x16_t)(b)) \
                 : (words)name##_s16((int16x8_t)(a), (int16x8_t)(b)))

static inline words splat_narrow(int bits, int value) {
    return bits == 8 ? (words)vdupq_n_s8((int8_t)value) : (words)vdupq_n_s16((int16_t)value);
}
static inline words narrow_minimum(int bits, words a, words b) { return OF_WIDTH(bits, vminq, a, b); }
static inline words narrow_maximum(int bits, words a, words b) { return OF_WIDTH(bits, vmaxq, a, b); }
static inline words saturating_sum(int bits, words a, words b) { return OF_WIDTH(bits, vqaddq, a, b); }
static inline int equal_bytes(int bits, words a, words b) {
    return -vaddvq_s8((int8x16_t)OF_WIDTH(bits, vceqq, a, b));
}
static inline words saturate(int bits, words a, words b) {
    return bits == 8 ? (words)vqmovn_high_s16(vqmovn_s16((int16x8_t)a), (int16x8_t)b)
                     : (words)vqmovn_high_s32(vqmovn_s32((int32x4_t)a), (int32x4_t)b);
}
static inline words to_bytes(words a, words b) { return (words)vuzp1q_u8((uint8x16_t)a, (uint8x16_t)b); }

static inline words join_pairs(int bits, words a, words b) {
    const uint8x16_t first = (uint8x16_t)a, second = (uint8x16_t)b;
    return (words)((vuzp1q_u8(first, second) & (uint8_t)((1 << bits) - 1)) | vuzp2q_u8(first, second)
                                                                                 << bits);
}

static inline words to_nibbles(words a, words b) { return join_pairs(4, a, b); }

static inline void store_packed(int bits, void *data, words bytes, bool) {
    const words pairs = join_pairs(bits, bytes, bytes);
    const words packed = bits == 4 ? pairs : to_nibbles(pairs, pairs);
    memcpy(data, &packed, (size_t)bits * LANES / 2);
}

/* Arm's cores notice a stream of whole lines by themselves. */
static inline void store_past_cache(void *data, words a) { memcpy(data, &a, sizeof a); }
static void fence() {}

#include "kernels/body/table.h"
