/* The primitives of scalar.c in AVX-512 F, BW, DQ and VL. */
#include <immintrin.h>
#include <stdbool.h>
#include <stdint.h>

#define KERNELS qd_avx512_kernels
#define NAME "avx512"
#define LANES 16

typedef __m512 floats;
typedef uint32_t words __attribute__((vector_size(64)));
typedef __mmask16 mask;

static inline floats minimum(floats a, floats b) { return _mm512_min_ps(a, b); }
static inline floats maximum(floats a, floats b) { return _mm512_max_ps(a, b); }
static inline words signed_maximum(words a, words b) {
    return (words)_mm512_max_epi32((__m512i)a, (__m512i)b);
}
static inline floats round_to_even(floats a) {
    return _mm512_roundscale_ps(a, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}
static inline floats round_to_zero(floats a) {
    return _mm512_roundscale_ps(a, _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC);
}
static inline words to_words(floats a) { return (words)_mm512_cvttps_epi32(a); }
static inline floats to_floats(words a) { return _mm512_cvtepi32_ps((__m512i)a); }
static inline mask less(floats a, floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ); }
static inline mask differ(floats a, floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_NEQ_UQ); }
static inline mask either_is_nan(floats a, floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_UNORD_Q); }
static inline bool any(mask a, mask b) { return !_kortestz_mask16_u8(a, b); }
static inline bool any_bit(words a, words bits) { return _mm512_test_epi32_mask((__m512i)a, (__m512i)bits); }
static inline floats choose(mask which, floats set, floats clear) {
    return _mm512_mask_blend_ps(which, clear, set);
}

static inline words increment(words counts, mask which) {
    return (words)_mm512_mask_add_epi32((__m512i)counts, which, (__m512i)counts, _mm512_set1_epi32(1));
}

static const words evens = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};

static inline words even_lanes(words a, words b) {
    return (words)_mm512_permutex2var_epi32((__m512i)a, (__m512i)evens, (__m512i)b);
}
static inline words odd_lanes(words a, words b) {
    return (words)_mm512_permutex2var_epi32((__m512i)a, (__m512i)(evens + 1), (__m512i)b);
}
static inline floats permute(floats a, words lanes) { return _mm512_permutexvar_ps((__m512i)lanes, a); }
static inline words load_8(const void *data) { return (words)_mm512_cvtepu8_epi32(_mm_loadu_si128(data)); }
static inline words load_16(const void *data) {
    return (words)_mm512_cvtepu16_epi32(_mm256_loadu_si256(data));
}
static inline floats load_f16(const void *data) { return _mm512_cvtph_ps(_mm256_loadu_si256(data)); }

/* The packing instructions work within each 128 bits, so a permutation follows them. */
static inline words narrow_to_8(words a, words b, words c, words d) {
    const words order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    const words first = (words)_mm512_packs_epi32((__m512i)a, (__m512i)b) & 0x00ff00ff;
    const words second = (words)_mm512_packs_epi32((__m512i)c, (__m512i)d) & 0x00ff00ff;
    return (words)_mm512_permutexvar_epi32((__m512i)order,
                                           _mm512_packus_epi16((__m512i)first, (__m512i)second));
}

static inline words narrow_to_16(words a, words b) {
    const __m512i packed = _mm512_packus_epi32((__m512i)(a & 0xffff), (__m512i)(b & 0xffff));
    return (words)_mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7), packed);
}

static inline words narrow_to_f16(floats a, floats b) {
    const __m512i low = _mm512_castsi256_si512(_mm512_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT));
    return (words)_mm512_inserti64x4(low, _mm512_cvtps_ph(b, _MM_FROUND_TO_NEAREST_INT), 1);
}

static inline void store_past_cache(void *data, words a) {
    if ((uintptr_t)data % sizeof a == 0) {
        _mm512_stream_si512(data, (__m512i)a);
        return;
    }
    __m128i *quarters = data;
    _mm_stream_si128(quarters, _mm512_castsi512_si128((__m512i)a));
    _mm_stream_si128(quarters + 1, _mm512_extracti32x4_epi32((__m512i)a, 1));
    _mm_stream_si128(quarters + 2, _mm512_extracti32x4_epi32((__m512i)a, 2));
    _mm_stream_si128(quarters + 3, _mm512_extracti32x4_epi32((__m512i)a, 3));
}

static void fence(void) { _mm_sfence(); }

#include "kernels/body/table.h"
