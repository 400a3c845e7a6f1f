// Which tokens top_k, top_p and min_p keep, in any order. Each search is bounded by the other
// filters' cuts, which makes this quicker than chain.h.
#ifndef SAMPLER_COMMON_FILTERS_H
#define SAMPLER_COMMON_FILTERS_H

#include "cuts.h"

// The shortest cut that has top_p's share of the weight that `base` keeps, or `within` if that is
// shorter. Bounds on that weight are tried first. The cut for the upper bound is the answer if,
// without its last token, it falls short for the lower bound too.
INLINE Priority top_p_cut(Row *row, Measure weights, uint64_t top_p, Priority base,
                          Priority within) {
    Bounds total = {0, 0};
    if (base == KEEP_ALL) total = row_estimate(row, weights, top_p, within);
    for (;; total.high = 0) {
        if (total.high == 0) total.low = total.high = row_total(row, weights, base, false);
        const Priority cut = row_select(row, weights, fraction_of(total.high, top_p) + 1, within,
                                        base == KEEP_ALL ? total.high : 0);
        if (total.low == total.high ||
            row_total(row, weights, cut + 1, false) <= fraction_of(total.low, top_p))
            return cut;
    }
}

// What top_k and min_p leave to top_p.
typedef struct {
    Priority cut;
    Priority base; // top_p takes its share of what this keeps
} Prefix;

INLINE Prefix kept_prefix(Row *row, const Job *job, const Setting *settings, float max) {
    const Filters filters = active_filters(job, settings);
    const bool has_top_p = filters.top_p != TOP_P_OFF;
    const Priority by_min_p = min_p_cut(job, max, filters.temperature, filters.min_p);

    // top_k's search can stop at min_p's cut, unless top_p needs the weight of all k tokens.
    const bool needs_all_k = has_top_p && filters.top_p_after_top_k && !filters.top_p_after_min_p;
    Priority searched = needs_all_k ? KEEP_ALL : by_min_p;
    if (filters.top_k > 0) {
        // A masked row has a great many tokens of no weight, which are slow to search. They can be
        // left out, unless mask_logits or the scores would show that. top_p drops them anyway.
        if (has_top_p || (job->function != FUNCTION_MASK_LOGITS && !is_scoring(job->function))) {
            const float hottest = fmaxf(filters.temperature, settings[ARG_TEMPERATURE].real);
            searched = shorter_cut(searched, weightless_cut(job, max, hottest));
        }
        searched = row_select(row, measure_count(), (uint64_t)filters.top_k, searched, 0);
        if (filters.keep_ties) searched = cut_with_ties(searched);
    }
    Prefix prefix = {shorter_cut(searched, by_min_p),
                     top_p_weighs_whole_row(&filters) ? KEEP_ALL : searched};
    return prefix;
}

INLINE Priority kept_cut(Row *row, const Job *job, const Setting *settings, float max,
                         Prefix prefix) {
    const Filters filters = active_filters(job, settings);
    if (filters.top_p == TOP_P_OFF) return prefix.cut;
    const Priority nucleus = top_p_cut(row, measure_weights(job, max, filters.temperature),
                                       filters.top_p, prefix.base, prefix.cut);
    return filters.keep_ties ? cut_with_ties(nucleus) : nucleus;
}

#endif
