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
static inline floats round_to_zero(floats a) { return vrndq_f32(a); }
static inline mask exceeds(words a, words b) { return vcgtq_s32((int32x4_t)a, (int32x4_t)b); }
static inline mask equal(words a, words b) { return vceqq_u32(a, b); }
static inline mask either_is_nan(floats a, floats b) { return ~(vceqq_f32(a, a) & vceqq_f32(b, b)); }
static inline bool any(mask a, mask b) { return vmaxvq_u32(a | b); }
static inline bool any_bit(words a, words bits) { return vmaxvq_u32(a & bits); }
static inline floats choose(mask which, floats set, floats clear) { return vbslq_f32(which, set, clear); }
static inline words increment(words counts, mask which) { return counts - which; }
static inline words even_lanes(words a, words b) { return vuzp1q_u32(a, b); }
static inline words odd_lanes(words a, words b) { return vuzp2q_u32(a, b); }
static inline floats permute(floats a, words lanes) {
    return (floats)vqtbl1q_u8((uint8x16_t)a, (uint8x16_t)(lanes * 0x04040404 + 0x03020100));
}

static inline words load_8(const void *data) {
    uint32_t bytes;
    memcpy(&bytes, data, sizeof bytes);
    return vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(bytes))));
}

static inline words load_16(const void *data) { return vmovl_u16((uint16x4_t)vld1_u8(data)); }
static inline floats load_f16(const void *data) { return vcvt_f32_f16((float16x4_t)vld1_u8(data)); }
static inline words narrow_to_16(words a, words b) { return (words)vuzp1q_u16((uint16x8_t)a, (uint16x8_t)b); }
static inline words narrow_to_8(words a, words b, words c, words d) {
    return (words)vuzp1q_u8((uint8x16_t)narrow_to_16(a, b), (uint8x16_t)narrow_to_16(c, d));
}
static inline words narrow_to_f16(floats a, floats b) { return (words)vcvt_high_f16_f32(vcvt_f16_f32(a), b); }

/* Arm's cores notice a stream of whole lines by themselves. */
static inline void store_past_cache(void *data, words a) { memcpy(data, &a, sizeof a); }
static void fence() {}

#include "kernels/body/table.h"
