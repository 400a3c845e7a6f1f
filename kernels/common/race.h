// The race that draws one token. Every id has a time, exponentially distributed and independent of
// the logits, and the kept token with the lowest score, time / weight, wins.
//
// Times come in two levels, so that few tokens need one. A bucket of ids has its earliest time,
// which is exponential with rate BUCKET, and the id that has it. Every other id's time is that plus
// a fresh exponential, as the distribution has no memory.
#ifndef SAMPLER_COMMON_RACE_H
#define SAMPLER_COMMON_RACE_H

#include "logarithm.h"
#include "philox.h"
#include "priority.h"
#include "weight.h"

enum { BUCKET_BITS = 8, BUCKET = 1 << BUCKET_BITS };

// Philox's `draw` for each pair of buckets, and for each id. Nothing else uses these.
#define FIRST_BUCKET_DRAW 0xC0000000U
#define FIRST_TOKEN_DRAW 0xE0000000U

// -ln(1 - u), where u is the word's top 31 bits and a half, over 2^31. It is within a relative 3e-7
// even near 0, where rare tokens win.
INLINE Floats exponential(Words words) {
    const Floats u = fused(floats_from_integers(words >> 1), splat(0x1p-31F), splat(0x1p-32F));
    const Floats rest = fused(floats_from_integers(~words >> 1), splat(0x1p-31F), splat(0x1p-32F));
    // So many doublings bring 1 - u between the roots of 1/2 and 2. With none, u itself is the gap.
    const Words doublings = (bits_of(0x1.6a09e6p0F) - 1 - as_words(rest)) >> 23;
    const Floats twos = floats_from_integers(doublings);
    const Floats gap = choose(above(twos, splat(0.0F)),
                              splat(1.0F) - as_floats(as_words(rest) + (doublings << 23)), u);
    return fused(twos, splat((float)LN_2), twice_atanh(gap / (splat(2.0F) - gap)));
}

typedef struct {
    Floats time;
    Words first; // the place in the bucket of the id that has it
} BucketStart;

INLINE BucketStart bucket_start_of(Words time_word, Words place_word) {
    const BucketStart start = {exponential(time_word) * splat(1.0F / BUCKET),
                               place_word & (BUCKET - 1)};
    return start;
}

// Bucket 2n takes the first two words of this, and bucket 2n + 1 the last two.
INLINE PhiloxWords words_of_bucket_pair(const Randomness *random, Words pairs) {
    return philox(random, pairs + FIRST_BUCKET_DRAW);
}

INLINE BucketStart bucket_start(const Randomness *random, Words buckets) {
    const PhiloxWords words = words_of_bucket_pair(random, buckets >> 1);
    const Words odd = -(buckets & 1);
    return bucket_start_of((words.at[0] & ~odd) | (words.at[2] & odd),
                           (words.at[1] & ~odd) | (words.at[3] & odd));
}

// For ids that are not the first of their bucket.
INLINE Floats later_times(const Randomness *random, Words ids, Floats bucket_times) {
    return bucket_times + exponential(philox(random, ids + FIRST_TOKEN_DRAW).at[0]);
}

INLINE Floats times_of(const Randomness *random, Words ids) {
    const BucketStart start = bucket_start(random, ids >> BUCKET_BITS);
    const Flags later =
        above(floats_from_integers((ids & (BUCKET - 1)) ^ start.first), splat(0.0F));
    return choose(later, later_times(random, ids, start.time), start.time);
}

// Infinite for a token of no weight.
INLINE Floats scores_of(const Measure *measure, Floats values, Floats times) {
    return times / weight_of(measure, measure->kind, values);
}

// At most 0.087 under log2(x), for a normal x. It is over 127 for an infinite one.
INLINE Floats rough_log2(Floats x) {
    return fused(floats_from_integers(as_words(x)), splat(0x1p-23F), splat(-127.0F));
}

// A token, or any with a lower logit, can only tie with a score or beat it if its merit reaches its
// bucket's handicap less the score's lenience. All three are logarithms. The margins cover
// rough_log2's error, and by far those of rounding and of the weight, which is not monotonic.
INLINE Floats merit_of(const Measure *measure, Floats values) {
    if (measure->kind == MEASURE_LOGITS) return logit_gap(measure, values) * splat(measure->scale);
    return rough_log2(weight_of(measure, MEASURE_GIVEN, values)) + splat(0.1F);
}

INLINE Floats handicap_of(Floats bucket_times) { return rough_log2(bucket_times); }
INLINE Floats lenience_of(float score) { return rough_log2(splat(score)) + splat(0.1F); }

INLINE Flags may_win(const Measure *measure, Floats values, Floats handicap, Floats lenience) {
    return at_least(merit_of(measure, values), handicap - lenience);
}

// A score and its token as one integer, which is larger for the winner. Of equal scores the lower
// id wins.
typedef uint64_t Lead;

INLINE Lead lead_of(float score, int id) { return priority_of(-score, id); }
INLINE float lead_score(Lead lead) { return -priority_value(lead); }
INLINE Lead better_lead(Lead a, Lead b) { return a > b ? a : b; }

#define NO_LEAD lead_of(INFINITY, 0)

#endif
