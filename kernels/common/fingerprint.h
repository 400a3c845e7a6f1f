// The offset of a seeded call that was given none: a sum of hashes of the row's maximum and of a
// few of its logits. A decode loop then takes new random numbers with each row.
#ifndef SAMPLER_COMMON_FINGERPRINT_H
#define SAMPLER_COMMON_FINGERPRINT_H

#include "primitives.h"

enum {
    FINGERPRINT_LOGITS = 32, // the maximum has this place, after them
    FINGERPRINT_TOKENS = 8,
};

// The middle of each of that many equal parts of the row.
INLINE int fingerprint_id(int place, int row_length) {
    return (2 * place + 1) * row_length / (2 * FINGERPRINT_LOGITS);
}

// The mixing is SplitMix64's (Steele, Lea and Flood, 2014).
INLINE uint64_t fingerprint_term(int place, float logit) {
    uint64_t word =
        (uint64_t)place << 32 | bits_of(logit + 0.0F); // the addition turns -0.0 into 0.0
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9U;
    word = (word ^ word >> 27) * 0x94D049BB133111EBU;
    return word ^ word >> 31;
}

// A masked row has mostly one filler, such as -inf, and its maximum alone repeats too often. So
// where few of the spaced logits are above their least, the first few tokens above that count too.
INLINE uint64_t fingerprint_of(Row *row, float max) {
    const SpacedLogits spaced = row_spaced_logits(row);
    uint64_t sum = spaced.sum + fingerprint_term(FINGERPRINT_LOGITS, max);
    if (spaced.above_least >= FINGERPRINT_TOKENS || !(spaced.least < max)) return sum;
    const Priority within = shorter_cut(KEEP_ALL, cut_at_value(next_above(spaced.least)));
    for (uint64_t rank = FINGERPRINT_TOKENS; rank > 0; rank--) {
        const Priority token = row_select(row, measure_count(), rank, within, 0);
        if (token > within)
            sum += fingerprint_term(FINGERPRINT_LOGITS + 1 + priority_id(token),
                                    priority_value(token));
    }
    return sum;
}

#endif
