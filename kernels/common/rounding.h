// Rows of a dtype with more digits than float32 are rounded to it as they are read. Far from 0 that
// can move the gaps between likely logits, and such a row is refused rather than misread.
#ifndef SAMPLER_COMMON_ROUNDING_H
#define SAMPLER_COMMON_ROUNDING_H

#include "elements.h"
#include "priority.h"

// How far a gap may move, in temperatures: a probability then moves by a thousandth of itself.
#define GAP_TOLERANCE 0x1p-10F
// Tokens more temperatures than this below the first weigh at most e^-16 of it, or 1.1e-7.
#define LIKELY_GAP 16.0F

INLINE bool is_wider_than_float32(int dtype) {
    return dtype != SAMPLER_FLOAT32 && element_bytes(dtype) >= 4;
}

// Models' logits stay well under 1,024, where float32 still resolves 2^-14. Weights lose digits
// only where they are subnormal.
INLINE bool rounding_may_matter(int dtype, bool from_logits, float max) {
    return (from_logits ? fabsf(max) >= 1024.0F : max < 0x1p-126F) && is_wider_than_float32(dtype);
}

// What a row's rounding is judged by.
typedef struct {
    double lowest; // of the likely values
    double highest;
    double magnifier; // makes errors large enough for a float
    float tolerance;  // after that
} RoundingTest;

INLINE RoundingTest rounding_test(bool from_logits, float max, float temperature) {
    const double reach = (double)LIKELY_GAP * temperature + fabsf(max) * 0x1p-24F;
    const RoundingTest of_logits = {max - reach, max + reach, 1.0, GAP_TOLERANCE * temperature};
    const RoundingTest of_weights = {0.0, 1.0, 0x1p64, max * (0x1p64F * GAP_TOLERANCE)};
    return from_logits ? of_logits : of_weights;
}

// Keys of the largest error upwards and of the largest downwards, or 0. Both merge by their
// maximum.
typedef struct {
    uint32_t up;
    uint32_t down;
} RoundingErrors;

INLINE void note_rounding(RoundingErrors *errors, const RoundingTest *test, const char *address,
                          int dtype) {
    const double value = dtype == SAMPLER_FLOAT64  ? read_double(address, dtype)
                         : dtype == SAMPLER_UINT64 ? (double)*(const Loose64 *)address
                                                   : (double)read_integer(address, dtype);
    const float error = (float)(((float)value - value) * test->magnifier);
    const uint32_t likely = -(uint32_t)((value >= test->lowest) & (value <= test->highest));
    errors->up = larger_key(errors->up, key_of(error) & likely);
    errors->down = larger_key(errors->down, key_of(-error) & likely);
}

// An error that all likely values share moves no gap.
INLINE bool rounding_is_harmless(RoundingErrors errors, const RoundingTest *test) {
    return errors.up == 0 || value_of_key(errors.up) + value_of_key(errors.down) <= test->tolerance;
}

#endif
