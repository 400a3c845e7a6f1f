// The weights of a span, which is where unfiltered rows spend their time.
#ifndef SAMPLER_CPU_WEIGH_H
#define SAMPLER_CPU_WEIGH_H

#include "spans.h"

enum {
    // As many vectors as the registers hold the steps of.
    INTERLEAVED = LANES == 8 || LANES == 1 ? 4 : MOST_INTERLEAVED,
    TALLY_CAPACITY = 2048,
};

typedef enum { STORE_WEIGHTS = 1, SUM_WEIGHTS = 2 } WeightUse;

SHARED void use_weights(int uses, Floats weights, Floats factor, char *to, int position,
                        Tally *tally) {
    if (uses & SUM_WEIGHTS)
        tally_add(tally, weights);
    else
        weights *= factor;
    if (uses & STORE_WEIGHTS) store(to + (ptrdiff_t)position * 4, weights);
}

// Stores the weights, sums them, or both. Those that are only stored are multiplied by `factor`.
SHARED uint64_t weigh_span(int uses, const Measure *measure, Source values, int count, float factor,
                           char *to) {
    const Measure local = *measure; // stores cannot alias a copy
    uint64_t total = 0;
    for (int first = 0; first < count; first += TALLY_CAPACITY) {
        const int end = smaller(first + TALLY_CAPACITY, count);
        Tally tally = empty_tally();
        int i = first;
        const bool from_logits = local.kind == MEASURE_LOGITS || local.kind == MEASURE_RESIDUAL;
        for (; from_logits && i + INTERLEAVED * LANES <= end; i += INTERLEAVED * LANES) {
            Floats weights[INTERLEAVED];
            for (int v = 0; v < INTERLEAVED; v++)
                weights[v] = logit_gap(&local, source_load(&values, i + v * LANES));
            exp2_of_products(weights, INTERLEAVED, splat(local.scale));
            for (int v = 0; v < INTERLEAVED; v++)
                use_weights(uses, weights[v], splat(factor), to, i + v * LANES, &tally);
        }
        for (; i < end; i += LANES)
            use_weights(uses, weight_of(&local, local.kind, source_load(&values, i)), splat(factor),
                        to, i, &tally);
        if (uses & SUM_WEIGHTS) total += tally_total(tally, end - first);
    }
    return total;
}

static uint64_t sum_weights(const Measure *measure, Span values, int count) {
    return weigh_span(SUM_WEIGHTS, measure, span_source(values), count, 1.0F, NULL);
}

static void store_weights(const Measure *measure, Span values, int count, float factor, void *to) {
    weigh_span(STORE_WEIGHTS, measure, span_source(values), count, factor, to);
}

#endif
