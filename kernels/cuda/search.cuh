// Searches a block's own list, by rank to select and by id to draw.
#ifndef SAMPLER_CUDA_SEARCH_CUH
#define SAMPLER_CUDA_SEARCH_CUH

#include "histogram.cuh"

#define NOT_FOUND UINT64_MAX

// The key at which the finalists' running measure reaches the target.
DEVICE uint64_t compare_finalists(int count, uint64_t target) {
    OnChip *chip = on_chip();
    const int own = thread_index() / THREADS_PER_FINALIST;
    const Finalist finalist = own < count ? chip->finalists[own] : Finalist{0, 0};
    uint64_t before = 0;
    for (int other = thread_index() % THREADS_PER_FINALIST; other < count && own < count;
         other += THREADS_PER_FINALIST) {
        const Finalist rival = chip->finalists[other];
        before += rival.key > finalist.key ? rival.measure : 0;
    }
    UNROLL
    for (int distance = 1; distance < THREADS_PER_FINALIST; distance *= 2)
        before += warp_shuffle_wide(before, lane_index() ^ distance);
    if (thread_index() % THREADS_PER_FINALIST == 0 && before < target &&
        target <= before + finalist.measure)
        chip->winner = finalist.key;
    block_sync(); // the winner is written before it is read
    return chip->winner;
}

// Ends the search among the listed tokens that the query's cut keeps. Returns the key, or
// NOT_FOUND. Comes after a barrier, which also keeps one search apart from the next.
DEVICE_CALL uint64_t search_list() {
    OnChip *chip = on_chip();
    const Search *search = &chip->search;
    const Query *query = &chip->query;
    for (;;) {
        if (thread_index() == 0) chip->winner = NOT_FOUND;
        for (int i = thread_index(); i < chip->listed; i += THREADS) {
            const Rank rank = chip->list[i];
            if (rank < query->cut || !in_range(search->range, rank & search->key_bits)) continue;
            const uint32_t place = atomic_add(&chip->finalist_count, 1);
            if (place >= FINALISTS) break;
            chip->finalists[place] =
                Finalist{rank & search->key_bits, fixed_weight(&query->measure, rank_value(rank))};
        }
        block_sync(); // the finalists are all there
        const int count = (int)chip->finalist_count;
        if (count <= FINALISTS) {
            const uint64_t winner = compare_finalists(count, search->target);
            if (thread_index() == 0) chip->finalist_count = 0;
            return winner;
        }

        start_step();
        if (thread_index() == 0) chip->finalist_count = 0;
        for (int i = thread_index(); i < chip->listed; i += THREADS) {
            const Rank rank = chip->list[i];
            const uint64_t key = rank & search->key_bits;
            if (rank >= query->cut && in_range(search->binning.range, key))
                add_to_bin(bin_of(&search->binning, rank_value(rank), key),
                           fixed_weight(&query->measure, rank_value(rank)));
        }
        finish_step(1);
        if (search->falls_short) return NOT_FOUND;
    }
}

#endif
