// How the last block of a row takes over from the others, on a card with no clusters.
#ifndef SAMPLER_CUDA_MEETING_CUH
#define SAMPLER_CUDA_MEETING_CUH

#include "hot_tiles.cuh"

DEVICE Meeting *own_meeting(const Launch *launch) {
    return &launch->meetings[block_index() >> launch->split_shift];
}

// By one thread, for the general code.
DEVICE void note_gathered(bool is_gathered, int share_count, uint64_t total, Meeting *meeting) {
    OnChip *chip = on_chip();
    chip->is_gathered = is_gathered;
    chip->share_count = share_count;
    chip->gathered_total = total;
    chip->meeting = meeting;
}

// Whether every other block of the row has made its contribution, which this one may then read.
DEVICE bool is_last_block(const Launch *launch) {
    const uint32_t last = (1U << launch->split_shift) - 1;
    block_sync(); // the whole block has contributed before its ticket says so
    if (thread_index() == 0)
        on_chip()->is_last = take_ticket(&own_meeting(launch)->tickets, last) == last;
    block_sync(); // the ticket is taken before anything is read
    return on_chip()->is_last;
}

// Brings the tiles and shares on chip, and clears the tiles for the next call. A thread may read
// its own tiles at once, and the shares after a barrier.
DEVICE void collect_meeting(Meeting *meeting, int share_count) {
    OnChip *chip = on_chip();
    uint32_t keys[TILES_PER_THREAD];
    UNROLL
    for (int place = 0; place < TILES_PER_THREAD; place++)
        keys[place] = meeting->tile_keys[own_tile(place)];
    if (thread_index() < share_count)
        chip->gathered_shares[thread_index()] = meeting->rough_shares[thread_index()];
    UNROLL
    for (int place = 0; place < TILES_PER_THREAD; place++) {
        chip->tile_maxima[own_tile(place)] = value_of_key(keys[place]);
        meeting->tile_keys[own_tile(place)] = 0;
    }
}

#endif
