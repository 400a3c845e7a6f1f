// The race among tokens that no list holds. Each bucket's earliest time and its tiles' maxima bound
// its scores, so few vectors are read again, and few tokens are timed.
#ifndef SAMPLER_CUDA_RIVALS_CUH
#define SAMPLER_CUDA_RIVALS_CUH

#include "hot_tiles.cuh"
#include "load.cuh"

// The buckets of one round, from an even one on.
typedef struct {
    int first_vector;
    int first_bucket; // below 0 where the row starts inside a vector
} Round;

DEVICE Lead lead_of_block(Lead lead) { return warp_max_wide(gather_warps(warp_max_wide(lead))); }

template <int DTYPE>
constexpr int LAYER_BUCKETS = TILES * Vector<DTYPE>::SIZE / BUCKET;

// Never above a bucket's earliest time, and close to it where that matters: -ln(1 - u) is over u.
DEVICE float time_bound(uint32_t word) {
    return (float)(word >> 1) * (0x1p-31F * 0.999F / BUCKET) + FLT_MIN;
}

DEVICE Lead enter_token(Measure measure, Randomness random, Priority token) {
    const int id = priority_id(token);
    return lead_of(scores_of(&measure, priority_value(token), times_of(&random, id)), id);
}

DEVICE_CALL Lead enter_rival(Priority token) {
    const Race *race = &on_chip()->rivals.race;
    return token >= race->cut ? enter_token(race->measure, race->random, token) : NO_LEAD;
}

// Bounds the times of the round's buckets. Where the lead leaves too many rivals, as in a flat row,
// the earliest token of each bucket races at once, and gives this thread's best.
template <int DTYPE>
DEVICE Lead time_buckets(const Slice *slice, const Race *race, Round round, Lead lead) {
    // Tuned: that pays where a token at the ceiling would be a rival in one bucket of so many.
    constexpr float MOST_BUCKETS_PER_RIVAL = 2.0F;
    Rivals *rivals = &on_chip()->rivals;
    const int end_id = smaller(slice->length, vector_id<DTYPE>(slice, slice->vectors));
    const bool needs_favourites = may_win(&race->measure, race->ceiling,
                                          handicap_of(1.0F / (MOST_BUCKETS_PER_RIVAL * BUCKET)),
                                          lenience_of(lead_score(lead)));
    const bool is_plain = !on_chip()->edited && slice->wholes > 0;
    NO_UNROLL
    for (int place = 2 * thread_index();
         place < ROUND_BUCKETS + 2 && (round.first_bucket + place) * BUCKET < end_id + BUCKET;
         place += 2 * THREADS) {
        const PhiloxWords words =
            words_of_bucket_pair(&race->random, (round.first_bucket + place) >> 1);
        UNROLL
        for (int i = 0; i < 2; i++) {
            const float time = rivals->times[place + i] = time_bound(words.at[2 * i]);
            atomic_max(&rivals->earliest[(place + i) % LAYER_BUCKETS<DTYPE>], ~bits_of(time));
        }
        if (!needs_favourites) continue;
        int ids[2];
        float logits[2];
        UNROLL
        for (int i = 0; i < 2; i++) {
            ids[i] =
                (round.first_bucket + place + i) * BUCKET + (int)(words.at[2 * i + 1] % BUCKET);
            logits[i] = -INFINITY;
            if (ids[i] >= larger(slice->first_id, 0) && ids[i] < end_id)
                logits[i] =
                    is_plain ? packed_logit<DTYPE>(slice, ids[i]) : own_logit<DTYPE>(ids[i]);
        }
        UNROLL
        for (int i = 0; i < 2; i++) {
            const float time = bucket_start_of(words.at[2 * i], 0).time;
            if (priority_of(logits[i], ids[i] & LAST_ID) >= race->cut)
                lead =
                    better_lead(lead, lead_of(scores_of(&race->measure, logits[i], time), ids[i]));
        }
    }
    return lead;
}

// Every token whose merit_of reaches `merit` has at least this logit. The margins are for rounding.
DEVICE float logit_short_of(const Measure *measure, float merit) {
    const bool is_given = measure->kind == MEASURE_GIVEN;
    const float gap = (is_given ? hardware_exp2(merit - 0.2F) : merit - 0.01F) *
                      hardware_reciprocal(measure->scale);
    const float logit = (gap - measure->shift) * reciprocal_of_power(measure->prescale);
    return fmaf(fabsf(logit), -0x1p-21F, logit) - FLT_MIN;
}

// What a token must be to have a chance against a lead.
typedef struct {
    float lowest;
    float ceiling;
    float lenience;
    int first_bucket;
} Hurdle;

// The lowest logit that has a chance in a bucket with this time.
DEVICE float lowest_rival(const Hurdle *hurdle, float time) {
    return fmaxf(hurdle->lowest, logit_short_of(&on_chip()->rivals.race.measure,
                                                handicap_of(time) - hurdle->lenience));
}

DEVICE bool clears(const Hurdle *hurdle, float logit, float lowest) {
    return fminf(logit, hurdle->ceiling) >= lowest;
}

// The places among the round's times of a vector's buckets, which are two where it straddles them.
template <int DTYPE>
DEVICE int place_of(const Hurdle *hurdle, int vector, int element) {
    return ((vector_id<DTYPE>(&on_chip()->slice, vector) + element) >> BUCKET_BITS) -
           hurdle->first_bucket;
}

template <int DTYPE>
DEVICE float lowest_in_vector(const Hurdle *hurdle, int vector) {
    const float *times = on_chip()->rivals.times;
    return lowest_rival(hurdle,
                        fminf(times[place_of<DTYPE>(hurdle, vector, 0)],
                              times[place_of<DTYPE>(hurdle, vector, Vector<DTYPE>::SIZE - 1)]));
}

// Gives the best of those that do not fit, which are timed at once.
template <int DTYPE>
DEVICE Lead stage_rivals(const Hurdle *hurdle, int vector, uint4 raw, Lead lead) {
    OnChip *chip = on_chip();
    const float lowest = lowest_in_vector<DTYPE>(hurdle, vector);
    const Vector<DTYPE> logits = logits_of<DTYPE>(raw, vector);
    uint32_t chosen = 0;
    UNROLL
    for (int i = 0; i < Vector<DTYPE>::SIZE; i++)
        chosen |= (uint32_t)((logits.at[i] >= lowest) & (logits.at[i] <= hurdle->ceiling)) << i;
    if (!chosen) return lead;
    const int id = vector_id<DTYPE>(&chip->slice, vector);
    uint32_t place = atomic_add(&chip->staged_count, count_bits(chosen));
    UNROLL
    for (int i = 0; i < Vector<DTYPE>::SIZE; i++) {
        if (!(chosen >> i & 1) | (place >= STAGED_RIVALS)) continue;
        chip->rivals.tokens[place++] = priority_of(logits.at[i], id + i);
        chosen ^= 1U << i;
    }
    NO_UNROLL
    for (; chosen; chosen &= chosen - 1)
        lead = better_lead(lead, enter_rival(priority_of(element_of(logits, lowest_bit(chosen)),
                                                         id + lowest_bit(chosen))));
    return lead;
}

#if __CUDA_ARCH__ >= 1200 // where a third would spill
enum { RIVAL_LOADS = 2 };
#else
enum { RIVAL_LOADS = 3 };
#endif

// Takes a few of the hot tiles' vectors in each thread, from the one with this number.
template <int DTYPE>
DEVICE Lead find_rivals(const Hurdle *hurdle, int first_vector, int tiles, Layers layers,
                        int number, Lead lead) {
    const OnChip *chip = on_chip();
    const Slice &slice = chip->slice;
    HeldVectors<RIVAL_LOADS> held = {};
    float lowest[RIVAL_LOADS];
    UNROLL
    for (int i = 0; i < RIVAL_LOADS; i++) {
        const int own = hot_vector(number + i * THREADS, tiles, layers);
        const bool exists = own >= 0 && first_vector + own < slice.vectors;
        const int vector = first_vector + (exists ? own : 0);
        lowest[i] = lowest_in_vector<DTYPE>(hurdle, vector);
        hold(&held, i, &slice, vector,
             exists & clears(hurdle, chip->tile_maxima[vector & (TILES - 1)], lowest[i]));
    }
    drop_unless<DTYPE>(&held, &slice,
                       [&](int i, float max) { return clears(hurdle, max, lowest[i]); });
    visit_held<DTYPE>(&held, &slice, [&](int vector, uint4 raw) {
        lead = stage_rivals<DTYPE>(hurdle, vector, raw, lead);
    });
    return lead;
}

// Improves the block's lead with the round's tokens. Rivals are timed once there are enough to keep
// the block busy, and a better lead then leaves fewer.
template <int DTYPE>
DEVICE Lead enter_rivals(const Race *race, Round round, Layers layers, Lead lead) {
    OnChip *chip = on_chip();
    Hurdle hurdle = {priority_value(race->cut), race->ceiling, lenience_of(lead_score(lead)),
                     round.first_bucket};
    const int tiles = list_tiles([&](int tile, float max) {
        const auto earliest = [&](int element) {
            return chip->rivals
                .earliest[place_of<DTYPE>(&hurdle, round.first_vector + tile, element) &
                          (LAYER_BUCKETS<DTYPE> - 1)];
        };
        return clears(&hurdle, max,
                      lowest_rival(&hurdle, float_of(~larger_key(
                                                earliest(0), earliest(Vector<DTYPE>::SIZE - 1)))));
    });
    const int vectors = tiles * layers.count;
    NO_UNROLL
    for (int first = 0; first < vectors; first += RIVAL_LOADS * THREADS) {
        lead = find_rivals<DTYPE>(&hurdle, round.first_vector, tiles, layers,
                                  first + thread_index(), lead);
        block_sync(); // the rivals so far are all staged
        const int staged = (int)chip->staged_count;
        block_sync(); // their count is read before it changes
        if (staged == 0 || (staged < THREADS / 2 && first + RIVAL_LOADS * THREADS < vectors))
            continue;
        if (thread_index() == 0) chip->staged_count = 0;
        NO_UNROLL
        for (int place = thread_index(); place < smaller(staged, STAGED_RIVALS); place += THREADS)
            lead = better_lead(lead, enter_rival(chip->rivals.tokens[place]));
        lead = lead_of_block(lead);
        hurdle.lenience = lenience_of(lead_score(lead));
    }
    return lead;
}

// Gives the best of the block's slice and of its lead so far. The better that is, the less is read.
template <int DTYPE>
DEVICE_CALL Lead race_posed_rivals(Lead lead) {
    constexpr int ROUND_LAYERS = ROUND_BUCKETS / LAYER_BUCKETS<DTYPE>;
    OnChip *chip = on_chip();
    const Slice *slice = &chip->slice;
    const Race *race = &chip->rivals.race;
    const Layers layers = layers_of(smaller(slice->vectors, ROUND_LAYERS * TILES));
    NO_UNROLL
    for (int first = 0;; first += ROUND_LAYERS * TILES) {
        if (thread_index() < LAYER_BUCKETS<DTYPE>) chip->rivals.earliest[thread_index()] = 0;
        if (thread_index() == 0) chip->hot_count = chip->staged_count = 0;
        block_sync(); // these are clear before any is raised
        if (first >= slice->vectors) break;
        const Round round = {first, vector_id<DTYPE>(slice, first) >> BUCKET_BITS & ~1};
        lead = lead_of_block(time_buckets<DTYPE>(slice, race, round, lead));
        lead = enter_rivals<DTYPE>(race, round, layers, lead);
        block_sync(); // the round's times and counts are done with
    }
    return lead;
}

// The race lies on chip, as its terms would fill the registers.
template <int DTYPE>
DEVICE Lead race_rivals(const Race &race, Lead lead) {
    block_sync(); // the last use of this room is over
    take_scratch(RACE_RIVALS);
    if (thread_index() == 0) on_chip()->rivals.race = race;
    return race_posed_rivals<DTYPE>(lead);
}

#endif
