// The filters of a row that uses any of the rarer ones. Each acts in turn on what the earlier ones
// left. One that drops the first tokens has them hidden, as if they were banned, so that what is
// kept is always a prefix of the rest and no later step needs a second cut.
#ifndef SAMPLER_COMMON_CHAIN_H
#define SAMPLER_COMMON_CHAIN_H

#include "typical.h"

// The CPU keeps the chain out of the way of other rows. A call would put a GPU's Row in memory.
#ifdef __cplusplus
#define SELDOM INLINE
#else
#define SELDOM static __attribute__((noinline, unused))
#endif

typedef enum {
    BY_TOP_K = 1,
    BY_TOP_P,
    BY_MIN_P,
    BY_SIGMA,
    BY_TYPICAL_P,
    BY_EPSILON,
    BY_XTC,
    BY_GREED,
    LINK_COUNT = BY_GREED,
} Link;

// Four bits to a link, the first lowest. All orders end alike.
#define CHAIN(a, b, c, d, e)                                                                       \
    (BY_##a | BY_##b << 4 | BY_##c << 8 | BY_##d << 12 | BY_##e << 16 |                            \
     (uint64_t)(BY_EPSILON | BY_XTC << 4 | BY_GREED << 8) << 20)

// top_n_sigma always judges by the whole row, so its place only matters to the later links.
INLINE uint64_t links_of(int order) {
    if (order == ORDER_JOINT) return CHAIN(TOP_P, TOP_K, MIN_P, SIGMA, TYPICAL_P);
    if (order == ORDER_VLLM) return CHAIN(MIN_P, TOP_K, TOP_P, SIGMA, TYPICAL_P);
    if (order == ORDER_TRANSFORMERS) return CHAIN(TOP_K, TOP_P, MIN_P, SIGMA, TYPICAL_P);
    return CHAIN(SIGMA, TOP_K, TYPICAL_P, TOP_P, MIN_P);
}

// The first scale suits a model's logits. A row of another range is summed again.
INLINE Priority sigma_cut(Row *row, Chain *chain, float deviations) {
    float scale = 0x1p-7F;
    for (bool is_fitted = false;; is_fitted = true) {
        Moments moments = {0, 0, 0, 0.0F};
        STOWING(chain, moments = row_moments(row, scale));
        const float max = chain->kept.max;
        const double range = (double)max - moments.lowest;
        if (!(range > 0.0) || moments.count == 0) return KEEP_ALL;
        if (is_fitted || (range >= 4.0 && range <= 128.0)) {
            const double unit = 0x1p-39 / (double)moments.count;
            const double mean = (double)moments.depths * unit;
            const float variance = (float)((double)moments.squares * unit - mean * mean);
            return cut_reaching(max - (double)deviations * sqrtf(fmaxf(variance, 0.0F)) / scale);
        }
        // A quarter of the range is finite, and this brings the whole into [1/4, 1/2).
        scale = power_of_two(127 - smaller((int)(bits_of((float)(range / 4)) >> 23), 253)) / 16;
    }
}

// XTC, where the cut `likely` keeps the tokens that reach its threshold.
INLINE void exclude_top_choices(Row *row, Chain *chain, Priority likely, bool keep_ties) {
    const uint64_t count = measure_from(row, chain, measure_count(), likely);
    if (count < 2) return;
    const Priority last = cut_measuring(row, chain, measure_count(), count, 0);
    chain->hidden = (keep_ties ? last | LAST_ID : last) + 1;
    if (chain->fewest <= 1) return;
    const uint32_t dropped = (uint32_t)measure_from(row, chain, measure_count(), chain->hidden);
    if (measure_from(row, chain, measure_count(), KEEP_ALL) < (uint64_t)dropped + chain->fewest)
        chain->hidden = NOTHING_HIDDEN;
}

INLINE Link current_link(const Chain *chain) { return (Link)(chain->links & 15); }

// For the links that go by a share of the survivors' weight.
INLINE Priority cut_by_share(Row *row, const Job *job, const Setting *settings, Chain *chain) {
    const uint64_t total = measure_from(row, chain, chain->weights, KEEP_ALL);
    const Filters filters = active_filters(job, settings);
    const Link link = current_link(chain);
    if (link == BY_TOP_P)
        return cut_measuring(row, chain, chain->weights, fraction_of(total, filters.top_p) + 1,
                             total);
    // The least weight, as a multiple of the first token's.
    const float least = settings[link == BY_XTC ? ARG_XTC_THRESHOLD : ARG_EPSILON_CUTOFF].real *
                        ((float)total / (float)fixed_weight(&chain->weights, chain->kept.max));
    const Priority cut = min_p_cut(job, chain->kept.max, filters.temperature, fminf(least, 1.0F));
    if (link == BY_EPSILON) return cut;
    if (least * FILTER_SLACK <= 1.0) exclude_top_choices(row, chain, cut, filters.keep_ties);
    return KEEP_ALL;
}

// Leaves counting to topped_up, which is all that top_k and greed do.
INLINE Priority cut_of_link(Row *row, const Job *job, const Setting *settings, Chain *chain) {
    const Filters filters = active_filters(job, settings);
    switch (current_link(chain)) {
    case BY_TOP_K:
    case BY_GREED: return AHEAD_OF_ALL;
    case BY_MIN_P: return min_p_cut(job, chain->kept.max, filters.temperature, filters.min_p);
    case BY_SIGMA: return sigma_cut(row, chain, settings[ARG_TOP_N_SIGMA].real);
    case BY_TYPICAL_P:
        return typical_cut(row, chain, filters.temperature, settings[ARG_TYPICAL_P].fraction);
    default: return cut_by_share(row, job, settings, chain);
    }
}

// Lengthens a link's cut to the number of tokens that the link must keep, and to their ties.
INLINE Priority topped_up(Row *row, const Job *job, const Setting *settings, Chain *chain,
                          Priority cut) {
    const Link link = current_link(chain);
    const bool keep_ties = active_filters(job, settings).keep_ties && link <= BY_MIN_P;
    int count = link == BY_TOP_K ? active_filters(job, settings).top_k : link == BY_GREED;
    if ((link == BY_TOP_P || link == BY_MIN_P) && chain->fewest > 1) count = chain->fewest;
    const Priority counted =
        count > 0 ? cut_measuring(row, chain, measure_count(), (uint64_t)count, 0) : cut;
    if (counted < cut) cut = counted;
    return keep_ties ? cut_with_ties(cut) : cut;
}

// The links that are on, in their order. A filter that is off costs no step of the loop.
INLINE uint64_t active_links(const Job *job, const Setting *settings, bool xtc_fires) {
    const Filters filters = active_filters(job, settings);
    const uint32_t on = (filters.top_k > 0) << BY_TOP_K | (filters.top_p != TOP_P_OFF) << BY_TOP_P |
                        (filters.min_p > 0.0F) << BY_MIN_P |
                        (settings[ARG_TOP_N_SIGMA].real > 0.0F) << BY_SIGMA |
                        (settings[ARG_TYPICAL_P].fraction != TOP_P_OFF) << BY_TYPICAL_P |
                        (settings[ARG_EPSILON_CUTOFF].real > 0.0F) << BY_EPSILON |
                        xtc_fires << BY_XTC | (settings[ARG_TEMPERATURE].real == 0.0F) << BY_GREED;
    uint64_t links = 0;
    for (int shift = 4 * (LINK_COUNT - 1); shift >= 0; shift -= 4) {
        const uint64_t link = links_of(job->order) >> shift & 15;
        if (on >> link & 1) links = links << 4 | link;
    }
    return links;
}

// Ranks are those of the whole row, so what they need of it is counted first.
INLINE void hide_first(Row *row, const Job *job, const Task *task, Chain *chain) {
    const bool ranks_given =
        job->function == FUNCTION_LOGPROBS && task_token(task) >= 0 && !chain->kept.hidden;
    if (ranks_given || is_step(job->function)) {
        uint64_t counted = chain->hidden;
        if (ranks_given)
            STOWING(chain, counted = priority_of(row_token(row, task_token(task)).logit,
                                                 task_token(task)));
        STOWING(chain, counted = row_answer(row, measure_count(), counted, 0, 0));
        chain->kept.ahead += (uint32_t)counted;
    }
    float max = 0.0F;
    STOWING(chain, max = row_hide(row, chain->hidden));
    chain->kept.max = max;
    chain->kept.hidden = hidden_to_save(chain->hidden, max);
}

// Only a row that changes can be left with no maximum.
SELDOM Survivors run_chain(Row *row, const Job *job, const Task *task, float max, bool xtc_fires) {
    const Setting *settings = task->settings;
    const int64_t min_keep = settings[ARG_MIN_KEEP].integer;
    Chain chain = {survivors_of(max, job->from_logits ? KEEP_ALL : weightless_cut(job, max, 1.0F)),
                   NOTHING_HIDDEN, measure_count(), active_links(job, settings, xtc_fires),
                   min_keep < job_row_length(job) ? (int)min_keep : job_row_length(job)};
    for (; chain.links && has_maximum(job, chain.kept.max); chain.links >>= 4) {
        chain.weights =
            measure_weights(job, chain.kept.max, active_filters(job, settings).temperature);
        chain.hidden = NOTHING_HIDDEN;
        const Priority own = cut_of_link(row, job, settings, &chain);
        const Priority cut = topped_up(row, job, settings, &chain, own);
        chain.kept.cut = shorter_cut(chain.kept.cut, cut);
        if (chain.hidden <= priority_of(chain.kept.max, 0)) hide_first(row, job, task, &chain);
    }
    return chain.kept;
}

#endif
