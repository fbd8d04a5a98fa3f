/* The primitives of scalar.c in AVX2, with F16C, FMA and BMI2. */
#include <immintrin.h>
#include <stdint.h>
#include <string.h>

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
static inline words unsigned_maximum(words a, words b) {
    return (words)_mm256_max_epu32((__m256i)a, (__m256i)b);
}
static inline floats multiply_add(floats a, floats b, floats c) { return _mm256_fmadd_ps(a, b, c); }

/* A tie has its last bit clear, and the number just below it has that set already. */
static inline floats break_ties(floats a) { return (floats)((words)a | 1); }
static inline mask exceeds(words a, words b) { return (mask)_mm256_cmpgt_epi32((__m256i)a, (__m256i)b); }
static inline mask equal(words a, words b) { return (mask)_mm256_cmpeq_epi32((__m256i)a, (__m256i)b); }
static inline mask either_is_nan(floats a, floats b) { return _mm256_cmp_ps(a, b, _CMP_UNORD_Q); }
static inline bool any(mask a, mask b) { return _mm256_movemask_ps(_mm256_or_ps(a, b)); }
static inline bool any_bit(words a, words bits) { return !_mm256_testz_si256((__m256i)a, (__m256i)bits); }
static inline floats choose(mask which, floats set, floats clear) {
    return _mm256_blendv_ps(clear, set, which);
}
static inline words increment(words counts, mask which) { return counts - (words)which; }

static inline floats to_floats(words a) { return _mm256_cvtepi32_ps((__m256i)a); }
static inline words to_integers(floats a) { return (words)_mm256_cvtps_epi32(a); }
static inline words shift_in_sign(words a, int bits) { return (words)_mm256_srai_epi32((__m256i)a, bits); }

/* Only the last round crosses between the two halves, which is slow. */
static inline words even_lanes(words a, words b, int round) {
    return round < 2 ? (words)_mm256_shuffle_ps((floats)a, (floats)b, _MM_SHUFFLE(2, 0, 2, 0))
                     : (words)_mm256_permute2x128_si256((__m256i)a, (__m256i)b, 0x20);
}
static inline words odd_lanes(words a, words b, int round) {
    return round < 2 ? (words)_mm256_shuffle_ps((floats)a, (floats)b, _MM_SHUFFLE(3, 1, 3, 1))
                     : (words)_mm256_permute2x128_si256((__m256i)a, (__m256i)b, 0x31);
}
static inline floats permute(floats a, words lanes) { return _mm256_permutevar8x32_ps(a, (__m256i)lanes); }
static inline words load_u8(const void *data) { return (words)_mm256_cvtepu8_epi32(_mm_loadu_si64(data)); }
static inline words load_i8(const void *data) { return (words)_mm256_cvtepi8_epi32(_mm_loadu_si64(data)); }
static inline words load_i8_as_i16(const void *data) {
    return (words)_mm256_cvtepi8_epi16(_mm_loadu_si128(data));
}
static inline words load_u16(const void *data) { return (words)_mm256_cvtepu16_epi32(_mm_loadu_si128(data)); }
static inline words load_i16(const void *data) { return (words)_mm256_cvtepi16_epi32(_mm_loadu_si128(data)); }
static inline floats load_f16(const void *data) { return _mm256_cvtph_ps(_mm_loadu_si128(data)); }

/* A plain load here would be merged with load_f16's where a loop has both, and then need a shuffle more. */
static inline floats load_bf16(const void *data) {
    const words numbers = {0, 1, 2, 3, 4, 5, 6, 7};
    return (floats)_mm256_shuffle_epi8((__m256i)_mm256_broadcast_ps(data),
                                       (__m256i)(numbers * 0x2020000 + 0x1008080));
}

static inline words load_packed(int bits, const uint8_t *data, int vector) {
    const words numbers = {0, 1, 2, 3, 4, 5, 6, 7};
    const int first = vector * LANES * bits;
    uint32_t word;
    memcpy(&word, data + first / 32 * sizeof word, sizeof word);
    return word << (32 - bits - first % 32 - numbers * bits);
}

#define OF_WIDTH(bits, name, a, b)                                         \
    (words)((bits) == 8 ? _mm256_##name##_epi8((__m256i)(a), (__m256i)(b)) \
                        : _mm256_##name##_epi16((__m256i)(a), (__m256i)(b)))

static inline words splat_narrow(int bits, int value) {
    return (words)(bits == 8 ? _mm256_set1_epi8((char)value) : _mm256_set1_epi16((short)value));
}
static inline words narrow_minimum(int bits, words a, words b) { return OF_WIDTH(bits, min, a, b); }
static inline words narrow_maximum(int bits, words a, words b) { return OF_WIDTH(bits, max, a, b); }
static inline words saturating_sum(int bits, words a, words b) { return OF_WIDTH(bits, adds, a, b); }
static inline int equal_bytes(int bits, words a, words b) {
    return __builtin_popcount((unsigned)_mm256_movemask_epi8((__m256i)OF_WIDTH(bits, cmpeq, a, b)));
}

/* Packing works within each 128 bits, so each of those gets four lanes of each vector in turn. */
static inline words saturate(int bits, words a, words b) {
    return (words)(bits == 8 ? _mm256_packs_epi16((__m256i)a, (__m256i)b)
                             : _mm256_packs_epi32((__m256i)a, (__m256i)b));
}

static inline words to_bytes(words a, words b) {
    const words order = {0, 4, 1, 5, 2, 6, 3, 7};
    const __m256i packed = _mm256_packus_epi16((__m256i)a, (__m256i)b);
    return (words)_mm256_permutevar8x32_epi32(packed, (__m256i)order);
}

static inline __m256i join_pairs(int bits, words bytes) {
    return _mm256_maddubs_epi16((__m256i)(bytes & ((1U << bits) - 1) * 0x1010101),
                                _mm256_set1_epi16((short)(0x100 << bits | 1)));
}

static inline words to_nibbles(words a, words b) {
    const __m128i order = _mm_setr_epi8(0, 1, 8, 9, 2, 3, 10, 11, 4, 5, 12, 13, 6, 7, 14, 15);
    const __m256i joined = _mm256_packus_epi16(join_pairs(4, a), join_pairs(4, b));
    return (words)_mm256_shuffle_epi8(_mm256_permute4x64_epi64(joined, _MM_SHUFFLE(3, 1, 2, 0)),
                                      _mm256_setr_m128i(order, order));
}

static inline void store_packed(int bits, void *data, words bytes, bool bypass_cache) {
    const __m256i joined = _mm256_packus_epi16(join_pairs(bits, bytes), join_pairs(bits, bytes));
    const __m128i pairs =
        _mm_unpacklo_epi16(_mm256_castsi256_si128(joined), _mm256_extracti128_si256(joined, 1));
    if (bits == 4 && bypass_cache) {
        _mm_stream_si128(data, pairs);
    } else if (bits == 4) {
        _mm_storeu_si128(data, pairs);
    } else {
        const __m128i fours = _mm_maddubs_epi16(pairs, _mm_set1_epi16(0x1001));
        _mm_storeu_si64(data, _mm_packus_epi16(fours, fours));
    }
}

static inline words side_by_side(words a, words b) {
    return (words)_mm256_permute4x64_epi64(_mm256_packus_epi32((__m256i)a, (__m256i)b),
                                           _MM_SHUFFLE(3, 1, 2, 0));
}
static inline words low_halves(words a, words b) { return side_by_side(a & 0xffff, b & 0xffff); }
static inline words high_halves(words a, words b) { return side_by_side(a >> 16, b >> 16); }

static inline words narrow_to_f16(floats a, floats b) {
    return (words)_mm256_setr_m128i(_mm256_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT),
                                    _mm256_cvtps_ph(b, _MM_FROUND_TO_NEAREST_INT));
}

static inline void store_past_cache(void *data, words a) {
    if (__builtin_expect((uintptr_t)data % sizeof a == 0, 1)) {
        _mm256_stream_si256(data, (__m256i)a);
        return;
    }
    __m128i *halves = data;
    _mm_stream_si128(halves, _mm256_castsi256_si128((__m256i)a));
    _mm_stream_si128(halves + 1, _mm256_extracti128_si256((__m256i)a, 1));
}

static void fence() { _mm_sfence(); }

#include "kernels/body/table.h"
