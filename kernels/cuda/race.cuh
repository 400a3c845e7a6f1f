// The race: among the listed tokens, or else bucket by bucket with the tiles' maxima as bounds.
#ifndef SAMPLER_CUDA_RACE_CUH
#define SAMPLER_CUDA_RACE_CUH

#include "shortlist.cuh"

#include "../common/race.h"

DEVICE_CALL Lead enter_token(Measure measure, Randomness random, float logit, int id) {
    return lead_of(scores_of(&measure, logit, times_of(&random, id)), id);
}

DEVICE Lead race_list(const Measure *measure, Priority cut, const Randomness *random) {
    Lead lead = NO_LEAD;
    NO_UNROLL
    for (int place = thread_index(); place < on_chip()->listed; place += THREADS) {
        const Priority token = listed_token(place);
        if (token >= cut)
            lead = better_lead(
                lead, enter_token(*measure, *random, priority_value(token), priority_id(token)));
    }
    return warp_max_wide(gather_warps(warp_max_wide(lead)));
}

// A slice's buckets go to the warps in turn, as the likely tokens lie in a few neighbouring ones.
DEVICE int own_bucket(int round) {
    return (larger(on_chip()->slice.first_id, 0) >> BUCKET_BITS) + round * THREADS +
           lane_index() * WARPS + warp_index();
}

// A slice may start inside a bucket, and so end in one more.
template <int DTYPE>
DEVICE int bucket_rounds() {
    return divide_up(divide_up(on_chip()->slice.vectors * Vector<DTYPE>::SIZE, BUCKET) + 1,
                     THREADS);
}

// A token at the row's maximum, if one of this thread's tiles holds one, or else -1.
template <int DTYPE>
DEVICE int find_own_maximum(float max) {
    const Slice *slice = &on_chip()->slice;
    int tile = thread_index();
    while (tile < TILES && on_chip()->tile_maxima[tile] != max) tile += THREADS;
    NO_UNROLL
    for (int vector = tile; vector < slice->vectors && tile < TILES; vector += TILES) {
        const Vector<DTYPE> logits = logits_of<DTYPE>(fetch<DTYPE>(slice, vector), vector);
        UNROLL
        for (int i = 0; i < Vector<DTYPE>::SIZE; i++)
            if (logits.at[i] == max) return vector_id<DTYPE>(slice, vector) + i;
    }
    return -1;
}

// The earliest token of each bucket, and the heaviest of the row, set a score that few others could
// beat.
template <int DTYPE>
DEVICE Lead enter_favourites(const Measure *measure, Priority cut, const Randomness *random,
                             float max) {
    Lead lead = NO_LEAD;
    NO_UNROLL
    for (int round = 0; round < bucket_rounds<DTYPE>(); round++) {
        const BucketStart start = bucket_start(random, own_bucket(round));
        const int id = own_bucket(round) * BUCKET + (int)start.first;
        if (!holds_token<DTYPE>(id)) continue;
        const float logit = own_logit<DTYPE>(id);
        if (priority_of(logit, id) >= cut)
            lead = better_lead(lead, lead_of(scores_of(measure, logit, start.time), id));
    }
    const int heaviest = find_own_maximum<DTYPE>(max);
    if (heaviest < 0 || priority_of(max, heaviest) < cut) return lead;
    return better_lead(lead, enter_token(*measure, *random, max, heaviest));
}

// The slice's vectors that a bucket touches: at most BUCKET_VECTORS from this one on.
template <int DTYPE>
DEVICE int first_vector_of(int bucket) {
    return (bucket * BUCKET - on_chip()->slice.first_id) >> highest_bit(Vector<DTYPE>::SIZE);
}

template <int DTYPE>
constexpr int BUCKET_VECTORS = BUCKET / Vector<DTYPE>::SIZE + 1;

DEVICE float tile_bound(int vector) {
    return is_below(vector, on_chip()->slice.vectors) ? on_chip()->tile_maxima[vector & (TILES - 1)]
                                                      : -INFINITY;
}

// By one warp. The bucket's earliest token, which is entered already, gets a later time here.
template <int DTYPE>
DEVICE Lead open_bucket(const Measure *measure, Priority cut, const Randomness *random, int bucket,
                        float time, Lead lead) {
    const Slice *slice = &on_chip()->slice;
    const float handicap = handicap_of(time);
    const int first = first_vector_of<DTYPE>(bucket);
    NO_UNROLL
    for (int vector = first + lane_index(); vector < first + BUCKET_VECTORS<DTYPE>;
         vector += WARP_LANES) {
        if (vector_id<DTYPE>(slice, vector) >= (bucket + 1) * BUCKET ||
            !may_win(measure, tile_bound(vector), handicap, lenience_of(lead_score(lead))))
            continue;
        const Vector<DTYPE> logits = logits_of<DTYPE>(fetch<DTYPE>(slice, vector), vector);
        NO_UNROLL
        for (int i = 0; i < Vector<DTYPE>::SIZE; i++) {
            const int id = vector_id<DTYPE>(slice, vector) + i;
            const float logit = element_of(logits, i);
            if (id >> BUCKET_BITS == bucket && priority_of(logit, id) >= cut &&
                may_win(measure, logit, handicap, lenience_of(lead_score(lead))))
                lead = better_lead(
                    lead, lead_of(scores_of(measure, logit, later_times(random, id, time)), id));
        }
    }
    return warp_max_wide(lead);
}

// Each lane bounds one bucket, and its warp then opens those that could hold the winner.
template <int DTYPE>
DEVICE Lead enter_rivals(const Measure *measure, Priority cut, const Randomness *random,
                         Lead lead) {
    NO_UNROLL
    for (int round = 0; round < bucket_rounds<DTYPE>(); round++) {
        const int bucket = own_bucket(round);
        const int first = first_vector_of<DTYPE>(bucket);
        float largest = -INFINITY;
        // Each lane starts elsewhere, or all would read the same bank of shared memory.
        UNROLL_BY_FOUR
        for (int i = 0; i < BUCKET_VECTORS<DTYPE> && first < on_chip()->slice.vectors; i++)
            largest =
                fmaxf(largest, tile_bound(first + (i + lane_index()) % BUCKET_VECTORS<DTYPE>));
        const float time = bucket_start(random, bucket).time;
        const bool is_open =
            largest >= priority_value(cut) &&
            may_win(measure, largest, handicap_of(time), lenience_of(lead_score(lead)));
        for (uint32_t lanes = warp_ballot(is_open); lanes; lanes &= lanes - 1)
            lead = open_bucket<DTYPE>(
                measure, cut, random, (int)warp_shuffle(bucket, lowest_bit(lanes)),
                float_of(warp_shuffle(bits_of(time), lowest_bit(lanes))), lead);
    }
    return lead;
}

template <int DTYPE>
DEVICE_CALL Lead race_by_buckets(Measure measure, Priority cut, Randomness random, float max) {
    const Lead favourite = cluster_max(enter_favourites<DTYPE>(&measure, cut, &random, max));
    return cluster_max(enter_rivals<DTYPE>(&measure, cut, &random, favourite));
}

INLINE int backend_race(Row *row, Measure measure, Priority cut, const Randomness *random) {
    if (cut > KEEP_ALL) FOR_DTYPE(row, try_to_list, cut, row->max);
    if (!is_listed(cut))
        return priority_id(FOR_DTYPE(row, race_by_buckets, measure, cut, *random, row->max));
    return on_chip()->block_in_cluster == 0 ? priority_id(race_list(&measure, cut, random)) : 0;
}

// The first pass has weighed the row roughly, which makes the nucleus itself cheap.
INLINE bool backend_splits(const Row *, Measure) { return false; }
INLINE Split backend_split(Row *, Measure, Priority, Effort) {
    return Split{UNKNOWN_BOUNDS, UNKNOWN_BOUNDS};
}

#endif
