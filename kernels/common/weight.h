// A token's weight, and exact sums of weights.
//
// Weights come from IEEE addition, multiplication and FMA alone, and are summed as integers, so
// neither the machine nor the order of a sum changes any bit.
#ifndef SAMPLER_COMMON_WEIGHT_H
#define SAMPLER_COMMON_WEIGHT_H

#include "lanes.h"
#include "portable.h"

#define LOG2_E 0x1.715476p0F

// 2^24 weights of 1 still fit in 64 bits.
#define FRACTION_BITS 39
#define UNIT_WEIGHT ((uint64_t)1 << FRACTION_BITS)

// Adding this to a float under 2^22 in size leaves its nearest integer in the low bits.
#define ROUNDER 0x1.8p23F

typedef enum {
    MEASURE_COUNT,    // one fixed-point unit a token
    MEASURE_LOGITS,   // 2^((x * prescale + shift) * scale)
    MEASURE_GIVEN,    // x * prescale * scale, both powers of two
    MEASURE_RESIDUAL, // max(p - q, 0), where p is MEASURE_LOGITS times `reciprocal`
} MeasureKind;

// What each token adds to a sum. Never more than 1.
typedef struct {
    int kind;
    float prescale;
    float shift;
    float scale;
    float reciprocal;
} Measure;

// Whether a token's measure is its weight, and neither a count nor a residual.
INLINE bool is_plain_weight(Measure measure) {
    return measure.kind == MEASURE_LOGITS || measure.kind == MEASURE_GIVEN;
}

INLINE Measure measure_count(void) {
    const Measure measure = {MEASURE_COUNT, 0.0F, 0.0F, 0.0F, 0.0F};
    return measure;
}

// Logits and temperature are first scaled by a power of two, so that neither x - max nor
// 1 / temperature overflows where the true quotient is finite. The thresholds only need to be far
// from both ordinary values and float32's limits of 2^-126 and 2^128.
INLINE float prescale_for(float max, float temperature) {
    if (temperature > 0x1p100F || (temperature > 1.0F && max > 0x1p100F)) return 0.25F;
    return temperature < 0x1p-100F && fabsf(max) < 0x1p90F ? 0x1p32F : 1.0F;
}

// The floor keeps 1 / temperature finite. It is only reached where the maximum is too large to
// scale up, and then every smaller logit has no weight with or without it.
INLINE float prescaled_temperature(float temperature, float prescale) {
    const float scaled = temperature * prescale;
    return scaled > 0x1p-120F ? scaled : 0x1p-120F;
}

// Never -0.0, so that it does not matter which zero a maximum chose.
INLINE float shift_for(float max, float prescale) { return 0.0F - max * prescale; }

INLINE Measure measure_logits(float max, float temperature) {
    const float prescale = prescale_for(max, temperature);
    const Measure measure = {MEASURE_LOGITS, prescale, shift_for(max, prescale),
                             LOG2_E / prescaled_temperature(temperature, prescale), 0.0F};
    return measure;
}

// Brings the largest weight into [0.5, 1). One factor cannot reach from either end of float32's
// range, so there a prescale goes first.
INLINE Measure measure_given(float max) {
    const float prescale = max < 0x1p-64F ? 0x1p64F : max > 0x1p64F ? 0x1p-64F : 1.0F;
    const int exponent = (int)(bits_of(max * prescale) >> 23) - 126;
    const Measure measure = {MEASURE_GIVEN, prescale, 0.0F, power_of_two(-exponent), 0.0F};
    return measure;
}

enum { MOST_INTERLEAVED = 8 };

// Replaces each of `count` gaps <= 0 with 2^(gap * scale), within a relative 2e-7. That is exactly
// 1 for a gap of 0, and exactly 0 under 2^-125.5 and for -inf and NaN. It is not monotonic, so
// tokens are ranked by logit. Each step waits for the one before, so several gaps take their steps
// in turn.
INLINE void exp2_of_products(Floats *gaps, int count, Floats scale) {
    ASSERT(count <= MOST_INTERLEAVED);
    // From tools/polynomials.py, but for the last bits of the last. The constant term comes first.
    const float coefficients[] = {1.0F,           0x1.62e42ap-1F, 0x1.ebf9bcp-3F,
                                  0x1.c6b752p-5F, 0x1.3cea88p-7F, 0x1.5bba18p-10F};
    Floats rounded[MOST_INTERLEAVED];
    Floats fractions[MOST_INTERLEAVED];
    Floats powers[MOST_INTERLEAVED];
    for (int i = 0; i < count; i++) rounded[i] = fused(gaps[i], scale, splat(ROUNDER));
    for (int i = 0; i < count; i++)
        fractions[i] = fused(gaps[i], scale, splat(ROUNDER) - rounded[i]);
    for (int i = 0; i < count; i++) powers[i] = splat(coefficients[5]);
    for (int power = 4; power >= 0; power--)
        for (int i = 0; i < count; i++)
            powers[i] = fused(fractions[i], powers[i], splat(coefficients[power]));
    // The whole part goes into the exponent's bits. From -125 up, that leaves a normal float.
    for (int i = 0; i < count; i++)
        gaps[i] = or_zero(at_least(rounded[i], splat(ROUNDER - 125.0F)),
                          as_floats(as_words(powers[i]) + (as_words(rounded[i]) << 23)));
}

INLINE Floats exp2_of_product(Floats gap, Floats scale) {
    exp2_of_products(&gap, 1, scale);
    return gap;
}

INLINE Floats logit_gap(const Measure *measure, Floats logits) {
    if (IS_KNOWN(measure->prescale == 1.0F) && measure->prescale == 1.0F)
        return logits + splat(measure->shift);
    return fused(logits, splat(measure->prescale), splat(measure->shift));
}

INLINE Floats logit_weight(const Measure *measure, Floats logits) {
    return exp2_of_product(logit_gap(measure, logits), splat(measure->scale));
}

// `kind` is the measure's, passed apart so that a loop can fix it at compile time. For
// MEASURE_RESIDUAL, pass the result on to residual_weight.
INLINE Floats weight_of(const Measure *measure, int kind, Floats values) {
    if (kind == MEASURE_COUNT) return splat(0x1p-39F);
    if (kind != MEASURE_GIVEN) return logit_weight(measure, values);
    return or_zero(above(values, splat(0.0F)),
                   values * splat(measure->prescale) * splat(measure->scale));
}

INLINE Floats residual_weight(const Measure *measure, Floats weights, Floats draft_probs) {
    const Floats excess = weights * splat(measure->reciprocal) - draft_probs;
    return or_zero(above(excess, splat(0.0F)), excess);
}

// A sum of weights rounded to FRACTION_BITS, in two 32-bit halves: three additions split a weight
// faster than any machine converts it to 64 bits.
typedef struct {
    Words high;
    Words low;
} Tally;

// Floats near these are 2^-19 and 2^-39 apart. So adding the first rounds a weight to 19 fraction
// bits, and adding the second rounds what that left out to 39. Their sum is a float too, which
// makes the split exact.
#define HIGH_ROUNDER 0x1.8p4F
#define LOW_ROUNDER 0x1.8p-16F

INLINE Tally empty_tally(void) {
    const Tally tally = {as_words(splat(0.0F)), as_words(splat(0.0F))};
    return tally;
}

INLINE void tally_add(Tally *tally, Floats weights) {
    const Floats high = weights + splat(HIGH_ROUNDER);
    tally->high += as_words(high);
    tally->low += as_words(weights + (splat(HIGH_ROUNDER + LOW_ROUNDER) - high));
}

// A weight adds up to 2^19 steps of either sign to the low half, and 2^12 of those could overflow
// an int32.
enum { TALLY_CAPACITY = 2048 };

// The value of halves that were summed over `terms` weights.
INLINE uint64_t tally_value(uint32_t high, uint32_t low, int terms) {
    ASSERT(terms <= TALLY_CAPACITY);
    high -= (uint32_t)terms * bits_of(HIGH_ROUNDER);
    low -= (uint32_t)terms * bits_of(LOW_ROUNDER);
    return ((uint64_t)high << 20) + (uint64_t)(int64_t)(int32_t)low;
}

// What one weight adds to a tally.
INLINE uint64_t fixed_point(float weight) { return (uint64_t)llrintf(weight * 0x1p39F); }

INLINE uint64_t fixed_weight(const Measure *measure, float value) {
    return fixed_point(first_lane(weight_of(measure, measure->kind, splat(value))));
}

#endif
