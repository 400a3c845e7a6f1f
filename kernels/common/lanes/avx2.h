// Lane operations for AVX2. scalar.h says what each one does.
#ifndef SAMPLER_COMMON_LANES_AVX2_H
#define SAMPLER_COMMON_LANES_AVX2_H

#include "../portable.h"
#include "target.h"

#include <immintrin.h>

// For each set of flags, the flagged lanes' numbers. PEXT would do this, but slowly before Zen 3.
static uint8_t flagged_lanes[256][8];

__attribute__((constructor)) static void list_flagged_lanes(void) {
    for (int flags = 0; flags < 256; flags++)
        for (int lane = 0, count = 0; lane < 8; lane++)
            if (flags >> lane & 1) flagged_lanes[flags][count++] = (uint8_t)lane;
}

BEGIN_TARGET("avx2,fma,f16c,popcnt")

enum { LANES = 8 };
typedef __m256 Floats;
typedef uint32_t Words __attribute__((vector_size(32)));
typedef __m256 Flags;

INLINE Floats splat(float value) { return _mm256_set1_ps(value); }
INLINE float first_lane(Floats values) { return _mm256_cvtss_f32(values); }
INLINE Words as_words(Floats values) { return (Words)values; }
INLINE Floats as_floats(Words words) { return (Floats)words; }
INLINE Floats fused(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
INLINE Flags at_least(Floats a, Floats b) { return _mm256_cmp_ps(a, b, _CMP_GE_OQ); }
INLINE Flags above(Floats a, Floats b) { return _mm256_cmp_ps(a, b, _CMP_GT_OQ); }
INLINE Floats choose(Flags flags, Floats yes, Floats no) {
    return _mm256_blendv_ps(no, yes, flags);
}
INLINE Floats or_zero(Flags flags, Floats values) { return _mm256_and_ps(flags, values); }

INLINE Floats load(const void *address) { return (Floats)_mm256_loadu_si256(address); }
INLINE Floats load_float16(const void *address) {
    return _mm256_cvtph_ps(_mm_loadu_si128(address));
}
INLINE Floats load_bfloat16(const void *address) {
    return as_floats((Words)_mm256_cvtepu16_epi32(_mm_loadu_si128(address)) << 16);
}
INLINE void store(void *address, Floats values) { _mm256_storeu_si256(address, (__m256i)values); }
INLINE void store_float16(void *address, Floats values) {
    _mm_storeu_si128(address, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}
INLINE void store_upper_halves(void *address, Words words) {
    const __m256i halves = (__m256i)(words >> 16);
    _mm_storeu_si128(address, _mm_packus_epi32(_mm256_castsi256_si128(halves),
                                               _mm256_extracti128_si256(halves, 1)));
}

INLINE Floats maximum(Floats a, Floats b) { return _mm256_max_ps(a, b); }
INLINE Flags neither_nan(Floats a, Floats b) { return _mm256_cmp_ps(a, b, _CMP_ORD_Q); }
INLINE Flags both(Flags a, Flags b) { return _mm256_and_ps(a, b); }
INLINE uint32_t bits_of_flags(Flags flags) { return (uint32_t)_mm256_movemask_ps(flags); }
INLINE Flags flags_of_bits(uint32_t bits) {
    const Words lane_bits = {1, 2, 4, 8, 16, 32, 64, 128};
    return (Flags)((lane_bits & bits) == lane_bits);
}
INLINE uint32_t bits_of_booleans(const void *bytes) {
    return ~(uint32_t)_mm256_movemask_epi8(
        _mm256_cmpeq_epi8(_mm256_loadu_si256(bytes), _mm256_setzero_si256()));
}
INLINE Floats choose_by_bits(uint32_t bits, int first, Floats yes, Floats no) {
    const Words to_sign = {31, 30, 29, 28, 27, 26, 25, 24};
    return _mm256_blendv_ps(no, yes, as_floats(bits << (to_sign - (uint32_t)first)));
}
INLINE Floats compress(Flags flags, Floats values) {
    const __m128i lanes = _mm_loadu_si64(flagged_lanes[bits_of_flags(flags)]);
    return _mm256_permutevar8x32_ps(values, _mm256_cvtepu8_epi32(lanes));
}
INLINE Floats floats_from_integers(Words words) { return _mm256_cvtepi32_ps((__m256i)words); }
INLINE Words integers_from_floats(Floats values) { return (Words)_mm256_cvttps_epi32(values); }
INLINE Words multiply_high(Words words, uint32_t factor) {
    const __m256i factors = _mm256_set1_epi32((int)factor);
    const __m256i even = _mm256_mul_epu32((__m256i)words, factors);
    const __m256i odd = _mm256_mul_epu32(_mm256_srli_epi64((__m256i)words, 32), factors);
    return (Words)_mm256_blend_epi32(_mm256_srli_epi64(even, 32), odd, 0xAA);
}
INLINE uint32_t first_word(Words words) { return words[0]; }
INLINE float max_of_lanes(Floats values) {
    __m128 four = _mm_max_ps(_mm256_castps256_ps128(values), _mm256_extractf128_ps(values, 1));
    four = _mm_max_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_max_ss(four, _mm_movehdup_ps(four)));
}
INLINE float float_sum_of_lanes(Floats values) {
    __m128 four = _mm256_castps256_ps128(values) + _mm256_extractf128_ps(values, 1);
    four += _mm_movehl_ps(four, four);
    return four[0] + four[1];
}
INLINE Words look_up(Words table, Words lanes) {
    return (Words)_mm256_permutevar8x32_epi32((__m256i)table, (__m256i)lanes);
}
INLINE uint32_t sum_of_lanes(Words words) {
    words += (Words)_mm256_permute2x128_si256((__m256i)words, (__m256i)words, 1);
    words += (Words)_mm256_shuffle_epi32((__m256i)words, 0x4E);
    return words[0] + words[1];
}

#endif
