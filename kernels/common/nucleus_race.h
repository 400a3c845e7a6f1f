// The race under top_p, without finding its cut. The winner of a wider set wins the nucleus too if
// it lies inside, and otherwise the nucleus lies ahead of it. Rough weights mostly show which.
#ifndef SAMPLER_COMMON_NUCLEUS_RACE_H
#define SAMPLER_COMMON_NUCLEUS_RACE_H

#include "filters.h"

enum {
    NO_WINNER = -1,
    // About ln(1 / top_p) + 1 races are needed. This only ends the loop for a row that changes.
    MOST_RACES = 64,
};

typedef struct {
    Measure weights;
    uint64_t top_p;
    bool keep_ties;
    Bounds whole; // on the row's weight, as far as they are known
} Nucleus;

INLINE Bounds tighter(Bounds a, Bounds b) {
    const Bounds both = {a.low > b.low ? a.low : b.low, a.high < b.high ? a.high : b.high};
    return both;
}

// Whether the tokens `ahead` of one fall short of top_p, so that it is kept.
INLINE bool falls_short(Row *row, Nucleus *nucleus, Priority ahead) {
    Bounds part = UNKNOWN_BOUNDS;
    for (int effort = 0; effort < EFFORT_COUNT; effort++) {
        if (part.low == part.high && nucleus->whole.high != UINT64_MAX) break;
        const Split split = row_split(row, nucleus->weights, ahead, (Effort)effort);
        part = tighter(part, split.part);
        nucleus->whole = tighter(nucleus->whole, split.whole);
        if (part.high <= fraction_of(nucleus->whole.low, nucleus->top_p)) return true;
        if (part.low > fraction_of(nucleus->whole.high, nucleus->top_p)) return false;
    }
    if (nucleus->whole.low != nucleus->whole.high)
        nucleus->whole.low = nucleus->whole.high =
            row_total(row, nucleus->weights, KEEP_ALL, false);
    return row_total(row, nucleus->weights, ahead, false) <=
           fraction_of(nucleus->whole.low, nucleus->top_p);
}

// `measure` gives the weights to draw by, and `cut` is what the other filters keep.
INLINE int race_in_nucleus(Row *row, Nucleus nucleus, Measure measure, Priority cut,
                           const Randomness *random) {
    for (int races = 0; races < MOST_RACES; races++) {
        const int winner = row_race(row, measure, cut, random);
        const Priority own = shorter_cut(priority_of(row_token(row, winner).logit, winner), cut);
        cut = (nucleus.keep_ties ? own | LAST_ID : own) + 1;
        if (nucleus.top_p == TOP_P_OFF || falls_short(row, &nucleus, cut)) return winner;
    }
    return NO_WINNER;
}

#endif
