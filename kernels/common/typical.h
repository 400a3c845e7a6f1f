// Locally typical sampling keeps the logits nearest to their expected value, as those are the
// tokens whose surprise is nearest to the entropy. So it keeps an interval of the ranking.
#ifndef SAMPLER_COMMON_TYPICAL_H
#define SAMPLER_COMMON_TYPICAL_H

#include "chain_state.h"

// Each step at least halves a range of 64-bit sums. This only ends the loop for a row that changes.
enum { MOST_NARROWINGS = 66 };

// The search for the narrowest interval around the centre whose measure reaches a target.
typedef struct {
    double centre;
    double low; // with `high`, the narrowest so far
    double high;
    uint64_t target;
    uint64_t whole;
    uint64_t skipped; // the next guess at the measure above the interval
    uint64_t most;    // that this can be
    int steps;
    int count;    // of the survivors
    int counts;   // whether the measure is a count
    Priority cut; // with `hidden`, what finished searches keep
    Priority hidden;
} Narrowing;

INLINE Measure measure_of(const Chain *chain, const Narrowing *search) {
    return search->counts ? measure_count() : chain->weights;
}

// The logit at which the running measure reaches `amount`.
INLINE double logit_reaching(Row *row, Chain *chain, Narrowing *search, uint64_t amount) {
    Priority cut = 0;
    STOWING(search,
            cut = cut_measuring(row, chain, measure_of(chain, search), amount, search->whole));
    return priority_value(cut);
}

INLINE uint64_t measure_to(Row *row, Chain *chain, Narrowing *search, Priority cut) {
    uint64_t total = 0;
    STOWING(search, total = measure_from(row, chain, measure_of(chain, search), cut));
    return total;
}

// Each guess gives an interval. A narrower one must lie strictly inside it, which bounds the next
// guess from both sides. Returns whether there may be one.
INLINE bool narrow(Row *row, Chain *chain, Narrowing *search) {
    const double last = logit_reaching(row, chain, search, search->skipped + search->target);
    search->low = last;
    const double first =
        search->skipped ? logit_reaching(row, chain, search, search->skipped + 1) : chain->kept.max;
    search->high = fmax(first, 2.0 * search->centre - search->low);
    search->low = fmin(search->low, 2.0 * search->centre - first);

    const uint64_t reach = measure_to(row, chain, search, cut_above(search->low));
    if (reach < search->target || ++search->steps > MOST_NARROWINGS) return false;
    if (reach - search->target < search->most) search->most = reach - search->target;
    const uint64_t least = measure_to(row, chain, search, cut_reaching(search->high));
    search->skipped = least + (search->most - least) / 2;
    return least <= search->most;
}

// `share` is typical_p, as a fraction of 2^64.
INLINE Priority typical_cut(Row *row, Chain *chain, float temperature, uint64_t share) {
    const SumsQuery query = {chain->weights, chain->kept.cut, AHEAD_OF_ALL, true};
    Sums sums = {0, 0, 0, 0};
    STOWING(chain, sums = row_sums(row, &query));
    if (sums.total == 0 || sums.kept <= (uint64_t)chain->fewest) return KEEP_ALL;
    Narrowing search = {chain->kept.max - (double)mean_depth(&sums) * temperature,
                        0.0,
                        0.0,
                        fraction_of(sums.total, share) + 1,
                        sums.total,
                        0,
                        0,
                        0,
                        (int)sums.kept,
                        0,
                        AHEAD_OF_ALL,
                        0};
    // By weight, and then for min_keep by count. The wider interval wins.
    for (; search.counts <= (chain->fewest > 1); search.counts++) {
        search.most = search.whole - search.target;
        search.skipped = search.steps = 0;
        while (narrow(row, chain, &search)) {
        }
        if (cut_reaching(search.low) < search.cut) search.cut = cut_reaching(search.low);
        search.hidden = shorter_cut(search.hidden, cut_above(search.high));
        search.target = (uint64_t)chain->fewest;
        search.whole = (uint64_t)search.count;
    }
    chain->hidden = search.hidden;
    return search.cut;
}

#endif
