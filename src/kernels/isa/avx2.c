/* The primitives of scalar.c in AVX2, with F16C, which every processor that has AVX2 has too. */
#include <immintrin.h>
#include <stdint.h>

#define KERNELS qd_avx2_kernels
#define NAME "avx2"
#define LANES 8

typedef __m256 floats;
typedef uint32_t words __attribute__((vector_size(32)));
typedef __m256 mask;

static inline words signed_minimum(words a, words b) {
    return (words)_mm256_min_epi32((__m256i)a, (__m256i)b);
}
static inline words signed_maximum(words a, words b) {
    return (words)_mm256_max_epi32((__m256i)a, (__m256i)b);
}
static inline floats round_to_zero(floats a) {
    return _mm256_round_ps(a, _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC);
}
static inline mask exceeds(words a, words b) { return (mask)_mm256_cmpgt_epi32((__m256i)a, (__m256i)b); }
static inline mask equal(words a, words b) { return (mask)_mm256_cmpeq_epi32((__m256i)a, (__m256i)b); }
static inline mask either_is_nan(floats a, floats b) { return _mm256_cmp_ps(a, b, _CMP_UNORD_Q); }
static inline bool any(mask a, mask b) { return _mm256_movemask_ps(_mm256_or_ps(a, b)); }
static inline bool any_bit(words a, words bits) { return !_mm256_testz_si256((__m256i)a, (__m256i)bits); }
static inline floats choose(mask which, floats set, floats clear) {
    return _mm256_blendv_ps(clear, set, which);
}
static inline words increment(words counts, mask which) { return counts - (words)which; }

/* Shuffles and packs work within each 128 bits. This puts their results in order. */
static inline words in_order(__m256i quarters) {
    return (words)_mm256_permute4x64_epi64(quarters, _MM_SHUFFLE(3, 1, 2, 0));
}
static inline words even_lanes(words a, words b) {
    return in_order((__m256i)_mm256_shuffle_ps((floats)a, (floats)b, _MM_SHUFFLE(2, 0, 2, 0)));
}
static inline words odd_lanes(words a, words b) {
    return in_order((__m256i)_mm256_shuffle_ps((floats)a, (floats)b, _MM_SHUFFLE(3, 1, 3, 1)));
}
static inline floats permute(floats a, words lanes) { return _mm256_permutevar8x32_ps(a, (__m256i)lanes); }
static inline words load_8(const void *data) { return (words)_mm256_cvtepu8_epi32(_mm_loadu_si64(data)); }
static inline words load_16(const void *data) { return (words)_mm256_cvtepu16_epi32(_mm_loadu_si128(data)); }
static inline floats load_f16(const void *data) { return _mm256_cvtph_ps(_mm_loadu_si128(data)); }

static inline words narrow_to_8(words a, words b, words c, words d) {
    const words order = {0, 4, 1, 5, 2, 6, 3, 7};
    const __m256i first = _mm256_packus_epi32((__m256i)(a & 0xff), (__m256i)(b & 0xff));
    const __m256i second = _mm256_packus_epi32((__m256i)(c & 0xff), (__m256i)(d & 0xff));
    return (words)_mm256_permutevar8x32_epi32(_mm256_packus_epi16(first, second), (__m256i)order);
}

static inline words narrow_to_16(words a, words b) {
    return in_order(_mm256_packus_epi32((__m256i)(a & 0xffff), (__m256i)(b & 0xffff)));
}

static inline words narrow_to_f16(floats a, floats b) {
    return (words)_mm256_setr_m128i(_mm256_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT),
                                    _mm256_cvtps_ph(b, _MM_FROUND_TO_NEAREST_INT));
}

static inline void store_past_cache(void *data, words a) {
    __m128i *halves = data;
    _mm_stream_si128(halves, _mm256_castsi256_si128((__m256i)a));
    _mm_stream_si128(halves + 1, _mm256_extracti128_si256((__m256i)a, 1));
}

static void fence() { _mm_sfence(); }

#include "kernels/body/table.h"
