// The select primitive: shortlist the likely tokens and search those; failing that, narrow the
// search over the whole row until what is left fits the list.
#ifndef SAMPLER_CUDA_SELECT_CUH
#define SAMPLER_CUDA_SELECT_CUH

#include "groups.cuh"
#include "lean_list.cuh"
#include "rough.cuh"
#include "search.cuh"

// How many groups deep a list goes. If tokens fell into the 1,024 groups at random, n groups deep
// would be -1024 ln(1 - n / 1024) tokens deep. These only decide how much is read.
enum {
    // About 49 tokens, which leaves the 128 finalists room for ties and for the width of a depth.
    FEW_GROUPS = 48,
    // About 710 tokens, which leaves the list as much room.
    MANY_GROUPS = 512,
    // For a count above this, every tile is a group. Up to the next, they mostly fit the list.
    MOST_COUNT_BY_GROUPS = 200,
    MOST_LISTED_COUNT = 1500,
};

// How many groups deep a list must go to leave out no more weight than `spare`, or 0 for too many.
// This is an estimate: past its n-th token, a language model's row holds about 2n times that
// token's weight, and 5 / 2 adds a margin. A flat row holds far more, and is recognised by a target
// that a list of such weights could not reach.
DEVICE_CALL uint32_t groups_for_weight(Measure weights, uint64_t target, uint64_t spare,
                                       float max) {
    uint64_t within_reach = FINALISTS * UNIT_WEIGHT;
    NO_UNROLL
    for (uint32_t groups = FEW_GROUPS; groups <= MANY_GROUPS; groups += MANY_GROUPS - FEW_GROUPS) {
        const uint64_t lightest =
            fixed_weight(&weights, priority_value(cut_keeping_at_least(groups, max)));
        if (target <= within_reach && lightest * (groups * 5 / 2) <= spare) return groups;
        within_reach += lightest * (LIST_CAPACITY / 2);
    }
    return 0;
}

// How many groups deep a list must probably go to reach the target; 0 where it would be too long.
// Where the whole weight is unknown, a 16th of the target is the guess for what lies beyond it, as
// with a top_p of 0.94.
DEVICE uint32_t groups_to_list(const Measure *measure, uint64_t target, uint64_t whole, float max) {
    if (measure->kind != MEASURE_COUNT)
        return groups_for_weight(*measure, target, whole > 0 ? whole - target : target / 16, max);
    if (target > MOST_LISTED_COUNT) return 0;
    // A lone block's tiles are so few that many hold several of the tokens.
    const bool is_crowded = cluster_blocks() == 1 && target > TILES / 4;
    return (uint32_t)(is_crowded ? target * 5 / 8 : target);
}

// After a list that fell short.
DEVICE uint32_t more_groups(const Measure *measure, uint32_t groups, uint64_t target) {
    if (measure->kind != MEASURE_COUNT) return groups > 0 && groups < MANY_GROUPS ? MANY_GROUPS : 0;
    return groups > 0 && groups < target ? smaller((int)(groups + target / 5), (int)target) : 0;
}

// Gives no bounds where the search would go beyond the list. Tokens there weigh less than the
// bounds are apart, so the exact total would be needed anyway.
INLINE Bounds backend_estimate(Row *row, Measure measure, uint64_t share, Priority within) {
    const uint64_t total = on_chip()->rough_total;
    if (total == 0 || measure.scale != row->rough_scale || measure.prescale != 1.0F)
        return Bounds{0, 0};
    const bool ends_in_list =
        is_listed(within) ||
        groups_to_list(&measure, fraction_of(total, share), total, row->max) > 0;
    return ends_in_list ? rough_bounds(total, on_chip()->slice.length) : Bounds{0, 0};
}

template <int DTYPE>
DEVICE void bin_slice() {
    constexpr int SIZE = Vector<DTYPE>::SIZE;
    const Measure measure = on_chip()->query.measure;
    const Binning binning = on_chip()->search.binning;
    // Adding up a run of one bin first spares a row of ties most of its atomic operations.
    int run_bin = 0;
    uint64_t run = 0;

    // The next hot vector's load is always in flight.
    const Slice *slice = &on_chip()->slice;
    const float lowest = priority_value(binning.range.lowest);
    uint4 next_raw = {};
    for (int vector = thread_index() - THREADS; vector < slice->vectors; vector += THREADS) {
        const uint4 raw = next_raw;
        if (is_hot(vector + THREADS, lowest)) next_raw = fetch<DTYPE>(slice, vector + THREADS);
        if (vector < 0 || !is_hot(vector, lowest)) continue;
        const Vector<DTYPE> logits = logits_of<DTYPE>(raw, vector);
        const Vector<DTYPE> weights = weights_of(&measure, logits);
        const int id = vector_id<DTYPE>(slice, vector);
        Deposits<SIZE> ended;
        UNROLL
        for (int i = 0; i < SIZE; i++) {
            const Priority priority = priority_of(logits.at[i], id + i);
            const bool is_binned = in_range(binning.range, priority);
            const int bin = is_binned ? bin_of(&binning, logits.at[i], priority) : run_bin;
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
    const Priority first_token = search->range.highest;
    const uint64_t target = search->target;
    for (int step = 0; step < MOST_SEARCH_STEPS; step++) {
        start_step();
        bin_slice<DTYPE>();
        finish_step(cluster_blocks());
        if (search->falls_short) return 0;

        const Range range = search->range;
        const uint64_t lightest = fixed_weight(measure, priority_value(range.lowest));
        const bool may_fit =
            search->inside <= lightest * LIST_CAPACITY || range.lowest == range.highest;
        if (search->inside == 0 || !may_fit) continue;
        // Later steps gain if all that is kept is listed, and not just the boundary.
        const bool all_fit = measure->kind == MEASURE_COUNT &&
                             target - search->target + search->inside <= LIST_CAPACITY;
        if (list_range<DTYPE>(all_fit ? Range{range.lowest, first_token} : range, all_fit))
            return all_fit ? target : search->target;
    }
    return 0;
}

// A constant or masked row is nearly all ties, of which a count needs only the first few. This
// guesses the tied value from one arbitrary token, away from the likely low ids, and takes half as
// many ids again as the count. A wrong guess only wastes one list.
template <int DTYPE>
DEVICE Priority cut_among_ties(uint64_t count, float max) {
    const float background =
        float_of((uint32_t)cluster_total(own_token_bits<DTYPE>(on_chip()->slice.length / 3 * 2)));
    return priority_of(fminf(background, max), (int)(count + count / 2));
}

typedef struct {
    Measure measure;
    uint32_t groups; // deep that the next list goes, or 0
    uint64_t target;
    Priority within;
} Goal;

template <int DTYPE>
DEVICE void list_for(Goal *goal, float max) {
    Priority floor =
        goal->groups == 1 ? cut_at_value(max) : cut_keeping_at_least(goal->groups, max);
    NO_UNROLL
    for (bool is_among_ties = false;; is_among_ties = true) {
        floor = shorter_cut(goal->within, floor);
        STOWING(goal, try_to_list<DTYPE>(floor, max));
        if (is_among_ties || on_chip()->list_floor != NOTHING_LISTED ||
            goal->measure.kind != MEASURE_COUNT)
            return;
        floor = cut_among_ties<DTYPE>(goal->target, max);
    }
}

template <int DTYPE>
DEVICE_CALL Priority find_cut(Measure measure, uint64_t target, Priority within, uint64_t whole,
                              float max) {
    Goal goal = {measure, is_listed(within) ? 0 : groups_to_list(&measure, target, whole, max),
                 target, within};
    if (goal.groups > MOST_COUNT_BY_GROUPS && measure.kind == MEASURE_COUNT)
        count_tiles_as_groups(max);
    do {
        if (goal.groups > 0) list_for<DTYPE>(&goal, max);
        if (on_chip()->list_floor == NOTHING_LISTED) break;
        const bool may_reach =
            goal.measure.kind != MEASURE_COUNT || goal.target <= (uint64_t)on_chip()->listed;
        const Priority cut = may_reach
                                 ? search_list(goal.measure, goal.within, BY_PRIORITY, goal.target)
                                 : NOT_FOUND;
        if (cut != NOT_FOUND) return cut;
        if (is_listed(goal.within)) return goal.within;
        goal.groups = more_groups(&goal.measure, goal.groups, goal.target);
    } while (goal.groups > 0);
    pose_query(goal.measure, goal.within, range_from(goal.within, max), goal.target, BY_PRIORITY);
    STOWING(&goal, target = list_boundary<DTYPE>());
    const Priority cut =
        target > 0 ? search_list(goal.measure, goal.within, BY_PRIORITY, target) : NOT_FOUND;
    return cut == NOT_FOUND ? goal.within : cut;
}

INLINE Priority backend_select(Row *row, Measure measure, uint64_t target, Priority within,
                               uint64_t whole) {
    if (row->lean) return select_in_lean_list(row->lean, &measure, target, within);
    return FOR_DTYPE(row, find_cut, measure, target, within, whole, row->max);
}

#endif
