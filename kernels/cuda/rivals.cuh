// The race among tokens that no list holds. Each bucket's earliest time and its tiles' maxima bound
// its scores, so few vectors are read again, and few tokens are timed.
#ifndef SAMPLER_CUDA_RIVALS_CUH
#define SAMPLER_CUDA_RIVALS_CUH

#include "hot_tiles.cuh"
#include "load.cuh"

typedef struct {
    Measure measure;
    Randomness random;
    Priority cut;
    float ceiling; // tokens above this logit have raced already
} Race;

// The buckets of one round, from an even one on.
typedef struct {
    int first_vector;
    int first_bucket; // below 0 where the row starts inside a vector
} Round;

DEVICE Lead lead_of_block(Lead lead) { return warp_max_wide(gather_warps(warp_max_wide(lead))); }

template <int DTYPE>
constexpr int LAYER_BUCKETS = TILES * Vector<DTYPE>::SIZE / BUCKET;

// Times the round's buckets. The earliest token of each is a favourite, and races at once.
template <int DTYPE>
DEVICE Lead time_buckets(const Slice *slice, const Race *race, Round round) {
    Rivals *rivals = &on_chip()->rivals;
    const int end_id = smaller(slice->length, vector_id<DTYPE>(slice, slice->vectors));
    const bool is_plain = !on_chip()->edited && slice->wholes > 0;
    Lead lead = NO_LEAD;
    NO_UNROLL
    for (int place = 2 * thread_index();
         place < ROUND_BUCKETS + 2 && (round.first_bucket + place) * BUCKET < end_id + BUCKET;
         place += 2 * THREADS) {
        const PhiloxWords words =
            words_of_bucket_pair(&race->random, (round.first_bucket + place) >> 1);
        int ids[2];
        float logits[2];
        UNROLL
        for (int i = 0; i < 2; i++) {
            ids[i] = (round.first_bucket + place + i) * BUCKET + (int)(words.at[2 * i + 1] % BUCKET);
            logits[i] = -INFINITY;
            if (ids[i] >= larger(slice->first_id, 0) && ids[i] < end_id)
                logits[i] = is_plain ? packed_logit<DTYPE>(slice, ids[i]) : own_logit<DTYPE>(ids[i]);
        }
        float times[2];
        UNROLL
        for (int i = 0; i < 2; i++) {
            rivals->times[place + i] = times[i] =
                bucket_start_of(words.at[2 * i], words.at[2 * i + 1]).time;
            atomic_max(&rivals->earliest[(place + i) % LAYER_BUCKETS<DTYPE>], ~bits_of(times[i]));
        }
        UNROLL
        for (int i = 0; i < 2; i++)
            if (logits[i] > -INFINITY && priority_of(logits[i], ids[i]) >= race->cut)
                lead = better_lead(lead, lead_of(scores_of(&race->measure, logits[i], times[i]), ids[i]));
    }
    return lead;
}

// A favourite gets a later time here than it has, which does no harm as it has raced already.
DEVICE_CALL Lead enter_rival(Measure measure, Randomness random, float bucket_time, Priority token) {
    const int id = priority_id(token);
    return lead_of(scores_of(&measure, priority_value(token), later_times(&random, id, bucket_time)), id);
}

// Gives each thread's best among the tokens that could beat the block's `lead`.
template <int DTYPE>
DEVICE Lead enter_rivals(const Slice *slice, const Race *race, Round round, Layers layers, Lead lead) {
    constexpr int SIZE = Vector<DTYPE>::SIZE;
    constexpr int AT_ONCE = 4;
    OnChip *chip = on_chip();
    Rivals *rivals = &chip->rivals;
    const float lenience = lenience_of(lead_score(lead));
    const auto place_of = [&](int id) { return (id >> BUCKET_BITS) - round.first_bucket; };
    const auto may_beat = [&](float logit, float time) {
        return may_win(&race->measure, logit, handicap_of(time), lenience);
    };
    const auto enter = [&](Priority token) {
        const float time = rivals->times[place_of(priority_id(token))];
        if (token >= race->cut) lead = better_lead(lead, enter_rival(race->measure, race->random, time, token));
    };

    // A vector may lie in two buckets.
    const int tiles = list_tiles([&](int tile, float max) {
        const int id = vector_id<DTYPE>(slice, round.first_vector + tile);
        const uint32_t earliest =
            larger_key(rivals->earliest[place_of(id) & (LAYER_BUCKETS<DTYPE> - 1)],
                       rivals->earliest[place_of(id + SIZE - 1) & (LAYER_BUCKETS<DTYPE> - 1)]);
        return (max >= priority_value(race->cut)) & may_beat(fminf(max, race->ceiling), float_of(~earliest));
    });
    const auto time_of = [&](int vector) {
        const int id = vector_id<DTYPE>(slice, vector);
        return fminf(rivals->times[place_of(id)], rivals->times[place_of(id + SIZE - 1)]);
    };
    const auto stage = [&](int vector, uint4 raw) {
        const Vector<DTYPE> logits = logits_of<DTYPE>(raw, vector);
        const float time = time_of(vector);
        uint32_t chosen = 0;
        UNROLL
        for (int i = 0; i < SIZE; i++)
            chosen |= (uint32_t)(may_beat(logits.at[i], time) & (logits.at[i] >= priority_value(race->cut)) & (logits.at[i] <= race->ceiling)) << i;
        uint32_t place = atomic_add(&chip->staged_count, count_bits(chosen));
        NO_UNROLL
        for (; chosen; chosen &= chosen - 1, place++) {
            const int i = lowest_bit(chosen);
            const Priority token = priority_of(element_of(logits, i), vector_id<DTYPE>(slice, vector) + i);
            if (place < STAGED_RIVALS)
                rivals->tokens[place] = token;
            else
                enter(token);
        }
    };
    NO_UNROLL
    for (int number = thread_index(); number < tiles * layers.count; number += AT_ONCE * THREADS) {
        int vectors[AT_ONCE];
        uint4 raw[AT_ONCE] = {};
        uint32_t left = 0;
        UNROLL
        for (int i = 0; i < AT_ONCE; i++) {
            const int vector = hot_vector(number + i * THREADS, tiles, layers);
            vectors[i] = round.first_vector + vector;
            if (vector < 0 || vectors[i] >= slice->vectors ||
                !may_beat(fminf(chip->tile_maxima[vector & (TILES - 1)], race->ceiling), time_of(vectors[i])))
                continue;
            left |= 1U << i;
            if (is_whole(slice, vectors[i])) raw[i] = load_16_bytes(whole_address(slice, vectors[i]));
        }
        // Few are left, so threads take theirs through one copy of the code, all at the same time.
        NO_UNROLL
        for (; left; left &= left - 1) {
            int vector = 0;
            uint4 chosen = {};
            UNROLL
            for (int i = AT_ONCE - 1; i >= 0; i--) {
                if (!(left >> i & 1)) continue;
                vector = vectors[i];
                chosen = raw[i];
            }
            stage(vector, is_whole(slice, vector) ? chosen : fetch_partial<DTYPE>(slice, vector));
        }
    }
    block_sync(); // the rivals are all staged
    if (thread_index() == 0) chip->hot_count = 0;
    NO_UNROLL
    for (int place = thread_index(); place < smaller((int)chip->staged_count, STAGED_RIVALS); place += THREADS)
        enter(rivals->tokens[place]);
    return lead;
}

// Gives the best of the block's slice and of the threads' leads so far. The better those are, the
// less is read.
template <int DTYPE>
DEVICE_CALL Lead race_rivals(Race race, Lead lead) {
    constexpr int ROUND_LAYERS = ROUND_BUCKETS / LAYER_BUCKETS<DTYPE>;
    OnChip *chip = on_chip();
    const Slice *slice = &chip->slice;
    take_scratch(RACE_RIVALS);
    block_sync(); // the last use of this room, and of the counts, is over
    const Layers layers = layers_of(smaller(slice->vectors, ROUND_LAYERS * TILES));
    NO_UNROLL
    for (int first = 0; first < slice->vectors; first += ROUND_LAYERS * TILES) {
        const Round round = {first, vector_id<DTYPE>(slice, first) >> BUCKET_BITS & ~1};
        if (thread_index() < LAYER_BUCKETS<DTYPE>) chip->rivals.earliest[thread_index()] = 0;
        if (thread_index() == 0) chip->hot_count = chip->staged_count = 0;
        block_sync(); // these are clear before any is raised
        lead = lead_of_block(better_lead(lead, time_buckets<DTYPE>(slice, &race, round)));
        lead = lead_of_block(enter_rivals<DTYPE>(slice, &race, round, layers, lead));
    }
    return lead;
}

#endif
