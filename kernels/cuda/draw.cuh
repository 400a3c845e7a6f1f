// The draw primitive.
#ifndef SAMPLER_CUDA_DRAW_CUH
#define SAMPLER_CUDA_DRAW_CUH

#include "stow.cuh"

// A warp finds the segment and reads it again, and the lane that holds the token writes it.
template <int DTYPE>
DEVICE void draw_one(uint64_t target, int draw) {
    const Slice *slice = &on_chip()->slice;
    const int shift = segment_shift();
    const Crossing segment = cross_bins(1, target);
    uint64_t before = segment.before;
    for (int first = larger(segment.place, 0) << shift; first < (segment.place + 1) * (1 << shift);
         first += WARP_LANES) {
        const int vector = first + lane_index();
        Vector<DTYPE> weights = {};
        if (vector < slice->vectors)
            weights = weigh_vector<DTYPE>(fetch<DTYPE>(slice, vector), vector);
        const Crossing crossing = cross_in_warp(vector_total(weights), before, target);
        before = crossing.before;
        if (crossing.place == NOWHERE) continue;
        if (crossing.place == lane_index())
            write_token(&on_chip()->task, draw,
                        vector_id<DTYPE>(slice, vector) +
                            element_reaching(weights, target - before));
        return;
    }
    if (lane_index() == 0) write_token(&on_chip()->task, draw, 0); // the row changed meanwhile
}

// Each lane makes one draw, and its warp then serves those that fall in this slice.
template <int DTYPE>
DEVICE_CALL void draw_from_slice(uint64_t total, Randomness random) {
    const OnChip *chip = on_chip();
    const uint32_t draws = strip(OUT_TOKENS)->length;
    ASSERT(owns_scratch(SEGMENT_TOTALS));
    sum_bands();
    block_sync(); // all bands are summed before any is read
    const uint64_t before = total_before_slice();
    const uint64_t own_total = warp_total(chip->bins.bands[lane_index()]);
    const bool takes_all = total == 0 && chip->block_in_cluster == 0; // the row changed meanwhile
    // Otherwise Philox's twenty round keys would stay in registers throughout.
    const uint32_t stowed = stow(&random);
    for (uint32_t first = chip->replica * THREADS + warp_index() * WARP_LANES; first < draws;
         first += chip->replicas * THREADS) {
        const uint32_t draw = first + lane_index();
        unstow(&random, stowed);
        const uint64_t target = draw_target(random_fraction(&random, draw), total) - before;
        for (uint32_t lanes = warp_ballot(draw < draws && (target - 1 < own_total || takes_all));
             lanes; lanes &= lanes - 1)
            draw_one<DTYPE>(warp_shuffle_wide(target, lowest_bit(lanes)),
                            (int)first + lowest_bit(lanes));
    }
    block_sync(); // the row is read before a dense result overwrites it
}

// The total came just before, so the query is still posed.
INLINE void backend_draw(Row *row, Measure measure, Priority cut, uint64_t total,
                         const Randomness *random) {
    if (!suits_list(&measure, true) || !is_listed(cut)) {
        FOR_DTYPE(row, draw_from_slice, total, *random);
    } else if (on_chip()->block_in_cluster == 0) {
        const Priority token =
            search_list(measure, cut, BY_ID, draw_target(random_fraction(random, 0), total));
        if (thread_index() == 0) write_token(&on_chip()->task, 0, priority_id(token));
    }
}

// The finalists are weighed once for both the total and the draw, and a lone token not at all.
INLINE bool backend_draw_early(Row *row, Measure measure, Priority cut, const Randomness *random) {
    if (!suits_list(&measure, true) || cut <= KEEP_ALL) return false;
    if (!is_sorted(cut)) FOR_DTYPE(row, try_to_list, cut, row->max);
    if (!is_sorted(cut)) return false;
    if (on_chip()->block_in_cluster != 0 || warp_index() != 0) return true;
    Priority token = finalists_in_order(BY_PRIORITY)[0];
    if (finalists_in_order(BY_PRIORITY)[1] >= cut) {
        const LaneWeights weights = weigh_finalists(measure, cut, BY_ID);
        const uint64_t total = warp_total(vector_total(weights));
        token = cross_finalists(weights, BY_ID, draw_target(random_fraction(random, 0), total));
    }
    if (lane_index() == 0) write_token(&on_chip()->task, 0, priority_id(token));
    return true;
}

#endif
