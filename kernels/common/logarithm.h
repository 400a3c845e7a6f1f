// A natural logarithm from IEEE operations alone, so that it has the same bits everywhere.
#ifndef SAMPLER_COMMON_LOGARITHM_H
#define SAMPLER_COMMON_LOGARITHM_H

#include "lanes.h"

#define LN_2 0.6931471805599453

// twos * ln 2 + rest, with the rest within 1e-7 and exactly 0 for a power of two.
typedef struct {
    int twos;
    float rest;
} Logarithm;

// ln((1 + s) / (1 - s)) for s within 1/5 of 0. Taylor's series up to s^9, whose next term is under
// 4e-9.
INLINE Floats twice_atanh(Floats s) {
    const Floats square = s * s;
    Floats series = fused(square, splat(2.0F / 9), splat(2.0F / 7));
    series = fused(square, series, splat(2.0F / 5));
    series = fused(square, series, splat(2.0F / 3));
    return fused(square * s, series, splat(2.0F) * s);
}

// ln(count * 2^exponent)
INLINE Logarithm logarithm_of(uint64_t count, int exponent) {
    ASSERT(count >= 2 && count < (uint64_t)3 << 62);
    const int top = highest_bit(count);
    const int nearest = top + (int)((count >> (top - 1)) & 1);
    // Subtracting as integers keeps every digit of a count just above a power of two.
    const float excess =
        (float)(int64_t)(count - ((uint64_t)1 << nearest)) * power_of_two(-nearest);
    const float s = excess / (2.0F + excess); // in [-1/7, 1/5]; ln(1 + excess) is 2 atanh(s)
    const Logarithm result = {nearest + exponent, first_lane(twice_atanh(splat(s)))};
    return result;
}

// The value may be subnormal.
INLINE double precise_log(float value) {
    ASSERT(value > 0.0F && value <= 1.0F);
    const uint32_t bits = bits_of(value * 0x1p64F);
    // 214 is the exponent's bias of 127, the 23 bits of the fraction, and the 64 above.
    const Logarithm parts = logarithm_of((bits & 0x7FFFFFU) | 0x800000U, (int)(bits >> 23) - 214);
    return parts.twos * LN_2 + parts.rest;
}

#endif
