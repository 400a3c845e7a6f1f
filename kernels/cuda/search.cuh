// Searches a block's own list, by rank to select and by id to draw.
#ifndef SAMPLER_CUDA_SEARCH_CUH
#define SAMPLER_CUDA_SEARCH_CUH

#include "histogram.cuh"
#include "shortlist.cuh"

// Returns false if more tokens than the finalists hold are left in the search.
DEVICE bool choose_finalists() {
    OnChip *chip = on_chip();
    for (int i = thread_index(); i < chip->listed; i += THREADS) {
        const Rank rank = chip->list[i];
        if (rank < chip->query.cut || !in_range(chip->search.range, rank & chip->search.key_bits))
            continue;
        const uint32_t place = atomic_add(&chip->finalist_count, 1);
        if (place >= FINALISTS) break;
        chip->finalists.unsorted[place] = rank;
    }
    block_sync(); // the finalists are all there
    const int count = (int)chip->finalist_count;
    if (count <= FINALISTS) sort_finalists(chip->finalists.unsorted, count);
    block_sync(); // they are sorted, and their count is read
    if (thread_index() == 0) chip->finalist_count = 0;
    return count <= FINALISTS;
}

// Narrows the search until the finalists hold it. Returns false if the list falls short.
DEVICE_CALL bool narrow_in_list() {
    const OnChip *chip = on_chip();
    const Search *search = &chip->search;
    while (!choose_finalists()) {
        start_step();
        for (int i = thread_index(); i < chip->listed; i += THREADS) {
            const Rank rank = chip->list[i];
            const uint64_t key = rank & search->key_bits;
            if (rank >= chip->query.cut && in_range(search->binning.range, key))
                add_to_bin(bin_of(&search->binning, rank_value(rank), key),
                           fixed_weight(&chip->query.measure, rank_value(rank)));
        }
        finish_step(1);
        if (search->falls_short) return false;
    }
    return true;
}

// Among the listed tokens that the cut keeps, the one at which the running measure, from the
// highest key down, reaches the target; or NOT_FOUND.
DEVICE Rank search_list(Measure measure, Rank cut, uint64_t key_bits, uint64_t target) {
    const OnChip *chip = on_chip();
    if (chip->listed > FINALISTS) {
        const Range ranks = {shorter_cut(cut, chip->list_range.lowest), chip->list_range.highest};
        pose_query(measure, cut, key_bits == BY_ID ? Range{0, BY_ID} : ranks, target, key_bits);
        if (!narrow_in_list()) return NOT_FOUND;
        target = chip->search.target;
    }
    if (measure.kind != MEASURE_COUNT) return scan_finalists(measure, cut, key_bits, target).token;
    const Rank token = target <= FINALISTS ? chip->finalists.by_rank[target - 1] : 0;
    return token >= cut ? token : NOT_FOUND;
}

#endif
