// The race primitive: among the listed tokens, and then among any others that the cut keeps.
#ifndef SAMPLER_CUDA_RACE_CUH
#define SAMPLER_CUDA_RACE_CUH

#include "groups.cuh"
#include "lean_list.cuh"
#include "shortlist.cuh"

DEVICE_CALL Lead race_list(Measure measure, Priority cut, Randomness random) {
    Lead lead = NO_LEAD;
    NO_UNROLL
    for (int place = thread_index(); place < on_chip()->listed; place += THREADS)
        if (listed_token(place) >= cut)
            lead = better_lead(lead, enter_token(measure, random, listed_token(place)));
    return lead_of_block(lead);
}

INLINE int backend_race(Row *row, Measure measure, Priority cut, const Randomness *random) {
    // Tuned: the first few tokens mostly set a score that few others could beat.
    constexpr int FAVOURITES = 16;
    if (row->lean) return FOR_DTYPE(row, race_lean_list, row->lean, &measure, cut, random);
    if (cut > KEEP_ALL) FOR_DTYPE(row, try_to_list, cut, row->max);
    if (on_chip()->list_floor == NOTHING_LISTED)
        FOR_DTYPE(row, try_to_list, shorter_cut(cut, cut_keeping_at_least(FAVOURITES, row->max)),
                  row->max);
    const Priority floor = on_chip()->list_floor;
    if (floor <= cut && on_chip()->block_in_cluster > 0) return 0;
    const Lead lead = floor == NOTHING_LISTED ? NO_LEAD : race_list(measure, cut, *random);
    if (floor <= cut) return priority_id(lead);
    const Race race = {measure, *random, cut,
                       floor == NOTHING_LISTED ? row->max : priority_value(floor - 1)};
    const Lead own = FOR_DTYPE(row, race_rivals, race, lead);
    return priority_id(cluster_blocks() == 1 ? own : warp_max_wide(gather_blocks(own)));
}

// Only the lean path splits. Elsewhere the whole cluster finds the nucleus itself.
INLINE bool backend_splits(const Row *, Measure) { return false; }

INLINE Split backend_split(Row *row, Measure measure, Priority cut, Effort effort) {
    if (row->lean) return FOR_DTYPE(row, split_lean_list, row->lean, &measure, cut, effort);
    return Split{UNKNOWN_BOUNDS, UNKNOWN_BOUNDS};
}

#endif
