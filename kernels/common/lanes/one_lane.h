// The lane operations that kernels/common is written in, on one float at a time. GPU threads and
// the scalar CPU path use these.
#ifndef SAMPLER_COMMON_LANES_ONE_LANE_H
#define SAMPLER_COMMON_LANES_ONE_LANE_H

#include "../portable.h"

typedef float Floats;
typedef uint32_t Words;
typedef bool Flags;

INLINE Floats splat(float value) { return value; }
INLINE float first_lane(Floats values) { return values; }
INLINE Words as_words(Floats values) { return bits_of(values); }
INLINE Floats as_floats(Words words) { return float_of(words); }
INLINE Floats floats_from_integers(Words words) { return (float)(int32_t)words; }
// The upper half of each 64-bit product.
INLINE Words multiply_high(Words words, uint32_t factor) {
#ifdef __CUDACC__
    return __umulhi(words, factor); // which nvcc joins with the lower half's multiplication
#else
    return (uint32_t)((uint64_t)words * factor >> 32);
#endif
}
INLINE uint32_t first_word(Words words) { return words; }
INLINE Floats fused(Floats a, Floats b, Floats c) { return fmaf(a, b, c); }
// Either operand, where one is NaN.
INLINE Floats maximum(Floats a, Floats b) { return a > b ? a : b; }
INLINE Flags at_least(Floats a, Floats b) { return a >= b; }
INLINE Flags above(Floats a, Floats b) { return a > b; }
INLINE Floats choose(Flags flags, Floats yes, Floats no) { return flags ? yes : no; }
INLINE Floats or_zero(Flags flags, Floats values) { return flags ? values : 0.0F; }

#endif
