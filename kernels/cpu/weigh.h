// The weights of a span, which is where unfiltered rows spend their time.
#ifndef SAMPLER_CPU_WEIGH_H
#define SAMPLER_CPU_WEIGH_H

#include "spans.h"

enum {
    // Vectors that are weighed at once: as many as fit in the registers.
    INTERLEAVED = LANES == 8 || LANES == 1 ? 4 : MOST_INTERLEAVED,

};

typedef enum { STORE_WEIGHTS = 1, SUM_WEIGHTS = 2, SUM_LIGHT_WEIGHTS = 4 } WeightUse;

// Floats from this one to its double are 2^-39 apart, so one addition rounds a lighter weight.
enum { LIGHT_EXPONENT = -16 };

// Each light weight adds up to 2^23 steps to a 32-bit sum.
INLINE uint64_t light_tally_total(Tally tally, int count) {
    ASSERT(count < 1 << 9);
    return sum_of_lanes(tally.low) - (uint32_t)count * bits_of(power_of_two(LIGHT_EXPONENT));
}

INLINE void use_weights(int uses, Floats weights, Floats factor, char *to, int position,
                        Tally *tally) {
    if (uses & SUM_WEIGHTS)
        tally_add(tally, weights);
    else if (uses & SUM_LIGHT_WEIGHTS)
        tally->low += as_words(weights + splat(power_of_two(LIGHT_EXPONENT)));
    else
        weights *= factor;
    if (uses & STORE_WEIGHTS) store(to + (ptrdiff_t)position * 4, weights);
}

// Stores the weights of values, adds them to the tally, or both. Those that
// are only stored are multiplied by `factor`.
INLINE void weigh_span(int uses, Measure measure, Source values, int count, float factor, char *to,
                       Tally *tally) {
    const bool from_logits = measure.kind == MEASURE_LOGITS || measure.kind == MEASURE_RESIDUAL;
    int i = 0;
    for (; from_logits && i + INTERLEAVED * LANES <= count; i += INTERLEAVED * LANES) {
        Floats weights[INTERLEAVED];
        for (int v = 0; v < INTERLEAVED; v++)
            weights[v] = logit_gap(&measure, source_load(&values, i + v * LANES));
        exp2_of_products(weights, INTERLEAVED, splat(measure.scale));
        for (int v = 0; v < INTERLEAVED; v++)
            use_weights(uses, weights[v], splat(factor), to, i + v * LANES, tally);
    }
    for (; i < count; i += LANES)
        use_weights(uses, weight_of(&measure, measure.kind, source_load(&values, i)), splat(factor),
                    to, i, tally);
}

static uint64_t sum_weights(const Measure *measure, Span values, int count) {
    Tally tally = empty_tally();
    uint64_t total = 0;
    for (int first = 0; first < count; first += TALLY_CAPACITY, tally = empty_tally()) {
        const int part = smaller(TALLY_CAPACITY, count - first);
        weigh_span(SUM_WEIGHTS, *measure, span_source(values + (ptrdiff_t)first * 4), part, 1.0F,
                   NULL, &tally);
        total += tally_total(tally, part);
    }
    return total;
}

static void store_weights(const Measure *measure, Span values, int count, float factor, void *to) {
    weigh_span(STORE_WEIGHTS, *measure, span_source(values), count, factor, to, NULL);
}

#endif
