// The select primitive: shortlist the likely tokens and search those; failing that, narrow the
// search over the whole row until what is left fits the list.
#ifndef SAMPLER_CUDA_SELECT_CUH
#define SAMPLER_CUDA_SELECT_CUH

#include "search.cuh"

enum {
    // The maxima of this many groups stand about a thousand tokens down a typical row.
    MOST_GROUPS = GROUPS * 7 / 8,
    // Those of this many seldom stand further down than the finalists reach.
    FEW_GROUPS = FINALISTS * 5 / 8,
    // Enough to come within 1/64 of a logit.
    BISECTIONS = 11,
};

// A cut that keeps at least `count` tokens, and seldom many more: the largest logits of `count`
// groups are that many different tokens. KEEP_ALL if too few lie near the maximum.
DEVICE_CALL Rank cut_keeping_at_least(int count, float max) {
    const WarpKeys keys = load_group_keys();
    const bool from_logits = on_chip()->from_logits;
    const int enough = count + smaller(count, GROUPS - count) / 4;
    float low = from_logits ? max - 32.0F : max * 0x1p-32F;
    float high = max;
    Rank cut = KEEP_ALL;
    NO_UNROLL
    for (int step = 0; step < BISECTIONS; step++) {
        // Given weights are spread like logarithms in their bits.
        const float middle = from_logits ? fmaf(high - low, 0.5F, low)
                                         : float_of((bits_of(low) + bits_of(high)) / 2);
        const uint32_t pivot = key_of(middle);
        uint32_t own = 0;
        UNROLL
        for (uint32_t key : keys.at) own += key >= pivot;
        const int reached = (int)warp_sum(own);
        if (reached < count) {
            high = middle;
            continue;
        }
        low = middle;
        cut = (Rank)pivot << ID_BITS;
        if (reached <= enough) break;
    }
    return cut;
}

// The weight of the groups' largest logits that a cut keeps, which its tokens have at least.
DEVICE uint64_t weigh_groups(const Measure *measure, Rank cut) {
    uint64_t total = 0;
    UNROLL
    for (int i = 0; i < GROUPS_PER_THREAD; i++) {
        const Rank rank = (Rank)on_chip()->group_keys[i * THREADS + thread_index()] << ID_BITS;
        if (rank >= cut) total += fixed_weight(measure, rank_value(rank));
    }
    return block_total(total);
}

// A cut whose tokens probably reach the target, or NOTHING_LISTED where too many would be needed.
DEVICE Rank likely_floor(const Measure *measure, uint64_t target, float max) {
    if (measure->kind == MEASURE_COUNT) {
        if (target == 1) return cut_at_value(max);
        return target > MOST_GROUPS ? NOTHING_LISTED : cut_keeping_at_least((int)target, max);
    }
    const Rank few = cut_keeping_at_least(FEW_GROUPS, max);
    if (weigh_groups(measure, few) >= target) return few;
    const Rank most = cut_keeping_at_least(MOST_GROUPS, max);
    return weigh_groups(measure, most) >= target / 4 ? most : NOTHING_LISTED;
}

template <int DTYPE>
DEVICE void bin_slice() {
    const Measure measure = on_chip()->query.measure;
    const Binning binning = on_chip()->search.binning;
    const Band band = band_of(binning.range);
    // Adding up a run of one bin first spares a row of ties most of its atomic operations.
    int run_bin = 0;
    uint64_t run = 0;

    for (Pass pass = start_pass<DTYPE>(band.lowest.lowest); advance<DTYPE>(&pass);) {
        if (!pass.hot) continue;
        const Vector<DTYPE> logits = logits_of<DTYPE>(pass.raw, pass.vector);
        const Vector<DTYPE> weights = weights_of(&measure, logits);
        const int id = vector_id<DTYPE>(&on_chip()->slice, pass.vector);
        UNROLL
        for (int i = 0; i < Vector<DTYPE>::SIZE; i++) {
            const float logit = logits.at[i];
            if (!in_band(&band, logit, id + i)) continue;
            const int bin = bin_of(&binning, logit, rank_of(logit, id + i));
            if (bin != run_bin) {
                if (run) add_to_bin(run_bin, run);
                run_bin = bin;
                run = 0;
            }
            run += fixed_point(weights.at[i]);
        }
    }
    if (run) add_to_bin(run_bin, run);
}

// Narrows the search until the list holds its range. Returns the target that is left for the list,
// or 0 if the row falls short.
template <int DTYPE>
DEVICE_CALL uint64_t list_boundary() {
    const Measure *measure = &on_chip()->query.measure;
    const Search *search = &on_chip()->search;
    const Rank first_rank = search->range.highest;
    const uint64_t target = search->target;
    for (;;) {
        start_step();
        bin_slice<DTYPE>();
        finish_step(cluster_blocks());
        if (search->falls_short) return 0;

        const Range range = search->range;
        const uint64_t lightest = fixed_weight(measure, rank_value(range.lowest));
        const bool may_fit =
            search->inside <= lightest * LIST_CAPACITY || range.lowest == range.highest;
        if (search->inside == 0 || !may_fit) continue;
        // Later steps gain if all that is kept is listed, and not just the boundary.
        const bool all_fit = measure->kind == MEASURE_COUNT &&
                             target - search->target + search->inside <= LIST_CAPACITY;
        if (list_range<DTYPE>(all_fit ? Range{range.lowest, first_rank} : range, all_fit))
            return all_fit ? target : search->target;
    }
}

SHARED Rank row_select(Row *row, Measure measure, uint64_t target, Rank within, uint64_t) {
    row->peers_may_read = false;
    if (!is_listed(within))
        FOR_DTYPE(row, try_to_list, shorter_cut(within, likely_floor(&measure, target, row->max)),
                  row->max);
    if (on_chip()->list_floor != NOTHING_LISTED) {
        const Rank cut = search_list(measure, within, BY_RANK, target);
        if (cut != NOT_FOUND) return cut;
        if (is_listed(within)) return within;
    }
    pose_query(measure, within, range_from(within, row->max), target, BY_RANK);
    target = FOR_DTYPE(row, list_boundary, );
    return target > 0 ? search_list(measure, within, BY_RANK, target) : within;
}

#endif
