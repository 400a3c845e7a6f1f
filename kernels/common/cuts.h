// What filters leave of a row, and the cuts that need no search.
#ifndef SAMPLER_COMMON_CUTS_H
#define SAMPLER_COMMON_CUTS_H

#include "active_filters.h"
#include "primitives.h"

// What a row's filters leave: the tokens that the cut keeps, of those that are not hidden.
typedef struct {
    Priority cut;
    float max;       // of them
    uint32_t hidden; // as Saved has it
    // Where any token is hidden: for logprobs the scored token's rank, and for a step their number.
    uint32_t ahead;
} Survivors;

INLINE Survivors survivors_of(float max, Priority cut) {
    const Survivors kept = {cut, max, 0, 0};
    return kept;
}

// For what row_max gave.
INLINE bool has_maximum(const Job *job, float max) {
    return max > (job->from_logits ? -INFINITY : 0.0F) && max <= FLT_MAX;
}

INLINE float rounded_up(double value) {
    if (value <= -FLT_MAX) return -FLT_MAX;
    const float nearest = (float)value;
    return nearest < value ? next_above(nearest) : nearest;
}

INLINE Priority cut_reaching(double lowest) { return cut_at_value(rounded_up(lowest)); }
INLINE Priority cut_above(double value) { return cut_at_value(next_above(-rounded_up(-value))); }

INLINE Measure measure_weights(const Job *job, float max, float temperature) {
    return job->from_logits ? measure_logits(max, temperature) : measure_given(max);
}

INLINE Priority min_p_cut(const Job *job, float max, float temperature, float min_p) {
    if (min_p == 0.0F) return KEEP_ALL;
    const double log_slack = -1.0000050000333335e-5; // ln(FILTER_SLACK)
    return cut_reaching(job->from_logits ? max + temperature * (precise_log(min_p) + log_slack)
                                         : max * (min_p * FILTER_SLACK));
}

// A cut below which every weight is exactly 0. Weights are 0 under 2^-125.5, which is e^-87, and 90
// leaves room for rounding.
INLINE Priority weightless_cut(const Job *job, float max, float temperature) {
    if (!job->from_logits) return cut_at_value(next_above(0.0F));
    return shorter_cut(KEEP_ALL, cut_at_value(max - 90.0F * temperature));
}

#endif
