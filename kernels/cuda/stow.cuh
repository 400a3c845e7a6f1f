// Keeps the chain of filters within the registers, and its code short.
#ifndef SAMPLER_CUDA_STOW_CUH
#define SAMPLER_CUDA_STOW_CUH

#include "reopen.cuh"
#include "select.cuh"
#include "total.cuh"

#include "../common/chain_state.h"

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
