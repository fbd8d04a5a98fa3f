/* The AVX-512 kernels on a processor that has only AVX2, through SIMDe. */
#include <immintrin.h>

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

/* What SIMDe 0.7 lacks or gets wrong is done on each half. */
#define LOW(a) simde_mm512_castsi512_si256((simde__m512i)(a))
#define HIGH(a) simde_mm512_extracti64x4_epi64((simde__m512i)(a), 1)
#define JOIN(low, high) \
    simde_mm512_inserti64x4(simde_mm512_castsi256_si512((__m256i)(low)), (__m256i)(high), 1)
#define WIDEN_8(widen, a) JOIN(widen(a), widen(_mm_srli_si128(a, 8)))
#define WIDEN_16(widen, a) JOIN(widen(_mm256_castsi256_si128(a)), widen(_mm256_extracti128_si256(a, 1)))

#undef _kortestz_mask16_u8
#undef _mm512_cvtepi8_epi32
#undef _mm512_cvtepu8_epi32
#undef _mm512_cvtepi16_epi32
#undef _mm512_cvtepu16_epi32
#undef _mm512_cvtph_ps
#undef _mm512_cvtps_ph
#undef _mm512_cvtepi32_ps
#undef _mm512_cvtepi32_epi8
#undef _mm512_srai_epi32
#undef _mm512_madd_epi16
#undef _mm512_cmpeq_epi16_mask
#undef _mm512_cvtps_epi32
#undef _mm512_stream_si512

typedef int32_t signed_lanes __attribute__((vector_size(64)));
typedef uint8_t byte_lanes __attribute__((vector_size(16)));

#define _kortestz_mask16_u8(a, b) (((a) | (b)) == 0)
#define _mm512_cvtepi8_epi32(a) WIDEN_8(_mm256_cvtepi8_epi32, a)
#define _mm512_cvtepu8_epi32(a) WIDEN_8(_mm256_cvtepu8_epi32, a)
#define _mm512_cvtepi16_epi32(a) WIDEN_16(_mm256_cvtepi16_epi32, a)
#define _mm512_cvtepu16_epi32(a) WIDEN_16(_mm256_cvtepu16_epi32, a)
#define _mm512_cvtph_ps(a) (simde__m512) WIDEN_16(_mm256_cvtph_ps, a)
#define _mm512_cvtps_ph(a, mode) \
    _mm256_setr_m128i(_mm256_cvtps_ph((__m256)LOW(a), mode), _mm256_cvtps_ph((__m256)HIGH(a), mode))
#define _mm512_cvtepi32_ps(a) __builtin_convertvector((signed_lanes)(a), simde__m512)
#define _mm512_cvtepi32_epi8(a) (__m128i) __builtin_convertvector((signed_lanes)(a), byte_lanes)
#define _mm512_cvtps_epi32(a) JOIN(_mm256_cvtps_epi32((__m256)LOW(a)), _mm256_cvtps_epi32((__m256)HIGH(a)))
#define _mm512_cmpeq_epi16_mask(a, b) (_mm512_cmpge_epi16_mask(a, b) & _mm512_cmpge_epi16_mask(b, a))
#define _mm512_madd_epi16 simde_mm512_madd_epi16 /* its alias has the wrong arguments */
#define _mm512_srai_epi32(a, bits) ((signed_lanes)(a) >> (bits))
#define _mm512_stream_si512(place, a) \
    ((uintptr_t)(place) % 64 ? __builtin_trap() : (void)(*(__m512i *)(place) = (a)))

#include "kernels/isa/avx512.c"
