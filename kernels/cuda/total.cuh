// The measure of a cut, from the list or from the row.
#ifndef SAMPLER_CUDA_TOTAL_CUH
#define SAMPLER_CUDA_TOTAL_CUH

#include "histogram.cuh"
#include "shortlist.cuh"

template <int DTYPE>
DEVICE_CALL Vector<DTYPE> residual_of(Vector<DTYPE> weights, int id) {
    const Vector<DTYPE> draft = fetch_beside<DTYPE>(ARG_DRAFT_PROBS, id);
    UNROLL
    for (int i = 0; i < Vector<DTYPE>::SIZE; i++)
        weights.at[i] = residual_weight(&on_chip()->query.measure, weights.at[i], draft.at[i]);
    return weights;
}

// What each of a vector's tokens adds to the query's total.
template <int DTYPE>
DEVICE Vector<DTYPE> weigh_vector(uint4 raw, int vector) {
    constexpr int SIZE = Vector<DTYPE>::SIZE;
    const Vector<DTYPE> logits = logits_of<DTYPE>(raw, vector);
    const int id = vector_id<DTYPE>(&on_chip()->slice, vector);
    const Measure *measure = &on_chip()->query.measure;
    const Rank cut = on_chip()->query.cut;
    Vector<DTYPE> weights = weights_of(measure, logits);
    // A token at -inf has no weight anyway.
    if (cut != KEEP_ALL || measure->kind == MEASURE_COUNT) {
        const Threshold threshold = threshold_of(cut);
        UNROLL
        for (int i = 0; i < SIZE; i++)
            weights.at[i] = or_zero(keeps(&threshold, logits.at[i], id + i), weights.at[i]);
    }
    return measure->kind == MEASURE_RESIDUAL ? residual_of<DTYPE>(weights, id) : weights;
}

template <int DTYPE>
DEVICE uint64_t vector_total(Vector<DTYPE> weights) {
    Tally tally = empty_tally();
    UNROLL
    for (int i = 0; i < Vector<DTYPE>::SIZE; i++) tally_add(&tally, weights.at[i]);
    return tally_value(tally.high, tally.low, Vector<DTYPE>::SIZE);
}

// For a draw, a slice is cut into at most BINS segments of 2^this vectors, a warp's worth or more.
DEVICE int segment_shift() {
    return highest_bit((uint64_t)larger(on_chip()->slice.vectors - 1, BINS * WARP_LANES - 1)) -
           highest_bit(BINS - 1);
}

// This thread's share of the query's total. With `by_segment`, also leaves each segment's total in
// its bin.
template <int DTYPE>
DEVICE uint64_t weigh_slice(bool by_segment) {
    const int shift = segment_shift();
    uint64_t total = 0;
    if (by_segment) clear_bins();
    for (Pass pass = start_pass<DTYPE>(rank_value(on_chip()->query.cut)); advance<DTYPE>(&pass);) {
        const uint64_t amount =
            pass.hot ? vector_total(weigh_vector<DTYPE>(pass.raw, pass.vector)) : 0;
        total += amount;
        if (!by_segment) continue;
        const uint64_t run = warp_total(amount);
        if (lane_index() == 0) add_to_bin(pass.vector >> shift, run);
    }
    return total;
}

DEVICE uint64_t weigh_list() {
    const OnChip *chip = on_chip();
    uint64_t total = 0;
    for (int i = thread_index(); i < chip->listed; i += THREADS)
        if (chip->list[i] >= chip->query.cut)
            total += fixed_weight(&chip->query.measure, rank_value(chip->list[i]));
    return total;
}

// The list is searched once a draw, and has no draft probabilities beside it.
DEVICE bool suits_list(bool for_draw) {
    return on_chip()->query.measure.kind != MEASURE_RESIDUAL &&
           !(for_draw && strip(OUT_TOKENS)->length != 1);
}

template <int DTYPE>
DEVICE_CALL uint64_t find_total(float max, bool for_draw) {
    const Query *query = &on_chip()->query;
    if (suits_list(for_draw)) {
        if (query->cut > KEEP_ALL) try_to_list<DTYPE>(query->cut, max);
        if (is_listed(query->cut)) return block_total(weigh_list());
    }
    return cluster_total(weigh_slice<DTYPE>(for_draw));
}

SHARED uint64_t row_total(Row *row, Measure measure, Rank cut, bool is_kept_set) {
    pose_query(row, measure, cut, 0);
    return FOR_DTYPE(row, find_total, row->max, is_kept_set && strip(OUT_TOKENS)->given);
}

#endif
