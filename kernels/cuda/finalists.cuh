// The end of every search: so few tokens that they are sorted once, after which each warp answers
// any question about them on its own, with no barrier.
#ifndef SAMPLER_CUDA_FINALISTS_CUH
#define SAMPLER_CUDA_FINALISTS_CUH

#include "weigh.cuh"

#define NOT_FOUND UINT64_MAX

// A token's place is the number of tokens ahead of it. Nobody may be reading the last order, and a
// barrier must follow.
DEVICE void sort_finalists(const Rank *tokens, int count) {
    OnChip *chip = on_chip();
    const int own = (int)((uint32_t)thread_index() / THREADS_PER_FINALIST);
    const int part = thread_index() & (THREADS_PER_FINALIST - 1);
    const Rank rank = own < count ? tokens[own] : 0;
    uint32_t ahead_by_rank = 0;
    uint32_t ahead_by_id = 0;
    UNROLL_BY_FOUR
    for (int other = part; other < (own < count ? count : 0); other += THREADS_PER_FINALIST) {
        const Rank rival = tokens[other];
        ahead_by_rank += rival > rank;
        ahead_by_id += (uint32_t)(rival & BY_ID) > (uint32_t)(rank & BY_ID);
    }
    static_assert(THREADS_PER_FINALIST == 2, "each of a pair writes one order");
    const uint32_t theirs = warp_shuffle(part ? ahead_by_rank : ahead_by_id, lane_index() ^ 1);
    const int place = own < count ? (int)(theirs + (part ? ahead_by_id : ahead_by_rank)) : own;
    (part ? chip->finalists.by_id : chip->finalists.by_rank)[place] = rank;
}

typedef struct {
    Rank token;     // NOT_FOUND where the total falls short
    uint64_t total; // only then
} Finding;

// Among the finalists that the cut keeps, the one at which the running measure reaches the target.
DEVICE_CALL Finding scan_finalists(Measure measure, Rank cut, uint64_t key_bits, uint64_t target) {
    constexpr int SIZE = Vector<DTYPE_FLOAT32>::SIZE;
    static_assert(SIZE * WARP_LANES == FINALISTS, "a vector to each lane");
    const Rank *order =
        key_bits == BY_ID ? on_chip()->finalists.by_id : on_chip()->finalists.by_rank;
    const Rank *own = order + (ptrdiff_t)lane_index() * SIZE;
    Vector<DTYPE_FLOAT32> weights;
    UNROLL
    for (int i = 0; i < SIZE; i++) weights.at[i] = rank_value(own[i]);
    weights = weights_of(&measure, weights);
    UNROLL
    for (int i = 0; i < SIZE; i++) weights.at[i] = or_zero(own[i] >= cut, weights.at[i]);

    const uint64_t amount = vector_total(weights);
    if (target == UINT64_MAX) return Finding{NOT_FOUND, warp_total(amount)};
    const Crossing crossing = cross_in_warp(amount, 0, target);
    if (crossing.place == NOWHERE) return Finding{NOT_FOUND, crossing.before};
    const uint32_t element =
        warp_shuffle(element_reaching(weights, target - crossing.before), crossing.place);
    return Finding{order[crossing.place * SIZE + element], 0};
}

#endif
