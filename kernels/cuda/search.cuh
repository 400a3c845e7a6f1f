// Searches a block's own list, by priority to select and by id to draw.
#ifndef SAMPLER_CUDA_SEARCH_CUH
#define SAMPLER_CUDA_SEARCH_CUH

#include "histogram.cuh"
#include "shortlist.cuh"

// Returns false if more tokens than the finalists hold are left in the search.
DEVICE bool choose_finalists() {
    constexpr int TOKENS_PER_THREAD = LIST_CAPACITY / THREADS;
    OnChip *chip = on_chip();
    const Priority cut = chip->query.cut;
    const Range range = chip->search.range;
    const uint64_t compared_bits = chip->search.compared_bits;
    take_scratch(SEARCH_FINALISTS);
    uint32_t chosen = 0;
    UNROLL
    for (int i = 0; i < TOKENS_PER_THREAD; i++) {
        const Priority priority = listed_token(i * THREADS + thread_index());
        if (priority >= cut && in_range(range, priority & compared_bits)) chosen |= 1 << i;
    }
    if (chosen) {
        uint32_t place = atomic_add(&chip->finalist_count, count_bits(chosen));
        for (; chosen && place < FINALISTS; chosen &= chosen - 1)
            chip->finalists.unsorted[place++] =
                chip->list[lowest_bit(chosen) * THREADS + thread_index()];
    }
    block_sync(); // the finalists are all there
    const int count = (int)chip->finalist_count;
    if (count <= FINALISTS) sort_finalists(SEARCH_FINALISTS, chip->finalists.unsorted, count);
    block_sync(); // they are sorted, and their count is read
    if (thread_index() == 0) chip->finalist_count = 0;
    return count <= FINALISTS;
}

DEVICE void bin_list() {
    const OnChip *chip = on_chip();
    const Query query = chip->query;
    const Binning binning = chip->search.binning;
    const uint64_t compared_bits = chip->search.compared_bits;
    NO_UNROLL
    for (int first = thread_index(); first < chip->listed; first += LaneWeights::SIZE * THREADS) {
        const WeighedTokens tokens = weigh_listed(&query.measure, query.cut, first);
        Deposits<LaneWeights::SIZE> deposits;
        UNROLL
        for (int i = 0; i < LaneWeights::SIZE; i++) {
            const uint64_t priority = tokens.priorities[i] & compared_bits;
            deposits.bins[i] = bin_of(&binning, priority_value(tokens.priorities[i]), priority);
            deposits.amounts[i] =
                fixed_point(or_zero(in_range(binning.range, priority), tokens.weights.at[i]));
        }
        deposit(&deposits);
    }
}

// Narrows the search until the finalists hold it. Returns false if the list falls short.
DEVICE_CALL bool narrow_in_list() {
    const OnChip *chip = on_chip();
    // The list is longer than the finalists, so trying them first is futile if the cut keeps all of
    // it.
    bool may_fit = chip->query.cut > chip->list_range.lowest;
    for (int step = 0; !may_fit || !choose_finalists(); step++, may_fit = true) {
        if (step == MOST_SEARCH_STEPS) return false;
        start_step();
        bin_list();
        finish_step(1);
        if (chip->search.falls_short) return false;
    }
    return true;
}

// Among the listed tokens that the cut keeps, the one at which the running measure, from the
// highest priority down, reaches the target; or NOT_FOUND.
DEVICE Priority search_list(Measure measure, Priority cut, uint64_t compared_bits,
                            uint64_t target) {
    const OnChip *chip = on_chip();
    if (chip->listed > FINALISTS) {
        const Range priorities = {shorter_cut(cut, chip->list_range.lowest),
                                  chip->list_range.highest};
        pose_query(measure, cut, compared_bits == BY_ID ? Range{0, BY_ID} : priorities, target,
                   compared_bits);
        if (!narrow_in_list()) return NOT_FOUND;
        target = chip->search.target;
    }
    return search_finalists(measure, cut, compared_bits, target);
}

#endif
