// Lane operations for AVX-512. scalar.h says what each one does.
#ifndef SAMPLER_COMMON_LANES_AVX512_H
#define SAMPLER_COMMON_LANES_AVX512_H

#include "../portable.h"
#include "target.h"

#include <immintrin.h>

BEGIN_TARGET("avx512f,avx512bw,avx512dq,avx512vl,fma,f16c,popcnt,bmi,bmi2")

enum { LANES = 16 };
typedef __m512 Floats;
typedef uint32_t Words __attribute__((vector_size(64)));
typedef __mmask16 Flags;

INLINE Floats splat(float value) { return _mm512_set1_ps(value); }
INLINE float first_lane(Floats values) { return _mm512_cvtss_f32(values); }
INLINE Words as_words(Floats values) { return (Words)values; }
INLINE Floats as_floats(Words words) { return (Floats)words; }
INLINE Floats fused(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
INLINE Flags at_least(Floats a, Floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_GE_OQ); }
INLINE Flags above(Floats a, Floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_GT_OQ); }
INLINE Floats choose(Flags flags, Floats yes, Floats no) {
    return _mm512_mask_mov_ps(no, flags, yes);
}
// On integers, so that the mask folds into the addition that ends a weight.
INLINE Floats or_zero(Flags flags, Floats values) {
    return (Floats)_mm512_maskz_mov_epi32(flags, (__m512i)values);
}

INLINE Floats load(const void *address) { return _mm512_loadu_ps(address); }
INLINE Floats load_float16(const void *address) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(address));
}
INLINE Floats load_bfloat16(const void *address) {
    return as_floats((Words)_mm512_cvtepu16_epi32(_mm256_loadu_si256(address)) << 16);
}
INLINE void store(void *address, Floats values) { _mm512_storeu_ps(address, values); }
INLINE void store_float16(void *address, Floats values) {
    _mm256_storeu_si256(address, _mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}
INLINE void store_upper_halves(void *address, Words words) {
    _mm256_storeu_si256(address, _mm512_cvtepi32_epi16((__m512i)(words >> 16)));
}

INLINE Floats maximum(Floats a, Floats b) { return _mm512_max_ps(a, b); }
INLINE Flags neither_nan(Floats a, Floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_ORD_Q); }
INLINE Flags both(Flags a, Flags b) { return a & b; }
INLINE uint32_t bits_of_flags(Flags flags) { return flags; }
INLINE Flags flags_of_bits(uint32_t bits) { return (Flags)bits; }
INLINE uint32_t bits_of_booleans(const void *bytes) {
    const __m256i booleans = _mm256_loadu_si256(bytes);
    return _mm256_test_epi8_mask(booleans, booleans);
}
// A test of broadcast memory is quicker than a move to a mask register.
INLINE Floats choose_by_bits(uint32_t bits, int first, Floats yes, Floats no) {
    const Words lanes = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const Words lane_bits = 1U << (lanes + (uint32_t)first);
    return choose(_mm512_test_epi32_mask((__m512i)lane_bits, _mm512_set1_epi32((int)bits)), yes,
                  no);
}
// Merging into the source avoids the false dependency that the zeroing form has on Zen.
INLINE Floats compress(Flags flags, Floats values) {
    return _mm512_mask_compress_ps(values, flags, values);
}
INLINE Floats floats_from_integers(Words words) { return _mm512_cvtepi32_ps((__m512i)words); }
INLINE Words integers_from_floats(Floats values) { return (Words)_mm512_cvttps_epi32(values); }
INLINE Words multiply_high(Words words, uint32_t factor) {
    const __m512i factors = _mm512_set1_epi32((int)factor);
    const __m512i even = _mm512_mul_epu32((__m512i)words, factors);
    const __m512i odd = _mm512_mul_epu32(_mm512_srli_epi64((__m512i)words, 32), factors);
    return (Words)_mm512_mask_shuffle_epi32(odd, 0x5555, even, _MM_PERM_CDAB);
}
INLINE uint32_t first_word(Words words) { return words[0]; }
INLINE float max_of_lanes(Floats values) { return _mm512_reduce_max_ps(values); }
INLINE float float_sum_of_lanes(Floats values) { return _mm512_reduce_add_ps(values); }
INLINE Words look_up(Words table, Words lanes) {
    return (Words)_mm512_permutexvar_epi32((__m512i)lanes, (__m512i)table);
}
INLINE uint32_t sum_of_lanes(Words words) {
    const __m256i eight = _mm256_add_epi32(_mm512_castsi512_si256((__m512i)words),
                                           _mm512_extracti64x4_epi64((__m512i)words, 1));
    __m128i four = _mm_add_epi32(_mm256_castsi256_si128(eight), _mm256_extracti128_si256(eight, 1));
    four = _mm_add_epi32(four, _mm_shuffle_epi32(four, 0x4E));
    return (uint32_t)_mm_cvtsi128_si32(_mm_add_epi32(four, _mm_shuffle_epi32(four, 0xB1)));
}

#endif
