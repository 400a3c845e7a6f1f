// A rough total of the row's weight, taken during the first pass with the hardware's 2^x.
#ifndef SAMPLER_CUDA_ROUGH_CUH
#define SAMPLER_CUDA_ROUGH_CUH

#include "collectives.cuh"

// The total is within this many parts in 2^24 of the sum of the unrounded exact weights:
//   38  Rounding the exponents, of the rough weight and of the exact one. Each is off by a part of
//       its size, and averaged by weight that size is under ln(length) + 2, or 19.
//   10  The hardware's 2^x, used twice: 2.5 units in the last place, which are 5 parts.
//    4  The exact weight's polynomial.
//   20  Rounding the sums and products, of which a weight passes through fewer than that.
enum { ROUGH_PARTS = 72 };

// Whole numbers up to this are floats, and so are their differences.
#define LARGEST_ANCHOR 0x1p22F

// A thread's sum of 2^(logit * scale - anchor). The anchor is a whole number that rises with the
// logits, which rescales the sum exactly. A double keeps long rows from adding to the error.
typedef struct {
    float scale; // 0 where no total is wanted
    float anchor;
    double sum;
} Rough;

DEVICE Rough start_rough(float scale) { return Rough{scale, -LARGEST_ANCHOR, 0.0}; }

DEVICE void raise_anchor(Rough *rough, float exponent) {
    const float anchor = fmaxf(rough->anchor, ceilf(exponent));
    rough->sum *= power_of_two((int)fmaxf(rough->anchor - anchor, -126.0F));
    rough->anchor = anchor;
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

// Leaves the warp's share where the cluster can read it.
DEVICE void publish_rough(Rough rough) {
    raise_anchor(&rough, value_of_key(warp_max(key_of(rough.anchor))));
    float sum = (float)rough.sum;
    UNROLL
    for (int distance = WARP_LANES / 2; distance > 0; distance /= 2)
        sum += float_of(warp_shuffle(bits_of(sum), lane_index() ^ distance));
    if (lane_index() == 0) on_chip()->rough_shares[warp_index()] = RoughShare{rough.anchor, sum};
}

// By one warp. Gives 0 for a row that is bad, or too far from 0 for the anchors.
DEVICE uint64_t merge_rough_shares(float scale, float max) {
    constexpr int SHARES_PER_LANE = LARGEST_CLUSTER * WARPS / WARP_LANES;
    const int peer = lane_index() * SHARES_PER_LANE / WARPS;
    const int blocks = cluster_blocks();
    uint64_t total = 0;
    if (peer < blocks && fabsf(max * scale) < LARGEST_ANCHOR / 2) {
        const OnChip *chip = blocks > 1 ? published_chip(peer) : on_chip();
        const RoughShare *shares = &chip->rough_shares[lane_index() * SHARES_PER_LANE % WARPS];
        UNROLL
        for (int i = 0; i < SHARES_PER_LANE; i++)
            total +=
                fixed_point(shares[i].sum * hardware_exp2(fmaf(-max, scale, shares[i].anchor)));
    }
    return warp_total(total);
}

DEVICE Bounds rough_bounds(uint64_t total) {
    // Every exact weight is rounded to fixed point, and so is every share.
    const uint64_t error = ((total >> 24) + 1) * ROUGH_PARTS + on_chip()->slice.length / 2 +
                           (uint64_t)LARGEST_CLUSTER * WARPS;
    return Bounds{total - error, total + error};
}

#endif
