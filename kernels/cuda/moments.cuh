// The moments of a row's logits, in one pass.
#ifndef SAMPLER_CUDA_MOMENTS_CUH
#define SAMPLER_CUDA_MOMENTS_CUH

#include "load.cuh"

DEVICE void add_moments(Moments *own, const MomentTallies *tallies, int terms) {
    own->count += tallies->count;
    own->depths += tally_value(tallies->depths.high, tallies->depths.low, terms);
    own->squares += tally_value(tallies->squares.high, tallies->squares.low, terms);
    own->lowest = fminf(own->lowest, tallies->lowest);
}

template <int DTYPE>
DEVICE_CALL Moments find_moments(float max, float scale) {
    const OnChip *chip = on_chip();
    Moments own = {0, 0, 0, max};
    const int count = is_all_patches() ? (int)chip->patch_count : chip->slice.vectors;
    NO_UNROLL
    for (int place = thread_index(); place < count; place += THREADS) {
        Vector<DTYPE> logits = splat_vector<DTYPE>(-INFINITY);
        if (is_all_patches()) {
            logits.at[0] = float_of(chip->patches.logits[place]);
        } else {
            prefetch_vector(&chip->slice, place + TILES);
            logits = logits_of<DTYPE>(fetch<DTYPE>(&chip->slice, place), place);
        }
        MomentTallies tallies = no_moments();
        UNROLL
        for (float logit : logits.at) tally_moments(&tallies, logit, max, scale);
        add_moments(&own, &tallies, Vector<DTYPE>::SIZE);
    }
    return Moments{cluster_total(own.count), cluster_total(own.depths), cluster_total(own.squares),
                   value_of_key(~(uint32_t)cluster_max(~key_of(own.lowest)))};
}

INLINE Moments backend_moments(Row *row, float scale) {
    return FOR_DTYPE(row, find_moments, row->max, scale);
}

#endif
