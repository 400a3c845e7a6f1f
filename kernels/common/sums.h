// The integer sums from which every score of a row follows, and the record that saves them.
#ifndef SAMPLER_COMMON_SUMS_H
#define SAMPLER_COMMON_SUMS_H

#include "elements.h"
#include "logarithm.h"
#include "priority.h"
#include "weight.h"

// Over the kept tokens. Those of a row's parts add up to the row's.
typedef struct {
    uint64_t total;  // of their weights w
    uint64_t spread; // of -w log2(w), in the same fixed point; 0 where it was not asked for
    uint64_t kept;
    uint64_t ahead; // how many reach the scored token's priority: its rank
} Sums;

// What a back end is asked to sum.
typedef struct {
    Measure weights;
    Priority cut;
    Priority ahead; // no lower than the cut
    bool with_spread;
} SumsQuery;

// A priority that no token reaches.
#define AHEAD_OF_ALL cut_at_value(INFINITY)

// The floor keeps 0 times -inf out of the spread. Weights are 0 well above it.
INLINE Floats log2_weight(const Measure *measure, Floats gaps) {
    return maximum(gaps * splat(measure->scale), splat(-128.0F));
}

// As tally_add, for -w log2(w), which is at most 0.54. The exact product is rounded once.
INLINE void tally_add_spread(Tally *tally, Floats weights, Floats logs) {
    const Floats high = fused(-weights, logs, splat(HIGH_ROUNDER));
    tally->high += as_words(high);
    tally->low += as_words(fused(-weights, logs, splat(HIGH_ROUNDER + LOW_ROUNDER) - high));
}

// The mean of -ln(w). The entropy is this plus the logarithm of the total.
INLINE float mean_depth(const Sums *sums) {
    return (float)sums->spread / (float)sums->total * (float)LN_2;
}

// The operands `saved` and `out_saved`, a word for each field but the last, which is the first
// word's upper half. The first two are keys, so that an integer maximum merges those of a row's
// parts.
typedef struct {
    uint32_t max;   // +inf for a bad row, but -inf for one with nothing to keep
    uint32_t logit; // of the scored token, or 0 for none
    Priority cut;
    Sums sums;
    // 0 unless tokens were hidden. Then those above the maximum were, and those at it whose ids
    // are under this less 1.
    uint32_t hidden;
} Saved;

INLINE uint32_t hidden_to_save(Priority hidden, float max) {
    return priority_value(hidden) == max ? (uint32_t)priority_id(hidden) + 2 : 1;
}

INLINE Priority hidden_cut(const Saved *saved) {
    return priority_of(value_of_key(saved->max), (int)((saved->hidden - 1) & LAST_ID)) + 1;
}

INLINE Saved saved_of_bad_row(Cause cause) {
    const Saved saved = {key_of(cause == CAUSE_NOTHING_TO_KEEP ? -INFINITY : INFINITY),
                         0,
                         KEEP_ALL,
                         {0, 0, 0, 0},
                         0};
    return saved;
}

INLINE bool is_good(const Saved *saved) { return fabsf(value_of_key(saved->max)) <= FLT_MAX; }

INLINE uint64_t saved_word(const Strip *strip, int word) {
    return (uint64_t)read_once(read_integer(strip_address(strip, word), SAMPLER_INT64));
}

INLINE Saved read_saved(const Strip *strip) {
    const uint64_t first = saved_word(strip, 0);
    const Saved saved = {
        (uint32_t)first,
        (uint32_t)saved_word(strip, 1),
        saved_word(strip, 2),
        {saved_word(strip, 3), saved_word(strip, 4), saved_word(strip, 5), saved_word(strip, 6)},
        (uint32_t)(first >> 32)};
    return saved;
}

INLINE void write_saved(const Strip *strip, const Saved *saved) {
    const uint64_t first = (uint64_t)saved->hidden << 32 | saved->max;
    const uint64_t words[SAVED_WORDS] = {first,
                                         saved->logit,
                                         saved->cut,
                                         saved->sums.total,
                                         saved->sums.spread,
                                         saved->sums.kept,
                                         saved->sums.ahead};
    for (int word = 0; word < SAVED_WORDS; word++)
        *(Loose64 *)strip_address(strip, word) = words[word];
}

// A whole row's cut, as it falls among the `length` columns from `first_id` on.
INLINE Priority cut_within(Priority cut, int first_id, int length) {
    const int id = priority_id(cut) - first_id;
    if (id < 0) return (cut | LAST_ID) + 1;
    return cut_with_ties(cut) | (uint32_t)(LAST_ID - smaller(id, length - 1));
}

#endif
