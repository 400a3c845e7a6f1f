// What the chain of filters knows of a row, and the two questions that its links ask of the row.
#ifndef SAMPLER_COMMON_CHAIN_STATE_H
#define SAMPLER_COMMON_CHAIN_STATE_H

#include "cuts.h"

// Runs a statement that may read `state` but does not change it. A GPU thread has no registers to
// spare while a primitive runs, so there the state waits in a single one: see cuda/stow.cuh.
#ifdef __cplusplus
template <typename State>
INLINE uint32_t stow(const State *state);
template <typename State>
INLINE void unstow(State *state, uint32_t stowed);
#define STOWING(state, statement)                                                                  \
    do {                                                                                           \
        const uint32_t stowed = stow(state);                                                       \
        statement;                                                                                 \
        unstow(state, stowed);                                                                     \
    } while (0)
#else
#define STOWING(state, statement) statement
#endif

typedef struct {
    Survivors kept;
    Priority hidden; // what the last link would have hidden
    Measure weights; // that filters see
    uint64_t links;  // that are yet to act
    int fewest;      // min_keep
} Chain;

// The measure of the survivors that `cut` keeps too.
INLINE uint64_t measure_from(Row *row, Chain *chain, Measure measure, Priority cut) {
    uint64_t total = 0;
    if (cut <= priority_of(chain->kept.max, 0))
        STOWING(chain, total = row_answer(row, measure, shorter_cut(cut, chain->kept.cut), 0, 0));
    return total;
}

// The shortest cut whose measure reaches the target, or else that of all the survivors. `whole` is
// their measure, or 0 for unknown.
INLINE Priority cut_measuring(Row *row, Chain *chain, Measure measure, uint64_t target,
                              uint64_t whole) {
    ASSERT(target >= 1);
    const bool guides =
        chain->kept.cut == KEEP_ALL && measure.kind != MEASURE_COUNT && whole >= target;
    Priority cut = 0;
    STOWING(chain, cut = row_answer(row, measure, chain->kept.cut, target, guides ? whole : 0));
    return cut;
}

#endif
