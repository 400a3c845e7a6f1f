// The end of every search: so few tokens that they are sorted once, after which each warp answers
// any question about them on its own, with no barrier.
#ifndef SAMPLER_CUDA_FINALISTS_CUH
#define SAMPLER_CUDA_FINALISTS_CUH

#include "weigh.cuh"

#define NOT_FOUND UINT64_MAX

// 1 if a is less than b, for numbers that leave the top bit free. A comparison would take one of
// the few predicate registers.
DEVICE uint32_t is_less(uint64_t a, uint64_t b) { return (uint32_t)((a - b) >> 32) >> 31; }
DEVICE uint32_t is_less(uint32_t a, uint32_t b) { return (a - b) >> 31; }

// A token's place is the number of tokens ahead of it, which a team of two or four threads counts.
// Pads the tokens with 0. No thread may still be reading the last sort's result, and a barrier must
// follow.
DEVICE void sort_finalists(ScratchUse use, Priority *tokens, int count) {
    ASSERT(count <= FINALISTS);
    take_scratch(use);
    constexpr int AT_ONCE = 8;
    Finalists *finalists = &on_chip()->finalists;
    if (thread_index() >= count && thread_index() < FINALISTS)
        tokens[thread_index()] = finalists->by_priority[thread_index()] =
            finalists->by_id[thread_index()] = 0;
    block_sync(); // the padding is written before it is read

    const int team = count > FINALISTS / 2 ? 2 : 4;
    const int own = thread_index() >> team / 2;
    const int member = thread_index() & (team - 1);
    const Priority priority = tokens[own];
    uint32_t by_priority = 0;
    uint32_t by_id = 0;
    NO_UNROLL
    for (int first = member * AT_ONCE; first < (own < count ? count : 0); first += team * AT_ONCE) {
        UNROLL
        for (int i = 0; i < AT_ONCE; i++) {
            const Priority rival = tokens[first + i];
            by_priority += is_less(priority, rival);
            by_id += is_less((uint32_t)(priority & BY_ID), (uint32_t)(rival & BY_ID));
        }
    }
    uint32_t places = by_priority | by_id << 16;
    places += warp_shuffle(places, lane_index() ^ 1);
    if (team == 4) places += warp_shuffle(places, lane_index() ^ 2);
    if (own < count && member == 0)
        finalists->by_priority[places & 0xFFFF] = finalists->by_id[places >> 16] = priority;
}

typedef Vector<SAMPLER_FLOAT32> LaneWeights;
static_assert(LaneWeights::SIZE * WARP_LANES == FINALISTS, "a vector to each lane");

DEVICE const Priority *finalists_in_order(uint64_t compared_bits) {
    ASSERT(owns_scratch(on_chip()->listed <= FINALISTS ? SORTED_LIST : SEARCH_FINALISTS));
    return compared_bits == BY_ID ? on_chip()->finalists.by_id : on_chip()->finalists.by_priority;
}

typedef struct {
    Priority priorities[LaneWeights::SIZE];
    LaneWeights weights; // 0 for tokens that are not kept
} WeighedTokens;

DEVICE void weigh_tokens(WeighedTokens *tokens, const Measure *measure, Priority cut) {
    LaneWeights weights;
    UNROLL
    for (int i = 0; i < LaneWeights::SIZE; i++)
        weights.at[i] = priority_value(tokens->priorities[i]);
    weights = weights_of(measure, weights);
    UNROLL
    for (int i = 0; i < LaneWeights::SIZE; i++)
        tokens->weights.at[i] = or_zero(tokens->priorities[i] >= cut, weights.at[i]);
}

DEVICE_CALL LaneWeights weigh_finalists(Measure measure, Priority cut, uint64_t compared_bits) {
    WeighedTokens tokens;
    UNROLL
    for (int i = 0; i < LaneWeights::SIZE; i++)
        tokens.priorities[i] =
            finalists_in_order(compared_bits)[lane_index() * LaneWeights::SIZE + i];
    weigh_tokens(&tokens, &measure, cut);
    return tokens.weights;
}

// The finalist at which the running weight reaches the target, or NOT_FOUND.
DEVICE_CALL Priority cross_finalists(LaneWeights weights, uint64_t compared_bits, uint64_t target) {
    const uint64_t amount = vector_total(weights);
    const uint64_t running = warp_running_total(amount);
    const int element = running < target ? LaneWeights::SIZE
                        : running - amount >= target
                            ? 0
                            : element_reaching(weights, target - (running - amount));
    const uint32_t place = warp_sum(element);
    return place < FINALISTS ? finalists_in_order(compared_bits)[place] : NOT_FOUND;
}

// Among the finalists that the cut keeps, the one at which the running measure reaches the target.
DEVICE Priority search_finalists(Measure measure, Priority cut, uint64_t compared_bits,
                                 uint64_t target) {
    if (measure.kind != MEASURE_COUNT)
        return cross_finalists(weigh_finalists(measure, cut, compared_bits), compared_bits, target);
    ASSERT(compared_bits == BY_PRIORITY && target >= 1);
    const Priority token = target <= FINALISTS ? finalists_in_order(BY_PRIORITY)[target - 1] : 0;
    return token >= cut ? token : NOT_FOUND;
}

#endif
