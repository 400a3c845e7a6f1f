// What a dense result holds for each token.
#ifndef SAMPLER_COMMON_OUTPUT_H
#define SAMPLER_COMMON_OUTPUT_H

#include "lanes.h"
#include "logarithm.h"
#include "weight.h"

typedef enum {
    OUTPUT_FILL,   // no token is read
    OUTPUT_LOGITS, // as they were
    OUTPUT_PROBS,
    OUTPUT_GIVEN_PROBS,
    OUTPUT_LOGPROBS,
} OutputKind;

typedef struct {
    int kind;
    float fill; // for tokens that are not kept
    Measure measure;
    float factor;    // 1 / total for PROBS, the total for GIVEN_PROBS, 1 / temperature for LOGPROBS
    float log_total; // for LOGPROBS
} Output;

// The sum that weights are divided by: total * e^lead. The lead is 0 unless a sink outweighs the
// largest token. Then it is the gap between the two, which keeps the total in range.
typedef struct {
    uint64_t total;
    float lead;
} Normaliser;

INLINE float exp_of(float exponent) {
    return first_lane(exp2_of_product(splat(exponent), splat(LOG2_E)));
}

INLINE Normaliser normaliser_with_sink(uint64_t total, float max, float temperature, float sink) {
    Normaliser normaliser = {total, 0.0F};
    if (sink == -INFINITY) return normaliser;
    const double peak = max == 0.0F || temperature == 1.0F ? max : (double)max / temperature;
    const float gap = (float)(sink - peak);
    if (gap <= 0.0F) {
        normaliser.total += fixed_point(exp_of(gap));
    } else {
        normaliser.total = UNIT_WEIGHT + (uint64_t)fminf((float)total * exp_of(-gap), 0x1p63F);
        normaliser.lead = gap;
    }
    return normaliser;
}

INLINE Output output_constant(int kind, float fill) {
    const Output output = {kind, fill, measure_count(), 0.0F, 0.0F};
    return output;
}

INLINE Output output_probs(Measure measure, Normaliser normaliser) {
    const float total = (float)normaliser.total * 0x1p-39F;
    Output output = {OUTPUT_GIVEN_PROBS, 0.0F, measure, total, 0.0F};
    if (measure.kind == MEASURE_GIVEN) return output;
    output.kind = OUTPUT_PROBS;
    output.factor = (normaliser.lead > 0.0F ? exp_of(-normaliser.lead) : 1.0F) / total;
    return output;
}

INLINE Output output_logprobs(Measure measure, Normaliser normaliser, float temperature) {
    // The first token weighs one unit and no token more, so a total lies between 1 and 2^24 + 1
    // units. Only a row that changed during the call gives another.
    const bool is_possible = normaliser.total - UNIT_WEIGHT <= UNIT_WEIGHT << 24;
    const Logarithm log =
        logarithm_of(is_possible ? normaliser.total : UNIT_WEIGHT, -FRACTION_BITS);
    const Output output = {OUTPUT_LOGPROBS, -INFINITY, measure,
                           1.0F / prescaled_temperature(temperature, measure.prescale),
                           fmaf((float)log.twos, (float)LN_2, log.rest) + normaliser.lead};
    return output;
}

INLINE Floats probability_of(const Output *output, Floats weights) {
    return weights * splat(output->factor);
}

// For kept tokens. `kind` is the output's, passed apart so that a loop can fix it at compile time.
// A token at -inf gives the fill by itself.
INLINE Floats output_of(const Output *output, int kind, Floats values) {
    const Measure *measure = &output->measure;
    switch (kind) {
    case OUTPUT_PROBS: return probability_of(output, logit_weight(measure, values));
    // A true division, so that a lone weight gives exactly 1.
    case OUTPUT_GIVEN_PROBS:
        return weight_of(measure, MEASURE_GIVEN, values) / splat(output->factor);
    case OUTPUT_LOGPROBS:
        return fused(logit_gap(measure, values), splat(output->factor), splat(-output->log_total));
    default: return values;
    }
}

// For softmax, where weights were kept from the total: `values` are those for OUTPUT_PROBS, and
// logits for OUTPUT_LOGPROBS.
INLINE Floats finish_output(const Output *output, int kind, Floats values) {
    if (kind == OUTPUT_PROBS) return probability_of(output, values);
    return output_of(output, OUTPUT_LOGPROBS, values);
}

INLINE float output_value(const Output *output, float value) {
    return first_lane(output_of(output, output->kind, splat(value)));
}

#endif
