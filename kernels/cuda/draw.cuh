// The draw primitive.
#ifndef SAMPLER_CUDA_DRAW_CUH
#define SAMPLER_CUDA_DRAW_CUH

#include "search.cuh"
#include "total.cuh"

// Turns the segments' totals into running ones.
DEVICE void accumulate_segments() {
    OnChip *chip = on_chip();
    const int second = 2 * thread_index() + 1;
    const uint64_t in_warp =
        warp_running_total(bin_total(chip, second - 1) + bin_total(chip, second));
    const uint64_t other_warp = exchange_between_warps(warp_shuffle_wide(in_warp, WARP_LANES - 1));
    const uint64_t running = in_warp + warp_total(lane_index() < warp_index() ? other_warp : 0);
    chip->bins.running[second - 1] = running - bin_total(chip, second);
    chip->bins.running[second] = running;
    block_sync(); // all are written before any is searched
}

// A warp reads the segment again, and the lane that holds the token writes it.
template <int DTYPE>
DEVICE void draw_in_segment(int segment, uint64_t target, int draw) {
    const Slice *slice = &on_chip()->slice;
    const int shift = segment_shift();
    uint64_t before = segment > 0 ? on_chip()->bins.running[segment - 1] : 0;
    for (int first = segment << shift; first < (segment + 1) << shift; first += WARP_LANES) {
        const int vector = first + lane_index();
        Vector<DTYPE> weights = {};
        if (vector < slice->vectors)
            weights = weigh_vector<DTYPE>(fetch<DTYPE>(slice, vector), vector);
        const Crossing crossing = cross_in_warp(vector_total(weights), before, target);
        before = crossing.before;
        if (crossing.bin == BINS) continue;
        if (crossing.bin == lane_index()) {
            int token = vector_id<DTYPE>(slice, vector);
            UNROLL
            for (int i = 0; i < Vector<DTYPE>::SIZE - 1; i++) {
                before += fixed_point(weights.at[i]);
                token += before < target;
            }
            strip_set_integer(strip(OUT_TOKENS), draw, token);
        }
        return;
    }
}

// Each lane places one draw, and its warp then serves those that fall in this slice.
template <int DTYPE>
DEVICE_CALL void draw_from_slice() {
    const OnChip *chip = on_chip();
    const uint32_t *draws = (const uint32_t *)&strip(OUT_TOKENS)->length;
    accumulate_segments();
    for (uint32_t first = chip->replica * THREADS + warp_index() * WARP_LANES; first < *draws;
         first += chip->replicas * THREADS) {
        const uint32_t draw = first + lane_index();
        const uint64_t target =
            draw_target(random_fraction(&chip->random, draw), chip->draw_total) -
            total_before_slice();
        const bool is_here = draw < *draws && target - 1 < chip->bins.running[BINS - 1];
        const int segment = is_here ? first_reaching(chip->bins.running, BINS, target) : 0;
        for (uint32_t lanes = warp_ballot(is_here); lanes; lanes &= lanes - 1) {
            const int lane = lowest_bit(lanes);
            draw_in_segment<DTYPE>((int)warp_shuffle(segment, lane),
                                   warp_shuffle_wide(target, lane), (int)first + lane);
        }
    }
    block_sync(); // the row is read before a dense result overwrites it
}

// The query is still that of the total.
SHARED void row_draw(Row *row, Measure, Rank cut, uint64_t total, const Randomness *random) {
    OnChip *chip = on_chip();
    if (!suits_list(true) || !is_listed(cut)) {
        if (thread_index() == 0) {
            chip->random = *random;
            chip->draw_total = total;
        }
        FOR_DTYPE(row, draw_from_slice, );
    } else if (chip->rank == 0) {
        if (thread_index() == 0)
            start_search(Range{0, BY_ID}, draw_target(random_fraction(random, 0), total), BY_ID);
        block_sync(); // the search is written before it is read
        const uint64_t key = search_list();
        if (thread_index() == 0) strip_set_integer(strip(OUT_TOKENS), 0, rank_id(key));
    }
}

#endif
