// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), and the random number of a draw.
#ifndef SAMPLER_COMMON_PHILOX_H
#define SAMPLER_COMMON_PHILOX_H

#include "lanes.h"

// Where a row's draws come from. A number in [0, 1) is held as a fraction of 2^64.
typedef struct {
    uint64_t seed;
    uint64_t offset;
    uint64_t uniform;
    uint32_t subsequence; // tells apart rows that have one seed
    uint32_t first_draw;
    bool uniform_given;
} Randomness;

typedef struct {
    Words at[4];
} PhiloxWords;

INLINE Words splat_word(uint32_t word) { return as_words(splat(0.0F)) + word; }

// The counter is the offset, the subsequence and each lane's draw. The key is the seed.
INLINE PhiloxWords philox(const Randomness *random, Words draws) {
    uint32_t key0 = (uint32_t)random->seed;
    uint32_t key1 = (uint32_t)(random->seed >> 32);
    PhiloxWords words = {{splat_word((uint32_t)random->offset),
                          splat_word((uint32_t)(random->offset >> 32)),
                          splat_word(random->subsequence), draws}};
    // The multipliers and the steps of the key are the paper's.
    for (int round = 0; round < 10; round++) {
        const PhiloxWords next = {{multiply_high(words.at[2], 0xCD9E8D57U) ^ words.at[1] ^ key0,
                                   words.at[2] * 0xCD9E8D57U,
                                   multiply_high(words.at[0], 0xD2511F53U) ^ words.at[3] ^ key1,
                                   words.at[0] * 0xD2511F53U}};
        words = next;
        key0 += 0x9E3779B9U;
        key1 += 0xBB67AE85U;
    }
    return words;
}

// From a draw's first two words: the 53 bits that a double holds.
INLINE uint64_t fraction_from(uint32_t word0, uint32_t word1) {
    return ((uint64_t)word1 << 32 | word0) >> 11 << 11;
}

INLINE uint64_t random_fraction(const Randomness *random, uint32_t draw) {
    if (random->uniform_given) return random->uniform;
    const PhiloxWords words = philox(random, splat_word(random->first_draw + draw));
    return fraction_from(first_word(words.at[0]), first_word(words.at[1]));
}

// The drawn token is the first whose running sum of weights reaches this.
INLINE uint64_t draw_target(uint64_t fraction, uint64_t total) {
    return fraction_of(total, fraction) + 1;
}

#endif
