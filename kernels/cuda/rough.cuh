// A rough total of the row's weight, taken during the first pass with the hardware's 2^x.
#ifndef SAMPLER_CUDA_ROUGH_CUH
#define SAMPLER_CUDA_ROUGH_CUH

#include "collectives.cuh"

#include "../common/active_filters.h"

// The total is within this many parts in 2^24 of the sum of the unrounded exact weights:
//   38  Rounding the exponents, of the rough weight and of the exact one. Each is off by a part of
//       its size, and averaged by weight that size is under ln(length) + 2, or 19.
//   10  The hardware's 2^x, used twice: 2.5 units in the last place, which are 5 parts.
//    4  The exact weight's polynomial.
//   28  Rounding the sums and products, of which a weight passes through fewer than that.
enum { ROUGH_PARTS = 80 };

// Whole numbers up to this are floats, and so are their differences.
#define LARGEST_ANCHOR 0x1p22F

// A thread's sum of 2^(logit * scale - anchor). The anchor is a whole number that rises with the
// logits, which rescales the sum exactly. Kahan's compensation keeps long rows from adding to the
// error, where a double would be slow on most cards.
typedef struct {
    float scale; // 0 where no total is wanted
    float anchor;
    float sum;
    float excess; // that rounding has added to the sum
} Rough;

DEVICE Rough start_rough(float scale) { return Rough{scale, -LARGEST_ANCHOR, 0.0F, 0.0F}; }

DEVICE void raise_anchor(Rough *rough, float exponent) {
    const float anchor = fmaxf(rough->anchor, ceilf(exponent));
    const float factor = power_of_two((int)fmaxf(rough->anchor - anchor, -126.0F));
    *rough = Rough{rough->scale, anchor, rough->sum * factor, rough->excess * factor};
}

DEVICE void add_rough(Rough *rough, float weight) {
    const float term = weight - rough->excess;
    const float sum = rough->sum + term;
    rough->excess = sum - rough->sum - term;
    rough->sum = sum;
}

template <int DTYPE>
DEVICE float rough_weight(const Rough *rough, Vector<DTYPE> values) {
    UNROLL
    for (float &value : values.at) value = hardware_exp2(fmaf(value, rough->scale, -rough->anchor));
    UNROLL
    for (int half = Vector<DTYPE>::SIZE / 2; half > 0; half /= 2) {
        UNROLL
        for (int i = 0; i < half; i++) values.at[i] += values.at[i + half];
    }
    return values.at[0];
}

DEVICE RoughShare share_of_warp(Rough rough) {
    raise_anchor(&rough, value_of_key(warp_max(key_of(rough.anchor))));
    float sum = rough.sum;
    UNROLL
    for (int distance = WARP_LANES / 2; distance > 0; distance /= 2)
        sum += float_of(warp_shuffle(bits_of(sum), lane_index() ^ distance));
    return RoughShare{rough.anchor, sum};
}

DEVICE uint64_t weight_of_share(RoughShare share, float scale, float max) {
    return fixed_point(share.sum * hardware_exp2(fmaf(-max, scale, share.anchor)));
}

enum { SHARES_PER_LANE = MOST_ROUGH_SHARES / WARP_LANES };

// By one warp, whose lanes each give a few shares or NULL. Gives 0 for a row that is bad, or too
// far from 0 for the anchors.
DEVICE uint64_t total_of_shares(const RoughShare *shares, float scale, float max) {
    uint64_t total = 0;
    if (shares && fabsf(max * scale) < LARGEST_ANCHOR / 2) {
        UNROLL
        for (int i = 0; i < SHARES_PER_LANE; i++) total += weight_of_share(shares[i], scale, max);
    }
    return warp_total(total);
}

DEVICE uint64_t total_of_gathered_shares(int count, float scale, float max) {
    const int first = lane_index() * SHARES_PER_LANE;
    return total_of_shares(first < count ? &on_chip()->gathered_shares[first] : NULL, scale, max);
}

DEVICE uint64_t merge_rough_shares(float scale, float max) {
    if (on_chip()->is_gathered) return total_of_gathered_shares(on_chip()->share_count, scale, max);
    const int first = lane_index() * SHARES_PER_LANE;
    const int blocks = cluster_blocks();
    const RoughShare *shares = NULL;
    if (first / WARPS < blocks)
        shares =
            &(blocks > 1 ? published_chip(first / WARPS) : on_chip())->rough_shares[first % WARPS];
    return total_of_shares(shares, scale, max);
}

// The scale of the weights that a row's first pass sums roughly, or 0 where it need not.
DEVICE float rough_scale_for(const Filters *filters) {
    return top_p_weighs_whole_row(filters) ? measure_logits(0.0F, filters->temperature).scale
                                           : 0.0F;
}

DEVICE Bounds rough_bounds(uint64_t total, int length) {
    // Every exact weight is rounded to fixed point, and so is every share.
    const uint64_t error = ((total >> 24) + 1) * ROUGH_PARTS + length / 2 + MOST_ROUGH_SHARES;
    return Bounds{total > error ? total - error : 0, total + error};
}

#endif
