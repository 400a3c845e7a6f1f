// Keeps the chain of filters within the registers, and its code short.
#ifndef SAMPLER_CUDA_STOW_CUH
#define SAMPLER_CUDA_STOW_CUH

#include "reopen.cuh"
#include "select.cuh"
#include "total.cuh"

#include "../common/chain_state.h"

// The state is the same in all of a warp's lanes, so each lane can keep one word of it.
template <typename State>
INLINE uint32_t stow(const State *state) {
    static_assert(sizeof(State) <= WARP_LANES * sizeof(uint32_t), "a word to each lane");
    uint32_t words[sizeof(State) / sizeof(uint32_t)];
    memcpy(words, state, sizeof words);
    uint32_t own = 0;
    UNROLL
    for (int lane = 0; lane < (int)(sizeof words / sizeof *words); lane++)
        own = lane == lane_index() ? words[lane] : own;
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

// Neither primitive changes the Row, so a copy will do.
template <int DTYPE>
DEVICE_CALL uint64_t find_answer(Row row, Measure measure, Priority cut, uint64_t target,
                                 uint64_t whole) {
    row.dtype = DTYPE;
    row.lean = NULL;
    return target ? row_select(&row, measure, target, cut, whole)
                  : row_total(&row, measure, cut, false);
}

INLINE uint64_t backend_answer(Row *row, Measure measure, Priority cut, uint64_t target,
                               uint64_t whole) {
    return FOR_DTYPE(row, find_answer, after_first_pass(*row), measure, cut, target, whole);
}

#endif
