// Sums of weights that are only close, in half the time of exact ones.
#ifndef SAMPLER_CPU_ROUGH_WEIGHT_H
#define SAMPLER_CPU_ROUGH_WEIGHT_H

#include "weigh.h"

#include "../common/logarithm.h"

// A sum of up to 256 rough weights is within 2^-ROUGH_BITS, or 19 parts in 10^7, of the sum of
// their unrounded exact ones. With 16, 8 and 4 lanes, one weight is off by at most 7, 4 and 6
// parts, and is then rounded 13, 20 and 20 times, by 2^-24 or 0.6 parts each. That makes 15, 16 and
// 18 parts.
enum {
    ROUGH_BITS = 19,
    // Separate sums, so that no weight is rounded more often than that.
    ROUGH_SUMS = LANES == 4 ? 4 : 2,
    // Tuned: how many vectors are weighed at once.
    ROUGH_AT_ONCE = LANES == 8 ? 2 : 8,
};

// The exponent is counted in steps of 1 / LANES. 2^x is then a power of two, times one of LANES
// entries of a table, times a polynomial for what is left of a step. tools/polynomials.py derives
// that polynomial. Its leading coefficient is moved into the table, which saves a multiplication.
#define STEP_LOG (LN_2 / LANES)
#define ROUGH_DEGREE (LANES == 16 ? 2 : 3)

typedef struct {
    Floats shift;
    Floats lowest_gap; // where weights stop falling: at 2^-80, far below what counts, yet normal
    Floats steps_per_gap;
    // Each entry is stored less its own steps_as_exponent, which a lookup adds back with the rest.
    Words table;
} RoughMeasure;

INLINE double rough_coefficient(int power) {
    const double s = STEP_LOG;
    const double quadratic[] = {1, s + s * s * s / 32, s * s / 2, 0};
    const double cubic[] = {1 - s * s * s * s / 3072, s, s * s / 2 + s * s * s * s / 96,
                            s * s * s / 6};
    return ROUGH_DEGREE == 2 ? quadratic[power] : cubic[power];
}

INLINE Floats monic_coefficient(int power) {
    return splat((float)(rough_coefficient(power) / rough_coefficient(ROUGH_DEGREE)));
}

INLINE Words steps_as_exponent(Words steps) { return steps << (23 - highest_bit(LANES)); }

INLINE RoughMeasure rough_measure(const Measure *measure) {
    ASSERT(measure->kind == MEASURE_LOGITS && measure->prescale == 1.0F);
    const double lead = rough_coefficient(0) / first_lane(monic_coefficient(0));
    _Alignas(64) float entries[LANES];
    _Alignas(64) uint32_t steps[LANES];
#pragma GCC unroll 16
    for (int step = 0; step < LANES; step++) {
        entries[step] = (float)(lead * exp2((double)step / LANES));
        steps[step] = (uint32_t)step;
    }
    return (RoughMeasure){splat(measure->shift), splat(-80.0F / measure->scale),
                          splat(measure->scale * LANES),
                          as_words(load(entries)) - steps_as_exponent(as_words(load(steps)))};
}

// Each operation waits for the one before, so several vectors take turns. Unless `part_sums` is
// NULL, it gets the weights of the logits from `lowest` up.
INLINE void add_rough_weights(const RoughMeasure *measure, Source logits, int first, Floats *sums,
                              Floats *part_sums, float lowest) {
    Floats rests[ROUGH_AT_ONCE];
    Floats rounded[ROUGH_AT_ONCE];
    Floats polynomials[ROUGH_AT_ONCE];
    for (int v = 0; v < ROUGH_AT_ONCE; v++)
        rests[v] = source_load(&logits, first + v * LANES) + measure->shift;
    for (int v = 0; v < ROUGH_AT_ONCE; v++) rests[v] = maximum(rests[v], measure->lowest_gap);
    for (int v = 0; v < ROUGH_AT_ONCE; v++)
        rounded[v] = fused(rests[v], measure->steps_per_gap, splat(ROUNDER));
    for (int v = 0; v < ROUGH_AT_ONCE; v++)
        rests[v] = fused(rests[v], measure->steps_per_gap, splat(ROUNDER) - rounded[v]);
    for (int v = 0; v < ROUGH_AT_ONCE; v++) {
        const Words steps = as_words(rounded[v]);
        rounded[v] = as_floats(look_up(measure->table, steps) + steps_as_exponent(steps));
    }
    for (int v = 0; v < ROUGH_AT_ONCE; v++)
        polynomials[v] = rests[v] + monic_coefficient(ROUGH_DEGREE - 1);
    for (int power = ROUGH_DEGREE - 2; power >= 0; power--)
        for (int v = 0; v < ROUGH_AT_ONCE; v++)
            polynomials[v] = fused(rests[v], polynomials[v], monic_coefficient(power));
    for (int v = 0; v < ROUGH_AT_ONCE; v++)
        sums[v % ROUGH_SUMS] = fused(polynomials[v], rounded[v], sums[v % ROUGH_SUMS]);
    for (int v = 0; v < ROUGH_AT_ONCE && part_sums; v++) {
        const Flags in_part = at_least(source_load(&logits, first + v * LANES), splat(lowest));
        part_sums[v % ROUGH_SUMS] =
            fused(polynomials[v], or_zero(in_part, rounded[v]), part_sums[v % ROUGH_SUMS]);
    }
}

INLINE uint64_t join_rough_sums(Floats *sums) {
    for (int half = ROUGH_SUMS / 2; half > 0; half /= 2)
        for (int v = 0; v < half; v++) sums[v] += sums[v + half];
    return fixed_point(float_sum_of_lanes(sums[0]));
}

// In fixed point.
typedef struct {
    uint64_t all;
    uint64_t part; // of the logits from some value up, where that was asked for
} RoughTotals;

INLINE RoughTotals rough_totals(const RoughMeasure *measure, Source logits, int count,
                                bool with_part, float lowest) {
    ASSERT(count <= 256 && count % (ROUGH_AT_ONCE * LANES) == 0);
    Floats sums[ROUGH_SUMS];
    Floats part_sums[ROUGH_SUMS];
    for (int v = 0; v < ROUGH_SUMS; v++) sums[v] = part_sums[v] = splat(0.0F);
    for (int i = 0; i < count; i += ROUGH_AT_ONCE * LANES)
        add_rough_weights(measure, logits, i, sums, with_part ? part_sums : NULL, lowest);
    return (RoughTotals){join_rough_sums(sums), with_part ? join_rough_sums(part_sums) : 0};
}

INLINE uint64_t rough_total(const RoughMeasure *measure, Source logits, int count) {
    return rough_totals(measure, logits, count, false, 0.0F).all;
}

#endif
