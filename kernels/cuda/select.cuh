// The select primitive: shortlist the likely tokens and search those; failing that, narrow the
// search over the whole row until what is left fits the list.
#ifndef SAMPLER_CUDA_SELECT_CUH
#define SAMPLER_CUDA_SELECT_CUH

#include "groups.cuh"
#include "rough.cuh"
#include "search.cuh"

enum {
    // The maxima of this many groups stand about a thousand tokens down a typical row.
    MOST_GROUPS = 512,
    // Those of this many seldom stand further down than the finalists reach.
    FEW_GROUPS = 48,
};

// A cut whose tokens probably have all of the row's weight but `spare`, or NOTHING_LISTED where too
// many would be needed. Beyond its n-th token, a model's row holds about twice the weight of n more
// such tokens. A flat row holds far more, but shows itself by a target out of reach.
DEVICE_CALL Rank likely_nucleus_floor(Measure weights, uint64_t target, uint64_t spare, float max) {
    uint64_t within_reach = FINALISTS * UNIT_WEIGHT;
    NO_UNROLL
    for (uint32_t groups = FEW_GROUPS; groups <= MOST_GROUPS; groups += MOST_GROUPS - FEW_GROUPS) {
        const Rank floor = cut_keeping_at_least(groups, max);
        const uint64_t lightest = fixed_weight(&weights, rank_value(floor));
        if (target <= within_reach && lightest * (groups * 5 / 2) <= spare) return floor;
        within_reach += lightest * (LIST_CAPACITY / 2);
    }
    return NOTHING_LISTED;
}

// A cut whose tokens probably reach the target, or NOTHING_LISTED.
DEVICE Rank likely_floor(const Measure *measure, uint64_t target, uint64_t whole, float max) {
    if (measure->kind != MEASURE_COUNT)
        return likely_nucleus_floor(*measure, target, whole > 0 ? whole - target : target / 16,
                                    max);
    if (target == 1) return cut_at_value(max);
    return target > MOST_GROUPS ? NOTHING_LISTED : cut_keeping_at_least((uint32_t)target, max);
}

// A search that ends beyond the list would end among tokens too light for the bounds.
SHARED Bounds row_estimate(Row *row, Measure measure, uint64_t share, Rank within) {
    const uint64_t total = on_chip()->rough_total;
    if (total == 0 || measure.scale != row->rough_scale || measure.prescale != 1.0F)
        return Bounds{0, 0};
    const bool ends_in_list = is_listed(within) || likely_floor(&measure, fraction_of(total, share),
                                                                total, row->max) != NOTHING_LISTED;
    return ends_in_list ? rough_bounds(total) : Bounds{0, 0};
}

template <int DTYPE>
DEVICE void bin_slice() {
    constexpr int SIZE = Vector<DTYPE>::SIZE;
    const Measure measure = on_chip()->query.measure;
    const Binning binning = on_chip()->search.binning;
    // Adding up a run of one bin first spares a row of ties most of its atomic operations.
    int run_bin = 0;
    uint64_t run = 0;

    for (Pass pass = start_pass<DTYPE>(rank_value(binning.range.lowest)); advance<DTYPE>(&pass);) {
        if (!pass.hot) continue;
        const Vector<DTYPE> logits = logits_of<DTYPE>(pass.raw, pass.vector);
        const Vector<DTYPE> weights = weights_of(&measure, logits);
        const int id = vector_id<DTYPE>(&on_chip()->slice, pass.vector);
        Deposits<SIZE> ended;
        UNROLL
        for (int i = 0; i < SIZE; i++) {
            const Rank rank = rank_of(logits.at[i], id + i);
            const bool is_binned = in_range(binning.range, rank);
            const int bin = is_binned ? bin_of(&binning, logits.at[i], rank) : run_bin;
            ended.bins[i] = run_bin;
            ended.amounts[i] = bin == run_bin ? 0 : run;
            run += fixed_point(or_zero(is_binned, weights.at[i])) - ended.amounts[i];
            run_bin = bin;
        }
        deposit(&ended);
    }
    add_to_bin(run_bin, run);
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

SHARED Rank row_select(Row *row, Measure measure, uint64_t target, Rank within, uint64_t whole) {
    row->peers_may_read = false;
    if (!is_listed(within))
        FOR_DTYPE(row, try_to_list,
                  shorter_cut(within, likely_floor(&measure, target, whole, row->max)), row->max);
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
