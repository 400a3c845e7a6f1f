// The select primitive: shortlist the likely tokens and search those; failing that, narrow the
// search over the whole row until what is left fits the list.
#ifndef SAMPLER_CUDA_SELECT_CUH
#define SAMPLER_CUDA_SELECT_CUH

#include "search.cuh"
#include "shortlist.cuh"

// The maxima of this many groups stand about a thousand tokens down a typical row.
enum { MOST_GROUPS = GROUPS * 7 / 8 };

// A cut that keeps at least `count` tokens, and seldom many more: the largest logits of `count`
// groups are that many different tokens.
DEVICE Rank cut_keeping_at_least(int count, float max) {
    const Search *search = &on_chip()->search;
    start_search(range_from(on_chip()->query.cut, max), (uint64_t)count, BY_RANK);
    start_step();
    for (int group = thread_index(); group < GROUPS; group += THREADS) {
        const Rank rank = (Rank)on_chip()->group_keys[group] << ID_BITS;
        if (in_range(search->binning.range, rank))
            add_to_bin(bin_of(&search->binning, rank_value(rank), rank), 1);
    }
    finish_step(1);
    return search->range.lowest;
}

DEVICE Rank likely_floor(float max) {
    const Query *query = &on_chip()->query;
    const uint64_t count =
        query->measure.kind == MEASURE_COUNT ? query->target : (uint64_t)MOST_GROUPS;
    if (count == 1) return shorter_cut(query->cut, cut_at_value(max));
    return count > MOST_GROUPS ? query->cut : cut_keeping_at_least((int)count, max);
}

template <int DTYPE>
DEVICE_CALL void bin_slice() {
    const Measure measure = on_chip()->query.measure;
    const Binning binning = on_chip()->search.binning;
    const Threshold lowest = threshold_of(binning.range.lowest);
    const Threshold too_high = threshold_of(binning.range.highest + 1);
    // Adding up a run of one bin first spares a row of ties most of its atomic operations.
    int run_bin = 0;
    uint64_t run = 0;

    for (Pass pass = start_pass<DTYPE>(lowest.lowest); advance<DTYPE>(&pass);) {
        if (!pass.hot) continue;
        const Vector<DTYPE> logits = logits_of<DTYPE>(pass.raw, pass.vector);
        const Vector<DTYPE> weights = weights_of(&measure, logits);
        const int id = vector_id<DTYPE>(&on_chip()->slice, pass.vector);
        UNROLL
        for (int i = 0; i < Vector<DTYPE>::SIZE; i++) {
            const float logit = logits.at[i];
            if (!keeps(&lowest, logit, id + i) || keeps(&too_high, logit, id + i)) continue;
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

// Narrows the search until the list holds its range. Returns false if the range falls short.
template <int DTYPE>
DEVICE bool list_boundary(float max) {
    const Query *query = &on_chip()->query;
    const Search *search = &on_chip()->search;
    for (;;) {
        start_step();
        bin_slice<DTYPE>();
        finish_step(cluster_blocks());
        if (search->falls_short) return false;

        const Range range = search->range;
        const uint64_t lightest = fixed_weight(&query->measure, rank_value(range.lowest));
        const bool may_fit =
            search->inside <= lightest * LIST_CAPACITY || range.lowest == range.highest;
        if (search->inside == 0 || !may_fit) continue;
        // Later steps gain if all that is kept is listed, and not just the boundary.
        const bool all_fit = query->measure.kind == MEASURE_COUNT &&
                             query->target - search->target + search->inside <= LIST_CAPACITY;
        if (list_range<DTYPE>(all_fit ? range_from(range.lowest, max) : range, all_fit))
            return true;
    }
}

template <int DTYPE>
DEVICE_CALL Rank find_cut(float max) {
    const OnChip *chip = on_chip();
    const Query *query = &chip->query;
    if (!is_listed(query->cut)) try_to_list<DTYPE>(likely_floor(max), max);
    block_sync(); // the search for a floor is done with
    if (chip->list_floor != NOTHING_LISTED) {
        start_search(range_from(shorter_cut(query->cut, chip->list_floor), max), query->target,
                     BY_RANK);
        block_sync(); // the search is written before it is read
        const Rank cut = search_list();
        if (cut != NOT_FOUND) return cut;
        if (is_listed(query->cut)) return query->cut;
    }
    start_search(range_from(query->cut, max), query->target, BY_RANK);
    if (!list_boundary<DTYPE>(max)) return query->cut;
    return search_list();
}

SHARED Rank row_select(Row *row, Measure measure, uint64_t target, Rank within, uint64_t) {
    pose_query(row, measure, within, target);
    return FOR_DTYPE(row, find_cut, row->max);
}

#endif
