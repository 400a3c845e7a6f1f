// Which tokens are kept: every filter, order and tie rule, as one cut.
#ifndef SAMPLER_COMMON_FILTERS_H
#define SAMPLER_COMMON_FILTERS_H

#include "primitives.h"

SHARED Measure measure_weights(const Job *job, float max, float temperature) {
    return job->from_logits ? measure_logits(max, temperature) : measure_given(max);
}

SHARED Rank min_p_cut(const Job *job, float max, float temperature, float min_p) {
    if (min_p == 0.0F) return KEEP_ALL;
    const double log_slack = -1.0000050000333335e-5; // ln(FILTER_SLACK)
    const double lowest = job->from_logits ? max + temperature * (precise_log(min_p) + log_slack)
                                           : max * (min_p * FILTER_SLACK);
    if (lowest <= -FLT_MAX) return KEEP_ALL;
    const float nearest = (float)lowest;
    return cut_at_value(nearest < lowest ? next_above(nearest) : nearest);
}

// The shortest cut that has top_p's share of the weight that `shared` keeps, or `within` if that is
// shorter. Bounds on that weight will do where both give one cut.
SHARED Rank top_p_cut(Row *row, Measure weights, uint64_t top_p, Rank shared, Rank within) {
    Bounds total = {0, 0};
    if (shared == KEEP_ALL) total = row_estimate(row, weights, top_p, within);
    for (;; total.high = 0) {
        if (total.high == 0) total.low = total.high = row_total(row, weights, shared, false);
        const Rank cut = row_select(row, weights, fraction_of(total.high, top_p) + 1, within,
                                    shared == KEEP_ALL ? total.high : 0);
        if (total.low == total.high ||
            row_total(row, weights, cut + 1, false) <= fraction_of(total.low, top_p))
            return cut;
    }
}

SHARED float filter_temperature(const Job *job, const Setting *settings) {
    const float temperature = settings[ARG_TEMPERATURE].real;
    return temperature == 0.0F || job->order == ORDER_LLAMA_CPP ? 1.0F : temperature;
}

// Whether kept_cut is likely to ask for an estimate, for a back end that must prepare one.
SHARED bool expects_estimate(const Job *job, const Setting *settings) {
    return settings[ARG_TOP_P].fraction != TOP_P_OFF && settings[ARG_TEMPERATURE].real != 0.0F &&
           (job->order == ORDER_JOINT || settings[ARG_TOP_K].integer <= 0);
}

SHARED Rank kept_cut(Row *row, const Job *job, const Setting *settings, float max) {
    const bool greedy = settings[ARG_TEMPERATURE].real == 0.0F;
    const bool keep_ties = job->keep_ties && !greedy;
    const float temperature = filter_temperature(job, settings);
    const int64_t top_k = greedy ? 1 : settings[ARG_TOP_K].integer;
    const uint64_t top_p = top_k == 1 ? TOP_P_OFF : settings[ARG_TOP_P].fraction;
    const Rank by_min_p = min_p_cut(job, max, temperature, settings[ARG_MIN_P].real);

    // The tokens whose weight top_p takes its share of. Unless that hides min_p from top_k,
    // top_k's search can stop at min_p's cut.
    const bool share_of_top_k = job->order == ORDER_TRANSFORMERS || job->order == ORDER_LLAMA_CPP;
    Rank shared = share_of_top_k && top_p != TOP_P_OFF ? KEEP_ALL : by_min_p;
    if (top_k > 0 && top_k < job_row_length(job)) {
        // Zero weights add nothing wherever they rank, and there may be a great many.
        if (!job->from_logits) shared = shorter_cut(shared, cut_at_value(next_above(0.0F)));
        shared = row_select(row, measure_count(), (uint64_t)top_k, shared, 0);
        if (keep_ties) shared = cut_with_ties(shared);
    }
    const Rank cut = shorter_cut(shared, by_min_p);
    if (top_p == TOP_P_OFF) return cut;

    if (job->order == ORDER_JOINT) shared = KEEP_ALL;
    const Rank nucleus = top_p_cut(row, measure_weights(job, max, temperature), top_p, shared, cut);
    return keep_ties ? cut_with_ties(nucleus) : nucleus;
}

#endif
