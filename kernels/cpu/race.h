// The race: among the listed tokens, or else bucket by bucket with the tiles' maxima as bounds.
#ifndef SAMPLER_CPU_RACE_H
#define SAMPLER_CPU_RACE_H

#include "select.h"
#include "shortlist.h"

#include "../common/race.h"

_Static_assert((int)CHUNK == (int)BUCKET, "a chunk's tile maxima bound its bucket");

// All tuned, and only for speed.
enum {
    // A race by buckets costs about as much as timing this many tokens, and one for each chunk.
    TIMED_PER_BUCKET_RACE = 128,
    // Where every kept token weighs over 2^this, it opens more buckets, and costs three a chunk.
    EVEN_MERIT = -6,
    // Timing is slow to give a result, so tokens wait until there are this many.
    TIMED_AT_ONCE = 32,
    // About so many of the row's earliest tokens are among the favourites.
    EARLY_FAVOURITES = 10,
};

typedef struct {
    Measure measure;
    Randomness random;
    Traversal traversal;
    Lead lead;
} Race;

// Times each kept token. Values are padded with NaN or -inf to a whole vector.
static void enter_tokens(Race *race, Chunk tokens) {
    const Sieve sieve = sieve_of(&race->traversal, &tokens);
    const Randomness random = race->random;
    const Measure measure = race->measure;
    Floats best = splat(INFINITY); // in each lane
    Floats best_ids = splat(0.0F);
    for (int i = 0; i < tokens.count; i += LANES) {
        const Flags kept = kept_lanes(&sieve, i);
        if (bits_of_flags(kept) == 0) continue;
        const Floats ids = load(tokens.ids + i) + splat((float)tokens.first_id);
        const Floats scores = scores_of(&measure, span_load(tokens.values, i),
                                        times_of(&random, integers_from_floats(ids)));
        const Flags wins = both(kept, above(best, scores));
        const Flags ties = both(both(kept, at_least(best, scores)), above(best_ids, ids));
        best_ids = choose(wins, ids, choose(ties, ids, best_ids));
        best = choose(wins, scores, best);
    }
    const float score = -max_of_lanes(-best);
    const float id = -max_of_lanes(choose(above(best, splat(score)), splat(-INFINITY), -best_ids));
    race->lead = better_lead(race->lead, lead_of(score, (int)id));
}

// Tokens that wait to be timed.
typedef struct {
    float values[TIMED_AT_ONCE + CHUNK + LANES];
    float ids[TIMED_AT_ONCE + CHUNK + LANES];
    int count;
} Rivals;

INLINE void enter_rivals(Race *race, Rivals *rivals) {
    store(rivals->values + rivals->count, splat(CANONICAL_NAN));
    store(rivals->ids + rivals->count, splat(0.0F));
    enter_tokens(race, (Chunk){(Span)rivals->values, rivals->ids, 0, rivals->count});
    rivals->count = 0;
}

INLINE void add_favourite(Rivals *rivals, const Row *row, int id) {
    if (id >= row->length || rivals->count == TIMED_AT_ONCE) return;
    rivals->values[rivals->count] = lone_logit(row, id);
    rivals->ids[rivals->count++] = (float)id;
}

// The even buckets' handicaps, and from `half` on the odd ones'. The heaviest token and the
// earliest ones become favourites, as one of them mostly sets a score that few could beat.
static const float *start_buckets(Row *row, const Race *race, int half, Rivals *favourites) {
    float *handicaps = take_scratch(row, BUCKET_HANDICAPS);
    float *firsts = handicaps + 2 * (ptrdiff_t)half;
    const Randomness random = race->random;
    for (int i = 0; i < half; i += LANES) {
        const PhiloxWords words = words_of_bucket_pair(
            &random, integers_from_floats(load(chunk_positions)) + (uint32_t)i);
        for (int odd = 0, place = i; odd < 2; odd++, place += half) {
            const BucketStart start = bucket_start_of(words.at[odd + odd], words.at[odd + odd + 1]);
            store(handicaps + place, handicap_of(start.time));
            store(firsts + place, floats_from_integers(start.first));
        }
    }
    add_favourite(favourites, row, find_heaviest(row));
    const Floats early = handicap_of(splat((float)EARLY_FAVOURITES / (float)row->length));
    for (int i = 0; i < 2 * half; i += LANES) {
        for (uint32_t lanes = bits_of_flags(above(early, load(handicaps + i))); lanes;
             lanes &= lanes - 1) {
            const int place = i + __builtin_ctz(lanes);
            const int bucket = place < half ? 2 * place : 2 * (place - half) + 1;
            add_favourite(favourites, row, bucket * BUCKET + (int)firsts[place]);
        }
    }
    return handicaps;
}

static void open_bucket(const Race *race, int bucket, Floats handicap, Floats lenience,
                        Rivals *rivals) {
    _Alignas(64) float buffer[CHUNK];
    const Measure measure = race->measure;
    const Chunk chunk = traversal_chunk(&race->traversal, bucket, buffer);
    const Sieve sieve = sieve_of(&race->traversal, &chunk);
    ptrdiff_t count = rivals->count;
    // Most vectors hold no rival, and a branch on each would mispredict.
    uint8_t vectors[CHUNK / LANES + 1];
    int hot = 0;
#pragma GCC unroll 4
    for (int i = 0; i < chunk.count; i += LANES) {
        vectors[hot] = (uint8_t)i;
        hot +=
            bits_of_flags(may_win(&measure, span_load(chunk.values, i), handicap, lenience)) != 0;
    }
    for (int v = 0; v < hot; v++) {
        const int i = vectors[v];
        const Floats logits = span_load(chunk.values, i);
        const Flags chosen =
            both(kept_lanes(&sieve, i), may_win(&measure, logits, handicap, lenience));
        append(rivals->values + count, chosen, logits);
        append(rivals->ids + count, chosen, load(chunk.ids + i) + splat((float)chunk.first_id));
        count += count_flags(chosen);
    }
    rivals->count = (int)count;
}

static void race_by_buckets(Row *row, Race *race) {
    Rivals rivals;
    rivals.count = 0;
    const Measure measure = race->measure;
    const int half = whole_vectors(divide_up(row->chunks, 2));
    const float *handicaps = start_buckets(row, race, half, &rivals);
    enter_rivals(race, &rivals);
    Floats lenience = lenience_of(lead_score(race->lead));
    prefetch_upcoming(row, 8192);
    for (int bucket = 0; bucket < row->chunks; bucket++) {
        const Floats handicap = splat(handicaps[(bucket & 1) * half + (bucket >> 1)]);
        if (!bits_of_flags(may_win(&measure, chunk_maxima(row, bucket), handicap, lenience)) ||
            is_cold(&race->traversal, bucket))
            continue;
        prefetch_upcoming(row, 512);
        open_bucket(race, bucket, handicap, lenience, &rivals);
        ASSERT(owns_scratch(row, BUCKET_HANDICAPS));
        if (rivals.count < TIMED_AT_ONCE) continue;
        enter_rivals(race, &rivals);
        lenience = lenience_of(lead_score(race->lead));
    }
    enter_rivals(race, &rivals);
}

static int find_winner(Row *row, Measure measure, Priority cut, const Randomness *random) {
    _Alignas(64) float buffer[CHUNK];
    const bool is_even = first_lane(merit_of(&measure, splat(priority_value(cut)))) > EVEN_MERIT;
    const int most_timed = TIMED_PER_BUCKET_RACE + (is_even ? 3 : 1) * row->chunks;
    if (!is_listed(row, cut) && cut > KEEP_ALL && row->length > most_timed)
        gather_within(row, cut, most_timed / 2);
    const bool listed =
        row->is_all_listed || (is_listed(row, cut) && row->list.length <= most_timed);
    Race race = {measure, *random, traversal_of(row, cut, listed), NO_LEAD};
    if (listed || row->length <= most_timed)
        for (int index = 0; index < race.traversal.chunks; index++)
            enter_tokens(&race, traversal_chunk(&race.traversal, index, buffer));
    else
        race_by_buckets(row, &race);
    return priority_id(race.lead);
}

INLINE int backend_race(Row *row, Measure measure, Priority cut, const Randomness *random) {
    return find_winner(row, measure, cut, random);
}

#endif
