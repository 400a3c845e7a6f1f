// The integer sums from which the deviation of a row's logits follows.
#ifndef SAMPLER_COMMON_MOMENTS_H
#define SAMPLER_COMMON_MOMENTS_H

#include "sums.h"

// Over the logits above -inf, each as its depth: (max - logit) * scale. The two sums are in the
// fixed point of weights, and mean nothing if a depth is over 1.
typedef struct {
    uint64_t count;
    uint64_t depths;
    uint64_t squares;
    float lowest; // logit
} Moments;

typedef struct {
    Tally depths;
    Tally squares;
    Words count;
    Floats lowest;
} MomentTallies;

INLINE MomentTallies no_moments(void) {
    const MomentTallies none = {empty_tally(), empty_tally(), as_words(splat(0.0F)),
                                splat(INFINITY)};
    return none;
}

// `scale` is a power of two. NaN counts as -inf does.
INLINE void tally_moments(MomentTallies *tallies, Floats logits, float max, float scale) {
    const Flags counts = above(logits, splat(-INFINITY));
    const Floats live = choose(counts, logits, splat(max));
    const Floats depths = fused(live, splat(-scale), splat(max * scale));
    tally_add(&tallies->depths, depths);
    tally_add_spread(&tallies->squares, depths, -depths);
    tallies->count += as_words(or_zero(counts, splat(2.0F))) >> 30;
    tallies->lowest = choose(above(tallies->lowest, live), live, tallies->lowest);
}

#endif
