// The race primitive: among the listed tokens, and then among any others that the cut keeps.
#ifndef SAMPLER_CUDA_RACE_CUH
#define SAMPLER_CUDA_RACE_CUH

#include "groups.cuh"
#include "lean_list.cuh"
#include "shortlist.cuh"

DEVICE_CALL Lead race_list(Measure measure, Priority cut, Randomness random) {
    Lead lead = NO_LEAD;
    // Otherwise Philox's twenty round keys would stay in registers throughout.
    const uint32_t stowed = stow(&random);
    NO_UNROLL
    for (int first = warp_index() * WARP_LANES; first < on_chip()->listed; first += THREADS) {
        unstow(&random, stowed);
        const int place = first + lane_index();
        if (place < on_chip()->listed && listed_token(place) >= cut)
            lead = better_lead(lead, enter_token(measure, random, listed_token(place)));
    }
    return lead_of_block(lead);
}

template <int DTYPE>
DEVICE void list_for_race(Priority cut, float max) {
    // Tuned: the first few tokens mostly set a score that few others could beat.
    constexpr int FAVOURITES = 16;
    if (cut > KEEP_ALL) try_to_list<DTYPE>(cut, max);
    if (on_chip()->list_floor == NOTHING_LISTED)
        try_to_list<DTYPE>(shorter_cut(cut, cut_keeping_at_least(FAVOURITES, max)), max);
}

INLINE int backend_race(Row *row, Measure measure, Priority cut, const Randomness *random) {
    if (row->lean) return FOR_DTYPE(row, race_lean_list, row->lean, &measure, cut, random);
    Race race = {measure, *random, cut, row->max};
    STOWING(&race, FOR_DTYPE(row, list_for_race, cut, row->max));
    const Priority floor = on_chip()->list_floor;
    if (floor <= cut && on_chip()->block_in_cluster > 0) return 0;
    Lead lead = NO_LEAD;
    if (floor != NOTHING_LISTED) {
        race.ceiling = priority_value(floor - 1);
        STOWING(&race, lead = race_list(race.measure, race.cut, race.random));
    }
    if (floor <= race.cut) return priority_id(lead);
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
