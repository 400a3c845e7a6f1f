// A row on the lean path, which keeps in registers what the general code keeps on chip.
#ifndef SAMPLER_CUDA_LEAN_ROW_CUH
#define SAMPLER_CUDA_LEAN_ROW_CUH

#include "row.cuh"

// Every thread of the block holds the same.
struct LeanRow {
    int length;
    float max;
    Priority floor;  // the list holds every token from here up; NOTHING_LISTED before it is made
    Priority kth;    // the cut of top_k, or 0 where the list is too short
    Priority winner; // of the last race, or 0 where that is not listed
    bool has_given_up;
};

// The general code then starts the row again. Meanwhile any answer will do that ends a search.
DEVICE uint64_t give_up(LeanRow *lean) {
    lean->has_given_up = true;
    return 0;
}

template <int DTYPE>
DEVICE float packed_logit(const Slice *slice, int id) {
    return read_float(slice->origin + (ptrdiff_t)(id - slice->first_id) * element_bytes(DTYPE),
                      DTYPE);
}

template <int DTYPE>
DEVICE float lean_logit(const LeanRow *lean, int id) {
    ASSERT(lean->winner == 0 || priority_id(lean->winner) == id);
    return LIKELY(lean->winner != 0) ? priority_value(lean->winner)
                                     : packed_logit<DTYPE>(&on_chip()->slice, id);
}

#endif
