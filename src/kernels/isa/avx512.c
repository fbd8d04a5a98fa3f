/* The primitives of scalar.c in AVX-512 F, BW, DQ and VL. */
#include <immintrin.h>
#include <stdint.h>
#include <string.h>

#define KERNELS qd_avx512_kernels
#define NAME "avx512"
#define LANES 16

typedef __m512 floats;
typedef uint32_t words __attribute__((vector_size(64)));
typedef __mmask16 mask;

static inline words signed_minimum(words a, words b) {
    return (words)_mm512_min_epi32((__m512i)a, (__m512i)b);
}
static inline words signed_maximum(words a, words b) {
    return (words)_mm512_max_epi32((__m512i)a, (__m512i)b);
}
static inline words unsigned_maximum(words a, words b) {
    return (words)_mm512_max_epu32((__m512i)a, (__m512i)b);
}
static inline floats multiply_add(floats a, floats b, floats c) { return _mm512_fmadd_ps(a, b, c); }

/* A tie has its last bit clear, and the number just below it has that set already. */
static inline floats break_ties(floats a) { return (floats)((words)a | 1); }
static inline mask exceeds(words a, words b) { return _mm512_cmpgt_epi32_mask((__m512i)a, (__m512i)b); }
static inline mask equal(words a, words b) { return _mm512_cmpeq_epi32_mask((__m512i)a, (__m512i)b); }
static inline mask either_is_nan(floats a, floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_UNORD_Q); }
static inline bool any(mask a, mask b) { return !_kortestz_mask16_u8(a, b); }
static inline bool any_bit(words a, words bits) { return _mm512_test_epi32_mask((__m512i)a, (__m512i)bits); }
static inline floats choose(mask which, floats set, floats clear) {
    return _mm512_mask_blend_ps(which, clear, set);
}

static inline words increment(words counts, mask which) {
    return (words)_mm512_mask_add_epi32((__m512i)counts, which, (__m512i)counts, _mm512_set1_epi32(1));
}

static inline floats to_floats(words a) { return _mm512_cvtepi32_ps((__m512i)a); }
static inline words to_integers(floats a) { return (words)_mm512_cvtps_epi32(a); }
static inline words shift_in_sign(words a, int bits) { return (words)_mm512_srai_epi32((__m512i)a, bits); }

static const words evens = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};

static inline words even_lanes(words a, words b, int) {
    return (words)_mm512_permutex2var_epi32((__m512i)a, (__m512i)evens, (__m512i)b);
}
static inline words odd_lanes(words a, words b, int) {
    return (words)_mm512_permutex2var_epi32((__m512i)a, (__m512i)(evens + 1), (__m512i)b);
}
static inline floats permute(floats a, words lanes) { return _mm512_permutexvar_ps((__m512i)lanes, a); }
static inline words load_u8(const void *data) { return (words)_mm512_cvtepu8_epi32(_mm_loadu_si128(data)); }
static inline words load_i8(const void *data) { return (words)_mm512_cvtepi8_epi32(_mm_loadu_si128(data)); }
static inline words load_i8_as_i16(const void *data) {
    return (words)_mm512_cvtepi8_epi16(_mm256_loadu_si256(data));
}
static inline words load_u16(const void *data) {
    return (words)_mm512_cvtepu16_epi32(_mm256_loadu_si256(data));
}
static inline words load_i16(const void *data) {
    return (words)_mm512_cvtepi16_epi32(_mm256_loadu_si256(data));
}
static inline floats load_f16(const void *data) { return _mm512_cvtph_ps(_mm256_loadu_si256(data)); }
static inline floats load_bf16(const void *data) { return (floats)(load_u16(data) << 16); }

static inline words load_packed(int bits, const uint8_t *data, int vector) {
    const size_t bytes = (size_t)bits * LANES / 8;
    int32_t first, last;
    memcpy(&first, data + vector * bytes, sizeof first);
    memcpy(&last, data + (vector + 1) * bytes - sizeof last, sizeof last);
    const __m512i both =
        bits == 2 ? _mm512_set1_epi32(first) : _mm512_mask_set1_epi32(_mm512_set1_epi32(first), 0xff00, last);
    return (words)both << (32 - bits - evens / 2 * bits % 32);
}

static inline words low_halves(words a, words b) {
    return (words)_mm512_permutex2var_epi16((__m512i)a, (__m512i)(evens * 0x20002 + 0x20000), (__m512i)b);
}
static inline words high_halves(words a, words b) {
    return (words)_mm512_permutex2var_epi16((__m512i)a, (__m512i)(evens * 0x20002 + 0x30001), (__m512i)b);
}

#define OF_WIDTH(bits, name, a, b)                                         \
    (words)((bits) == 8 ? _mm512_##name##_epi8((__m512i)(a), (__m512i)(b)) \
                        : _mm512_##name##_epi16((__m512i)(a), (__m512i)(b)))

static inline words splat_narrow(int bits, int value) {
    return (words)(bits == 8 ? _mm512_set1_epi8((char)value) : _mm512_set1_epi16((short)value));
}
static inline words narrow_minimum(int bits, words a, words b) { return OF_WIDTH(bits, min, a, b); }
static inline words narrow_maximum(int bits, words a, words b) { return OF_WIDTH(bits, max, a, b); }
static inline words saturating_sum(int bits, words a, words b) { return OF_WIDTH(bits, adds, a, b); }
static inline int equal_bytes(int bits, words a, words b) {
    return bits / 8 *
           __builtin_popcountll(bits == 8 ? _mm512_cmpeq_epi8_mask((__m512i)a, (__m512i)b)
                                          : _mm512_cmpeq_epi16_mask((__m512i)a, (__m512i)b));
}

/* Packing works within each 128 bits, so each of those gets four lanes of each vector in turn. */
static inline words saturate(int bits, words a, words b) {
    return (words)(bits == 8 ? _mm512_packs_epi16((__m512i)a, (__m512i)b)
                             : _mm512_packs_epi32((__m512i)a, (__m512i)b));
}

static inline __m512i in_order(__m512i bytes) {
    const words order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    return _mm512_permutexvar_epi32((__m512i)order, bytes);
}

static inline words to_bytes(words a, words b) {
    return (words)in_order(_mm512_packus_epi16((__m512i)a, (__m512i)b));
}

static inline __m512i join_pairs(int bits, words bytes) {
    return _mm512_maddubs_epi16(in_order((__m512i)(bytes & ((1U << bits) - 1) * 0x1010101)),
                                _mm512_set1_epi16((short)(0x100 << bits | 1)));
}

static inline words to_nibbles(words a, words b) {
    return (words)_mm512_permutexvar_epi64(_mm512_set_epi64(7, 5, 3, 1, 6, 4, 2, 0),
                                           _mm512_packus_epi16(join_pairs(4, a), join_pairs(4, b)));
}

static inline void store_packed(int bits, void *data, words bytes, bool bypass_cache) {
    const __m512i pairs = join_pairs(bits, bytes);
    if (bits == 2) {
        _mm_storeu_si128(data, _mm512_cvtepi32_epi8(_mm512_madd_epi16(pairs, _mm512_set1_epi32(0x100001))));
        return;
    }
    const __m256i packed = _mm512_cvtepi16_epi8(pairs);
    if (bypass_cache) {
        _mm_stream_si128(data, _mm256_castsi256_si128(packed));
        _mm_stream_si128((__m128i *)data + 1, _mm256_extracti128_si256(packed, 1));
    } else {
        _mm256_storeu_si256(data, packed);
    }
}

static inline words narrow_to_f16(floats a, floats b) {
    const __m512i low = _mm512_castsi256_si512(_mm512_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT));
    return (words)_mm512_inserti64x4(low, _mm512_cvtps_ph(b, _MM_FROUND_TO_NEAREST_INT), 1);
}

static inline void store_past_cache(void *data, words a) {
    if (__builtin_expect((uintptr_t)data % sizeof a == 0, 1)) {
        _mm512_stream_si512(data, (__m512i)a);
        return;
    }
    __m128i *quarters = data;
    _mm_stream_si128(quarters, _mm512_castsi512_si128((__m512i)a));
    _mm_stream_si128(quarters + 1, _mm512_extracti32x4_epi32((__m512i)a, 1));
    _mm_stream_si128(quarters + 2, _mm512_extracti32x4_epi32((__m512i)a, 2));
    _mm_stream_si128(quarters + 3, _mm512_extracti32x4_epi32((__m512i)a, 3));
}

static void fence() { _mm_sfence(); }

#include "kernels/body/table.h"
