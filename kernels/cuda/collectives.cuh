// Sums and running sums over a warp, a block and a cluster.
#ifndef SAMPLER_CUDA_COLLECTIVES_CUH
#define SAMPLER_CUDA_COLLECTIVES_CUH

#include "cluster.cuh"
#include "row.cuh"

#include "../common/chain_state.h"

DEVICE int lane_index() { return thread_index() & (WARP_LANES - 1); }
DEVICE int warp_index() { return (int)((uint32_t)thread_index() / WARP_LANES); }

DEVICE uint64_t warp_shuffle_wide(uint64_t value, int lane) {
    return (uint64_t)warp_shuffle((uint32_t)(value >> 32), lane) << 32 |
           warp_shuffle((uint32_t)value, lane);
}

// For STOWING. The state is the same in all of a warp's lanes, so each lane can keep one word of
// it.
template <typename State>
INLINE uint32_t stow(const State *state) {
    static_assert(sizeof(State) <= WARP_LANES * sizeof(uint32_t), "a word to each lane");
    uint32_t words[sizeof(State) / sizeof(uint32_t)];
    memcpy(words, state, sizeof words);
    uint32_t own = 0;
    UNROLL
    for (int lane = 0; lane < (int)(sizeof words / sizeof *words); lane++)
        own |= words[lane] & -(uint32_t)(lane == lane_index()); // nvcc would index a choice
    return own;
}

template <typename State>
INLINE void unstow(State *state, uint32_t stowed) {
    uint32_t words[sizeof(State) / sizeof(uint32_t)];
    UNROLL
    for (int lane = 0; lane < (int)(sizeof words / sizeof *words); lane++)
        words[lane] = warp_shuffle(stowed, lane);
    memcpy(state, words, sizeof words);
}

// In three parts, so that none overflows the hardware's 32-bit sum.
DEVICE uint64_t warp_total(uint64_t value) {
    return warp_sum((uint32_t)value & 0xFFFFFFU) +
           ((uint64_t)warp_sum((uint32_t)(value >> 24) & 0xFFFFFFU) << 24) +
           ((uint64_t)warp_sum((uint32_t)(value >> 48)) << 48);
}

DEVICE uint64_t warp_max_wide(uint64_t value) {
    const uint32_t high = warp_max((uint32_t)(value >> 32));
    return (uint64_t)high << 32 | warp_max(value >> 32 == high ? (uint32_t)value : 0);
}

// The sum up to and including this lane.
template <typename Word>
DEVICE Word warp_running_total(Word value) {
    UNROLL
    for (int distance = 1; distance < WARP_LANES; distance *= 2) {
        const int lane = lane_index() - distance; // which a shuffle takes modulo 32
        const Word earlier = sizeof value == 4 ? warp_shuffle((uint32_t)value, lane)
                                               : (Word)warp_shuffle_wide(value, lane);
        if (lane >= 0) value += earlier;
    }
    return value;
}

// Given one value in each warp, returns warp w's in lane w, and 0 in the other lanes.
DEVICE uint64_t gather_warps(uint64_t value) {
    if (lane_index() == 0) on_chip()->warp_totals[warp_index()] = value;
    block_sync(); // all are written before any is read
    value = lane_index() < WARPS ? on_chip()->warp_totals[lane_index()] : 0;
    block_sync(); // all are read before the next use
    return value;
}

DEVICE_CALL uint64_t block_total(uint64_t value) {
    return warp_total(gather_warps(warp_total(value)));
}

// Where a running sum reaches a target.
typedef struct {
    uint64_t before; // the whole sum, where it falls short
    uint64_t inside;
    int place; // NOWHERE if it falls short
} Crossing;

enum { NOWHERE = -1 };

// Among the lanes' amounts, the first lane where `before` plus the running sum reaches the target.
DEVICE Crossing cross_in_warp(uint64_t amount, uint64_t before, uint64_t target) {
    const uint64_t running = before + warp_running_total(amount);
    const uint32_t reached = warp_ballot(running >= target);
    const int lane = reached ? lowest_bit(reached) : WARP_LANES - 1;
    const uint64_t inside = reached ? warp_shuffle_wide(amount, lane) : 0;
    return Crossing{warp_shuffle_wide(running, lane) - inside, inside, reached ? lane : NOWHERE};
}

// As gather_warps, for one value in each of several blocks. Turns alternate, so that a fast block
// cannot overwrite what a slow one has still to read. Comes after a barrier.
DEVICE uint64_t gather_blocks(uint64_t value) {
    OnChip *chip = on_chip();
    const int blocks = cluster_blocks();
    const int turn = chip->totals_turn ^ 1;
    if (thread_index() < blocks)
        *cluster_peer(&chip->block_totals[turn][chip->block_in_cluster], thread_index()) = value;
    CLUSTER_SYNC(); // every value has arrived
    if (thread_index() == 0) chip->totals_turn = turn;
    return lane_index() < blocks ? chip->block_totals[turn][lane_index()] : 0;
}

DEVICE_CALL uint64_t cluster_total(uint64_t value) {
    value = block_total(value);
    return cluster_blocks() == 1 ? value : warp_total(gather_blocks(value));
}

DEVICE_CALL uint64_t cluster_max(uint64_t value) {
    value = warp_max_wide(gather_warps(warp_max_wide(value)));
    return cluster_blocks() == 1 ? value : warp_max_wide(gather_blocks(value));
}

// The share of the last cluster_total that came from earlier slices. Comes after a barrier.
DEVICE uint64_t total_before_slice() {
    const OnChip *chip = on_chip();
    return warp_total(lane_index() < chip->block_in_cluster
                          ? chip->block_totals[chip->totals_turn][lane_index()]
                          : 0);
}

#endif
