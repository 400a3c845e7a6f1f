// The logits of a row's fingerprint. They travel with the first pass's maxima, and cost no barrier.
#ifndef SAMPLER_CUDA_FINGERPRINT_CUH
#define SAMPLER_CUDA_FINGERPRINT_CUH

#include "load.cuh"

#include "../common/fingerprint.h"

static_assert((int)FINGERPRINT_LOGITS == (int)WARP_LANES, "a logit to each lane");

// By one warp, each lane of which has its logit's key.
DEVICE void note_spaced_logits(uint32_t key) {
    const uint32_t least = ~warp_max(~key);
    const SpacedLogits spaced = {warp_total(fingerprint_term(lane_index(), value_of_key(key))),
                                 value_of_key(least), count_bits(warp_ballot(key > least))};
    if (lane_index() == 0) on_chip()->spaced_logits = spaced;
}

// By one warp, before the cluster's first exchange.
template <int DTYPE>
DEVICE_CALL void publish_spaced_logits() {
    const int id = fingerprint_id(lane_index(), on_chip()->slice.length);
    on_chip()->spaced_keys[lane_index()] =
        holds_token<DTYPE>(id) ? key_of(own_logit<DTYPE>(id)) : 0;
}

// By the same warp, after that exchange. A barrier must follow.
DEVICE_CALL void merge_spaced_logits() {
    uint32_t key = on_chip()->spaced_keys[lane_index()];
    const int blocks = cluster_blocks();
    UNROLL_BY_FOUR
    for (int peer = 0; peer < blocks && blocks > 1; peer++)
        key |= published_chip(peer)->spaced_keys[lane_index()];
    note_spaced_logits(key);
}

INLINE SpacedLogits backend_spaced_logits(Row *row) {
    ASSERT(row->takes_fingerprint);
    return on_chip()->spaced_logits;
}

#endif
